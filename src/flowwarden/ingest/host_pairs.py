"""The pairs of hosts that a part's keys are between. A pair is of one period, and its hosts have scopes."""

from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.ingest.ordering import Ordered
from flowwarden.ingest.records import IS_NUMBERED, A, B, address_of, folded, is_ipv4
from flowwarden.ingest.words import joined, numbered
from flowwarden.kernels import Array, Record, kernel, step
from flowwarden.model.addresses import from_halves, network_range, parse_network
from flowwarden.model.locality import PRIVATE_NETWORKS

# Each hash is of the period too, and is the same in every process.
END = np.dtype(
    [
        *((name, "u8") for name in ("address_hash", "scope_hash")),
        ("period", "i4"),
        ("scope", "u4"),
        ("ip_header_bytes", "u1"),
        ("is_private", "?"),
    ],
    align=True,
)
_IPV4_HEADER_BYTES, _IPV6_HEADER_BYTES = 20, 40
# The halves of each private network's first address, and of its mask.
_PRIVATE = tuple(
    tuple(np.uint64(half) for number in (first, 2**128 - 1 - (last - first)) for half in divmod(number, 2**64))
    for first, last in (network_range(parse_network(text)) for text in PRIVATE_NETWORKS)
)


class HostPairs(NamedTuple):
    # The pair of each key.
    numbers: Array
    # An `END` for each pair and end.
    ends: Array
    # The same ends, pair after pair.
    addresses: pl.Series


def host_pairs(ordered: Ordered, scope_hashes: Array) -> HostPairs:
    words = np.empty(len(ordered.keys), np.uint64)
    _hash_pairs(ordered, words)
    numbers, firsts = numbered(words)
    ends, halves = np.empty((len(firsts), 2), END), np.empty((2, len(firsts), 2), np.uint64)
    _describe_ends(ordered, firsts, scope_hashes, ends, halves)
    return HostPairs(numbers, ends, from_halves(*halves.reshape(2, -1)))


@step
def _is_private(address: tuple[np.uint64, np.uint64]) -> bool:
    high, low = address
    is_private = False
    for network_high, network_low, mask_high, mask_low in _PRIVATE:
        is_private |= (high & mask_high == network_high) & (low & mask_low == network_low)
    return is_private


@step
def host_hash(end: Record) -> np.uint64:
    return end.address_hash + end.scope_hash if end.is_private else end.address_hash


@kernel
def _hash_pairs(ordered: Ordered, words: Array) -> None:
    for at in range(len(words)):
        key = ordered.keys[at]
        entry = ordered.entries[key.begin]
        row = ordered.records.rows[entry.row]
        hosts = joined(np.uint64(0), np.int64(row.a) << 32 | np.int64(row.b))
        scoped = joined(hosts, np.int64(key.scopes[A]) << 32 | np.int64(key.scopes[B]))
        words[at] = joined(scoped, np.int64(entry.period) << 32 | row.marks & IS_NUMBERED)


@kernel
def _describe_ends(ordered: Ordered, firsts: Array, scope_hashes: Array, ends: Array, halves: Array) -> None:
    for pair in range(len(firsts)):
        key = ordered.keys[firsts[pair]]
        entry = ordered.entries[key.begin]
        for side in (A, B):
            address, end = address_of(ordered.records.rows[entry.row], side, ordered.records.hosts), ends[pair, side]
            halves[0, pair, side], halves[1, pair, side] = address
            end.period, end.scope, end.is_private = entry.period, key.scopes[side], _is_private(address)
            end.address_hash = joined(folded(address), end.period)
            end.scope_hash = joined(scope_hashes[end.scope], end.period)
            end.ip_header_bytes = _IPV4_HEADER_BYTES if is_ipv4(address) else _IPV6_HEADER_BYTES
