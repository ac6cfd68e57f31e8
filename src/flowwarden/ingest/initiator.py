"""Which side opened a conversation, when the records do not say.

"The lower port serves" and "the earlier record asks" each get about a quarter of Internet-facing flows
backwards, because scanners probe high ports and times are whole seconds. So stronger signs go first.
"""

from typing import NamedTuple

import numpy as np

from flowwarden.ingest.conversations import NEVER_US, Conversations
from flowwarden.ingest.host_pairs import host_hash
from flowwarden.ingest.interfaces import NEITHER, own_end, states_own_end
from flowwarden.ingest.records import OPENS, UNKNOWN, A, B, has
from flowwarden.ingest.sizes import carries_payload, only_resets, outgrows_any_header
from flowwarden.ingest.words import VACANT, holds, joined, slot_of, vacant_slots
from flowwarden.kernels import Array, Record, kernel, step
from flowwarden.model.flow import ICMP, ICMPV6, TCP
from flowwarden.model.outcome import ACK, FIRST_EPHEMERAL_PORT, FIRST_UNPRIVILEGED_PORT, SYN

# One port that exchanges payload with this many ports of one peer is a service.
_CLIENT_PORTS_OF_A_SERVICE = 3
# What one endpoint exchanged with one peer.
_CLIENTS = np.dtype([("count", "u1"), ("is_varied", "?"), ("first_port", "u2")])


class Orientation(NamedTuple):
    # For each conversation: `A` or `B`, and for the own end also `NEITHER`.
    openers: Array
    own_ends: Array
    # For each pair of hosts: how many more of its conversations `a` surely opened than `b`.
    votes: Array


def serving_endpoints(conversations: Conversations) -> Array:
    """Hashes of the endpoints that behave as services."""
    slots, found = vacant_slots(2 * len(conversations.rows)), np.empty(len(conversations.rows), np.uint64)
    return found[: _find_services(conversations, slots, np.empty(len(slots), _CLIENTS), found)].copy()


def oriented(conversations: Conversations, serving: Array, own: Array) -> Orientation:
    """`serving` and `own` are tables of words."""
    openers, own_ends = np.empty((2, len(conversations.rows)), np.int8)
    orientation = Orientation(openers, own_ends, np.zeros(len(conversations.ends), np.int64))
    _orient(conversations, serving, own, orientation)
    return orientation


@step
def is_icmp(protocol: int) -> bool:
    return (protocol == ICMP) | (protocol == ICMPV6)


@step
def has_payload(side: Record, ip_header_bytes: int) -> bool:
    if side.payload_bytes != UNKNOWN:
        return side.payload_bytes > 0
    return carries_payload(side.packets, side.bytes, ip_header_bytes)


@step
def lacks_payload(side: Record, ip_header_bytes: int) -> bool:
    is_known = side.payload_bytes != UNKNOWN or min(side.packets, side.bytes) != UNKNOWN
    return is_known and not has_payload(side, ip_header_bytes)


@step
def sent_bare_syn(side: Record) -> bool:
    return side.flags & (SYN | ACK) == SYN


@step
def _resets(side: Record, peer: Record, ip_header_bytes: int) -> bool:
    """Of TCP. Bare headers that answer payload are acknowledgements."""
    if not only_resets(side.packets, side.bytes, ip_header_bytes):
        return False
    if peer.payload_bytes != UNKNOWN:
        return peer.payload_bytes == 0
    return not outgrows_any_header(peer.packets, peer.bytes, ip_header_bytes)


@step
def _endpoint(end: Record, side: Record, protocol: int) -> np.uint64:
    return joined(host_hash(end), side.port * 2**16 + protocol)


@kernel
def _find_services(conversations: Conversations, slots: Array, clients: Array, found: Array) -> int:
    count = 0
    for at in range(len(conversations.rows)):
        row = conversations.rows[at]
        if min(conversations.sides[at, A].packets, conversations.sides[at, B].packets) <= 0:
            continue
        for this, other in ((A, B), (B, A)):
            end = conversations.ends[row.pair, this]
            side, peer = conversations.sides[at, this], conversations.sides[at, other]
            may_be_tcp, header_bytes = row.protocol == TCP or row.protocol == UNKNOWN, end.ip_header_bytes
            if may_be_tcp and (not has_payload(side, header_bytes) or _resets(peer, side, header_bytes)):
                continue
            endpoint = _endpoint(end, side, row.protocol)
            word = endpoint + np.uint64(row.pair)
            slot = slot_of(slots, word)
            known, port = clients[slot], np.uint16(peer.port)
            if slots[slot] == VACANT:
                slots[slot], known.count, known.is_varied, known.first_port = word, 1, False, port
            elif known.count < _CLIENT_PORTS_OF_A_SERVICE or not known.is_varied:
                known.count = min(known.count + 1, _CLIENT_PORTS_OF_A_SERVICE)
                known.is_varied |= port != known.first_port
                if known.count == _CLIENT_PORTS_OF_A_SERVICE and known.is_varied:
                    found[count] = endpoint
                    count += 1
    return count


@step
def _or_only(found: int, a: bool, b: bool) -> int:
    """What was found already, or else the end for which alone a sign holds."""
    end = A if a else B
    return end if (found == NEITHER) & (a != b) else found


@step
def _refuses(side: Record, peer: Record, ip_header_bytes: int) -> bool:
    """A closed port answers each SYN with one bare reset. Some scanners send a reset of their own after it."""
    return side.packets <= peer.packets <= 2 * side.packets and _resets(side, peer, ip_header_bytes)


@step
def _by_sure_signs(row: Record, a: Record, b: Record, ends: Array, serving: Array) -> int:
    opener = _or_only(NEITHER, has(a, OPENS), has(b, OPENS))
    opener = _or_only(opener, sent_bare_syn(a), sent_bare_syn(b))
    if opener != NEITHER:
        return opener
    a_serves = holds(serving, _endpoint(ends[row.pair, A], a, row.protocol))
    b_serves = holds(serving, _endpoint(ends[row.pair, B], b, row.protocol))
    opener = _or_only(opener, b_serves, a_serves)
    opener = _or_only(opener, a.start_us != NEVER_US, b.start_us != NEVER_US)
    if opener == NEITHER and row.protocol == TCP:
        header_bytes = ends[row.pair, A].ip_header_bytes
        opener = _or_only(opener, _refuses(b, a, header_bytes), _refuses(a, b, header_bytes))
    return opener


@step
def _is_privileged(port: int) -> bool:
    return (port != UNKNOWN) & (port < FIRST_UNPRIVILEGED_PORT)


@step
def _by_weak_signs(protocol: int, a: Record, b: Record, header_bytes: int, vote: int, own: int) -> int:
    opener = NEITHER
    # Ports say nothing about a probe: its sender chose both.
    if protocol == TCP and lacks_payload(a, header_bytes) and lacks_payload(b, header_bytes):
        opener = _or_only(opener, vote > 1, vote < -1)
        if _resets(a, b, header_bytes) or _resets(b, a, header_bytes):
            opener = _or_only(opener, own == B, own == A)
    opener = _or_only(opener, _is_privileged(b.port), _is_privileged(a.port))
    opener = _or_only(opener, a.port >= FIRST_EPHEMERAL_PORT, b.port >= FIRST_EPHEMERAL_PORT)
    opener = _or_only(opener, a.start_us < b.start_us, b.start_us < a.start_us)
    opener = _or_only(opener, vote > 1, vote < -1)
    opener = _or_only(opener, a.port > b.port >= 0, b.port > a.port >= 0)
    opener = _or_only(opener, own == B, own == A)
    return A if opener == NEITHER else opener


@kernel
def _orient(conversations: Conversations, serving: Array, own: Array, into: Orientation) -> None:
    rows, sides, ends = conversations.rows, conversations.sides, conversations.ends
    for at in range(len(rows)):
        row, before = rows[at], rows[max(at - 1, 0)]
        # Conversations of one pair of hosts come together.
        is_alike = (row.pair == before.pair) & (row.origin == before.origin)
        if at > 0 and is_alike and not states_own_end(row.marks | before.marks):
            into.own_ends[at] = into.own_ends[at - 1]
        else:
            interface_hash = conversations.origins[row.origin].interface_hash
            into.own_ends[at] = own_end(row.marks, interface_hash, ends, row.pair, own)
        opener = into.openers[at] = _by_sure_signs(row, sides[at, A], sides[at, B], ends, serving)
        if opener != NEITHER and row.protocol != UNKNOWN and not is_icmp(row.protocol):
            into.votes[row.pair] += 1 if opener == A else -1
    for at in range(len(rows)):
        if into.openers[at] == NEITHER:
            row = rows[at]
            header_bytes, vote = ends[row.pair, A].ip_header_bytes, into.votes[row.pair]
            into.openers[at] = _by_weak_signs(
                row.protocol, sides[at, A], sides[at, B], header_bytes, vote, into.own_ends[at]
            )
