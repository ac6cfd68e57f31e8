"""What the sizes of one TCP session say about the login in it. Often they say nothing, and the session is `short`.

An SSH session begins with a key exchange whose size depends on the algorithms. A refusal adds about 50 bytes and one
round trip to it. A login adds the server's other host keys and a channel: 400 bytes or more, and three round trips.
"""

from typing import NamedTuple

from flowwarden.context.services import ports_of
from flowwarden.ingest.contact_rows import count_bit
from flowwarden.kernels import step

NO_VERDICT = 0
NO_PAYLOAD, BANNER_ONLY, KEY_EXCHANGE = count_bit("no_payload"), count_bit("banner_only"), count_bit("key_exchanges")
LOGIN_REFUSAL, LOGIN, SHORT = count_bit("login_refusals"), count_bit("logins"), count_bit("short")

_SSH_PORTS, _RDP_PORTS, _VNC_PORTS = (tuple(ports_of(service)) for service in ("SSH", "RDP", "VNC"))

# Whatever the service, a few refused passwords fit in this.
_SHORT_SENT_BYTES, _SHORT_RECEIVED_BYTES, _SHORT_DURATION_S = 4000, 6000, 180
# Several times more than any failed login.
_WORKING_BYTES, _WORKING_DURATION_S = 30_000, 600
_BANNER_BYTES = 1500

# SSH, by the server's payload: the most that refusals take after each kind of key exchange.
_ELLIPTIC_BYTES = 2150
_RSA_HOST_KEY_BYTES = 2600
_POST_QUANTUM_BYTES = 3200
_ANY_EXCHANGE_BYTES = 3700
# Dropbear and other compact servers send less than this, even in a login.
_MIN_OPENSSH_BYTES = 1600
# By the client's payload: the least with a list of algorithms, with a post-quantum key, and with OpenSSH's and a password.
_ALGORITHM_LIST_BYTES, _POST_QUANTUM_SENT_BYTES, _POST_QUANTUM_PASSWORD_BYTES = 200, 2200, 2900
# Packets of both sides: the fewest in which a password can be tried, and the most without a channel.
_PASSWORD_PACKETS, _NO_CHANNEL_PACKETS, _COMPACT_NO_CHANNEL_PACKETS = 20, 32, 25
# A post-quantum key needs a second segment each way, and OpenSSH asks for a password three times.
_POST_QUANTUM_PACKETS, _THREE_PASSWORDS_PACKETS = 34, 38
# Servers delay each refusal by about two seconds, so that several take longer than a login does.
_ONE_REFUSAL_S, _SEVERAL_REFUSALS_S = 1, 5
# The least that the usual clients send to log in and run a command, and the time that a script needs for it.
_LOGIN_SENT_BYTES, _PROMPT_LOGIN_S = 1600, 60

# A desktop takes far more than a short session to draw. The client must still have got as far as its credentials:
# for RDP through TLS and NTLM, and for VNC through the version and the choice of method to the 16-byte response.
_RDP_CREDENTIALS_BYTES, _VNC_CREDENTIALS_BYTES = 1100, 28


class Session(NamedTuple):
    """An unknown size is NaN, which fails every comparison: `not size > limit` is "within the limit, or unknown"."""

    port: int
    seen_as_ssh: bool
    # Payload bytes, by the client.
    sent: float
    received: float
    sent_packets: float
    received_packets: float
    # The least that it can have lasted.
    duration_s: int
    # It is still open, so that more may follow.
    is_ongoing: bool


@step
def is_working(session: Session) -> bool:
    is_long = session.duration_s > _WORKING_DURATION_S
    return session.sent + session.received > _WORKING_BYTES or (is_long and _is_large(session))


@step
def verdict(session: Session) -> int:
    """For a session that was answered: the bit of the column of contacts that counts it."""
    sent, received = session.sent, session.received
    is_ssh = session.seen_as_ssh or session.port in _SSH_PORTS
    is_brief = session.duration_s <= _SHORT_DURATION_S
    is_over = is_brief and not session.is_ongoing
    if is_working(session):
        return LOGIN
    if sent + received == 0:
        return NO_PAYLOAD
    if (sent == 0 or (is_ssh and sent < _ALGORITHM_LIST_BYTES)) and received <= _BANNER_BYTES:
        return BANNER_ONLY
    if sent == 0:
        return NO_VERDICT
    if is_ssh and _fits_key_scan(session):
        return BANNER_ONLY
    if is_ssh and is_over and _fits_ssh_refusal(session):
        return KEY_EXCHANGE if _packets(session) < _PASSWORD_PACKETS else LOGIN_REFUSAL
    if is_over and _fits_desktop_refusal(session):
        return LOGIN_REFUSAL
    if _fits_ssh_login(session) if is_ssh else _is_large(session):
        return LOGIN
    return SHORT if is_brief and _is_small(session) else NO_VERDICT


@step
def _packets(session: Session) -> float:
    return session.sent_packets + session.received_packets


@step
def _is_small(session: Session) -> bool:
    return session.sent <= _SHORT_SENT_BYTES and session.received <= _SHORT_RECEIVED_BYTES


@step
def _is_large(session: Session) -> bool:
    """A session of unknown size is neither small nor large."""
    return session.sent > _SHORT_SENT_BYTES or session.received > _SHORT_RECEIVED_BYTES


@step
def _fits_desktop_refusal(session: Session) -> bool:
    tried_rdp = session.port in _RDP_PORTS and session.sent >= _RDP_CREDENTIALS_BYTES
    tried_vnc = session.port in _VNC_PORTS and session.sent >= _VNC_CREDENTIALS_BYTES
    return (tried_rdp or tried_vnc) and _is_small(session)


@step
def _fits_key_scan(session: Session) -> bool:
    """A post-quantum exchange and no more. After an elliptic one, the sizes do not tell a scan from a refusal."""
    has_only_keys = _POST_QUANTUM_SENT_BYTES <= session.sent < _POST_QUANTUM_PASSWORD_BYTES
    return has_only_keys and session.received <= _POST_QUANTUM_BYTES and _packets(session) < _PASSWORD_PACKETS


@step
def _fits_ssh_refusal(session: Session) -> bool:
    sent, received, packets = session.sent, session.received, _packets(session)
    is_compact, is_slow = received < _MIN_OPENSSH_BYTES, session.duration_s >= _SEVERAL_REFUSALS_S
    no_channel = not packets > (_COMPACT_NO_CHANNEL_PACKETS if is_compact else _NO_CHANNEL_PACKETS)
    # A server that makes the client wait acknowledges each attempt before it answers, and so sends more packets.
    made_to_wait = is_slow and session.received_packets > session.sent_packets + 1
    elliptic = received <= _ELLIPTIC_BYTES and (no_channel or (is_slow and not is_compact))
    rsa = received <= _RSA_HOST_KEY_BYTES and ((no_channel and session.duration_s >= _ONE_REFUSAL_S) or made_to_wait)
    # These sizes are also those of a login after an elliptic exchange, so the packets must be known and fit.
    max_packets = _THREE_PASSWORDS_PACKETS if sent >= _POST_QUANTUM_PASSWORD_BYTES else _POST_QUANTUM_PACKETS
    has_large_keys = sent >= _POST_QUANTUM_SENT_BYTES and received <= _POST_QUANTUM_BYTES
    post_quantum = has_large_keys and _PASSWORD_PACKETS <= packets <= max_packets
    return received >= _ALGORITHM_LIST_BYTES and (elliptic or rsa or post_quantum)


@step
def _fits_ssh_login(session: Session) -> bool:
    """On a lossy path a refusal grows as large, but it is slow, and only the server's side grows."""
    client_lagged = session.sent_packets < session.received_packets
    had_channel = session.received > _ELLIPTIC_BYTES and _packets(session) > _POST_QUANTUM_PACKETS and not client_lagged
    may_be_loss = session.duration_s > _PROMPT_LOGIN_S and (_is_small(session) or client_lagged)
    went_on = session.received > _ANY_EXCHANGE_BYTES or had_channel
    return went_on and session.sent >= _LOGIN_SENT_BYTES and not may_be_loss
