"""What became of a conversation, once it is known who opened it. `src` and `dst` are its sides."""

from flowwarden.ingest.conversations import NEVER_US, has_passed
from flowwarden.ingest.initiator import has_payload, is_icmp, lacks_payload, sent_bare_syn
from flowwarden.ingest.origins import NO_OUTCOME, OUTCOMES
from flowwarden.ingest.records import CONTINUES, HAS_FLAGS, IS_SAMPLED, UNKNOWN, has
from flowwarden.ingest.sizes import only_resets, outgrows_any_header
from flowwarden.kernels import Record, step
from flowwarden.model.flow import TCP, UDP
from flowwarden.model.outcome import FIRST_UNPRIVILEGED_PORT, SYN

_ANSWERED, _REFUSED, _UNANSWERED, _BLOCKED, _MIDSTREAM = (
    OUTCOMES.index(name) for name in ("answered", "refused", "unanswered", "blocked", "midstream")
)
# With no count of packets, this much may still be a SYN or a SYN-ACK and its repeats, which prove no address.
_MAX_HANDSHAKE_BYTES = 512


@step
def outcome_of(conversation: Record, src: Record, dst: Record, header_bytes: int, dst_usually_opens: bool) -> int:
    opens = sent_bare_syn(src)
    # Packets that arrive after a close are rejected too, and are no attempt to connect.
    is_stopped = src.start_us != NEVER_US and not has_passed(src)
    if is_stopped and src.packets != 0 and (opens or not _looks_like_reply(src, dst)):
        return _BLOCKED
    if conversation.protocol == TCP and dst.packets == 0 and has(src, HAS_FLAGS) and not opens:
        return _MIDSTREAM
    if opens and dst.packets == 0 and lacks_payload(src, header_bytes):
        return _UNANSWERED
    if opens and dst.flags & SYN:
        return _ANSWERED
    # The reply may have come in a later record than the request that the source judged.
    if conversation.outcome != NO_OUTCOME and not (conversation.outcome == _UNANSWERED and dst.bytes > 0):
        return conversation.outcome
    if dst.bytes > 0 and src.payload_bytes + dst.payload_bytes > 0:
        return _ANSWERED
    if dst.packets == UNKNOWN:
        return _from_payload(conversation.protocol, src)
    # ICMP has no type here. Sent alone to a peer that opens the pair's other flows, it is an error reply.
    if is_icmp(conversation.protocol) and dst.packets == 0 and dst_usually_opens:
        return _MIDSTREAM
    return _from_counts(conversation.protocol, src, dst, header_bytes)


@step
def is_first(conversation: Record, src: Record, dst: Record, header_bytes: int, outcome: int) -> bool:
    """Whether the connection's opening is among these records."""
    # A side whose only packet has payload took no part in a handshake, unless its other packets went unsampled.
    missed_handshake = (
        conversation.protocol == TCP
        and not (has(src, IS_SAMPLED) or has(dst, IS_SAMPLED))
        and (_is_one_packet_of_payload(src, header_bytes) or _is_one_packet_of_payload(dst, header_bytes))
    )
    continues = src.common_marks & dst.common_marks & CONTINUES != 0
    # FIN and ACK probes have no SYN either, and are attempts all the same.
    return not (conversation.began_before or ((continues or missed_handshake) and outcome == _ANSWERED))


@step
def is_unproven(dst: Record) -> bool:
    """Whether a source that counts only payload shows too little of it to prove a handshake."""
    return dst.payload_bytes != UNKNOWN and dst.packets == UNKNOWN and 0 <= dst.bytes <= _MAX_HANDSHAKE_BYTES


@step
def _is_one_packet_of_payload(side: Record, header_bytes: int) -> bool:
    return side.packets == 1 and has_payload(side, header_bytes)


@step
def _looks_like_reply(src: Record, dst: Record) -> bool:
    return 0 <= src.port < FIRST_UNPRIVILEGED_PORT <= dst.port


@step
def _from_payload(protocol: int, src: Record) -> int:
    if src.payload_bytes == UNKNOWN:
        return NO_OUTCOME
    return _ANSWERED if protocol == TCP and src.payload_bytes > _MAX_HANDSHAKE_BYTES else _UNANSWERED


@step
def _from_counts(protocol: int, src: Record, dst: Record, header_bytes: int) -> int:
    """As `model.outcome.outcome_from_counts` has it for columns."""
    if src.packets == 0:
        return _MIDSTREAM
    sent_payload = protocol == TCP and outgrows_any_header(src.packets, src.bytes, header_bytes)
    if protocol == TCP and only_resets(dst.packets, dst.bytes, header_bytes):
        return _MIDSTREAM if sent_payload else _REFUSED
    if dst.packets > 0:
        return _ANSWERED
    if sent_payload or (protocol in (TCP, UDP) and _looks_like_reply(src, dst)):
        return _MIDSTREAM
    return _UNANSWERED
