"""What the sizes of one TCP session say about the login in it. Often they say nothing, and the session is `short`.

An SSH session begins with a key exchange whose size depends on the algorithms. A refusal adds about 50 bytes and one
round trip to it. A login adds the server's other host keys and a channel: 400 bytes or more, and three round trips.
"""

from dataclasses import dataclass

import polars as pl

from flowwarden.context.services import ports_of

# Each is also the column of contacts that counts it.
VERDICTS = pl.Enum(["empty", "greeted", "key_exchanges", "login_refusals", "logins", "short"])

# Whatever the service, a few refused passwords fit in this.
_SHORT_SENT_BYTES, _SHORT_RECEIVED_BYTES, _SHORT_DURATION_S = 4000, 6000, 180
# Several times more than any failed login.
_WORKING_BYTES, _WORKING_DURATION_S = 30_000, 600
_GREETING_BYTES = 1500

# SSH, by the server's payload: the most that refusals take after each kind of key exchange.
_ELLIPTIC_BYTES = 2150
_RSA_HOST_KEY_BYTES = 2600
_POST_QUANTUM_BYTES = 3200
_ANY_EXCHANGE_BYTES = 3700
# Dropbear and other compact servers send less than this, even in a login.
_LEAST_OPENSSH_BYTES = 1600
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
_CREDENTIALS_SENT_BYTES = {"RDP": 1100, "VNC": 28}


@dataclass(frozen=True)
class Session:
    """Expressions on flows. `sent` and `received` are payload bytes, by the client."""

    port: pl.Expr
    seen_as_ssh: pl.Expr
    sent: pl.Expr
    received: pl.Expr
    sent_packets: pl.Expr
    received_packets: pl.Expr
    duration_s: pl.Expr
    # It is still open, so that more may follow.
    is_ongoing: pl.Expr

    @property
    def packets(self) -> pl.Expr:
        return self.sent_packets + self.received_packets

    @property
    def is_small(self) -> pl.Expr:
        return (self.sent <= _SHORT_SENT_BYTES) & (self.received <= _SHORT_RECEIVED_BYTES)

    @property
    def is_working(self) -> pl.Expr:
        return (self.sent + self.received > _WORKING_BYTES) | (~self.is_small & (self.duration_s > _WORKING_DURATION_S))

    def verdict(self) -> pl.Expr:
        """One of `VERDICTS`, or null, for a session that was answered."""
        is_ssh = self.seen_as_ssh | self.port.is_in(ports_of("SSH"))
        is_brief = self.duration_s <= _SHORT_DURATION_S
        is_over = is_brief & ~self.is_ongoing
        said_nothing = (self.sent == 0) | (is_ssh & (self.sent < _ALGORITHM_LIST_BYTES))
        ssh_refusal = is_ssh & is_over & self._fits_ssh_refusal()
        desktop_refusal = pl.any_horizontal(
            self.port.is_in(ports_of(name)) & (self.sent >= least) for name, least in _CREDENTIALS_SENT_BYTES.items()
        )
        cases = [
            (self.is_working, "logins"),
            (self.sent + self.received == 0, "empty"),
            (said_nothing & (self.received <= _GREETING_BYTES), "greeted"),
            (self.sent == 0, None),
            (is_ssh & self._fits_key_scan(), "greeted"),
            (ssh_refusal & (self.packets < _PASSWORD_PACKETS), "key_exchanges"),
            (ssh_refusal | (desktop_refusal & self.is_small & is_over), "login_refusals"),
            (pl.when(is_ssh).then(self._fits_ssh_login()).otherwise(~self.is_small), "logins"),
            (self.is_small & is_brief, "short"),
        ]
        verdict = pl.lit(None, VERDICTS)
        for condition, name in reversed(cases):
            verdict = pl.when(condition).then(pl.lit(name, VERDICTS)).otherwise(verdict)
        return verdict

    def _fits_key_scan(self) -> pl.Expr:
        """A post-quantum exchange and no more. After an elliptic one, the sizes do not tell a scan from a refusal."""
        has_only_keys = self.sent.is_between(_POST_QUANTUM_SENT_BYTES, _POST_QUANTUM_PASSWORD_BYTES, closed="left")
        return has_only_keys & (self.received <= _POST_QUANTUM_BYTES) & (self.packets < _PASSWORD_PACKETS)

    def _fits_ssh_refusal(self) -> pl.Expr:
        is_compact, is_slow = self.received < _LEAST_OPENSSH_BYTES, self.duration_s >= _SEVERAL_REFUSALS_S
        most_packets = pl.when(is_compact).then(_COMPACT_NO_CHANNEL_PACKETS).otherwise(_NO_CHANNEL_PACKETS)
        no_channel = (self.packets <= most_packets).fill_null(True)
        # A server that makes the client wait acknowledges each attempt before it answers, and so sends more packets.
        made_to_wait = is_slow & (self.received_packets > self.sent_packets + 1).fill_null(False)
        elliptic = (self.received <= _ELLIPTIC_BYTES) & (no_channel | (is_slow & ~is_compact))
        rsa = (self.received <= _RSA_HOST_KEY_BYTES) & (
            (no_channel & (self.duration_s >= _ONE_REFUSAL_S)) | made_to_wait
        )
        # These sizes are also those of a login after an elliptic exchange, so the packets must be known and fit.
        has_password = self.sent >= _POST_QUANTUM_PASSWORD_BYTES
        most_packets = pl.when(has_password).then(_THREE_PASSWORDS_PACKETS).otherwise(_POST_QUANTUM_PACKETS)
        post_quantum = (
            (self.sent >= _POST_QUANTUM_SENT_BYTES)
            & (self.received <= _POST_QUANTUM_BYTES)
            & self.packets.is_between(_PASSWORD_PACKETS, most_packets).fill_null(False)
        )
        return (self.received >= _ALGORITHM_LIST_BYTES) & (elliptic | rsa | post_quantum)

    def _fits_ssh_login(self) -> pl.Expr:
        """On a lossy path a refusal grows as large, but it is slow, and only the server's side grows."""
        client_kept_up = (self.sent_packets >= self.received_packets).fill_null(True)
        had_channel = (self.received > _ELLIPTIC_BYTES) & (self.packets > _POST_QUANTUM_PACKETS) & client_kept_up
        may_be_loss = (self.duration_s > _PROMPT_LOGIN_S) & (self.is_small | ~client_kept_up)
        went_on = (self.received > _ANY_EXCHANGE_BYTES) | had_channel.fill_null(False)
        return went_on & (self.sent >= _LOGIN_SENT_BYTES) & ~may_be_loss
