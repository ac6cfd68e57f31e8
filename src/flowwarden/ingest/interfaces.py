"""Which end of a conversation is the logged interface, when the records do not say."""

import numpy as np

from flowwarden.ingest.conversations import Conversations
from flowwarden.ingest.origins import NO_INTERFACE
from flowwarden.ingest.records import IS_FROM_B, RECEIVER_IS_OWN, SENDER_IS_OWN, A, B
from flowwarden.ingest.words import holds, joined, numbered, word_set
from flowwarden.kernels import Array, kernel, step

NEITHER = -1
# An address at an interface, in one period, and how many peers it has there.
PEERS = np.dtype(
    [("key", "u8"), ("interface", "u8"), ("peers", "i8"), ("private_peers", "u4"), ("is_private", "?")], align=True
)


def peer_counts(conversations: Conversations) -> Array:
    """Those of different pairs of hosts add up."""
    words, seen = np.empty(len(conversations.rows), np.uint64), np.empty(len(conversations.rows), np.uint32)
    latest = np.full(len(conversations.ends), NO_INTERFACE, np.uint64)
    count = _list_pairs(conversations, latest, words, seen)
    distinct = seen[numbered(words[:count]).firsts]
    counts = np.empty(2 * len(distinct), PEERS)
    _count_ends(conversations, distinct, counts)
    return _summed(counts)[0]


def own_addresses(counts: Array) -> Array:
    """The keys of the addresses that have most of their interfaces' peers."""
    interfaces = numbered(np.ascontiguousarray(counts["interface"]))
    totals = np.bincount(interfaces.numbers, counts["peers"])
    # Most addresses are outsiders with only private peers, which the last test below rules out.
    candidates = word_set(np.unique(counts["key"][counts["is_private"] | (counts["private_peers"] < counts["peers"])]))
    places = np.empty(len(counts), np.int64)
    places = places[: _find(counts, candidates, places)]
    summed, firsts = _summed(counts.take(places))
    peers, totals = summed["peers"], totals[interfaces.numbers[places[firsts]]]
    # Each pair is counted at both of its ends. Behind a NAT gateway, a popular site can have most peers too.
    leads = (peers > 1) & (peers * 4 > totals) & (summed["is_private"] | (summed["private_peers"] < peers / 2))
    return summed["key"][leads]


def _summed(counts: Array) -> tuple[Array, Array]:
    """A row for each key, and where it first was."""
    numbers, firsts = numbered(np.ascontiguousarray(counts["key"]))
    summed = counts.take(firsts)
    for name in ("peers", "private_peers"):
        summed[name] = np.bincount(numbers, counts[name])
    return summed, firsts


@kernel
def _find(counts: Array, keys: Array, places: Array) -> int:
    found = 0
    for at in range(len(counts)):
        if holds(keys, counts[at].key):
            places[found] = at
            found += 1
    return found


@step
def states_own_end(marks: int) -> bool:
    return marks & (SENDER_IS_OWN | RECEIVER_IS_OWN) != 0


@step
def own_end(marks: int, interface_hash: np.uint64, ends: Array, pair: int, own: Array) -> int:
    """`A`, `B` or `NEITHER`, for a record with these marks. `own` holds the keys of `own_addresses`."""
    if states_own_end(marks):
        return A if marks & (RECEIVER_IS_OWN if marks & IS_FROM_B else SENDER_IS_OWN) else B
    if interface_hash == NO_INTERFACE:
        return NEITHER
    a, b = ends[pair, A], ends[pair, B]
    a_leads = holds(own, joined(a.address_hash, interface_hash))
    if a_leads != holds(own, joined(b.address_hash, interface_hash)):
        return A if a_leads else B
    if a.is_private != b.is_private:
        return A if a.is_private else B
    return NEITHER


@kernel
def _list_pairs(conversations: Conversations, latest: Array, words: Array, seen: Array) -> int:
    """A conversation for each pair of hosts at each interface, and some more."""
    count = 0
    for at in range(len(conversations.rows)):
        row = conversations.rows[at]
        interface_hash = conversations.origins[row.origin].interface_hash
        if interface_hash != NO_INTERFACE and interface_hash != latest[row.pair]:
            latest[row.pair] = interface_hash
            words[count], seen[count] = joined(interface_hash, row.pair), at
            count += 1
    return count


@kernel
def _count_ends(conversations: Conversations, distinct: Array, counts: Array) -> None:
    for at in range(len(distinct)):
        row = conversations.rows[distinct[at]]
        interface_hash = conversations.origins[row.origin].interface_hash
        for side, other in ((A, B), (B, A)):
            end, count = conversations.ends[row.pair, side], counts[2 * at + side]
            count.key, count.interface = joined(end.address_hash, interface_hash), joined(interface_hash, end.period)
            count.is_private, count.peers = end.is_private, 1
            count.private_peers = 1 if conversations.ends[row.pair, other].is_private else 0
