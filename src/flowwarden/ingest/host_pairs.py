"""The pairs of hosts that a part's keys are between. A pair is of one period, and its hosts have scopes."""

from typing import NamedTuple

import numpy as np

from flowwarden.ingest.address_halves import is_ipv4, is_private
from flowwarden.ingest.ordering import Ordered
from flowwarden.ingest.records import IS_NUMBERED, A, B, address_of, folded
from flowwarden.ingest.words import joined, numbered
from flowwarden.kernels import Array, Record, kernel, step
from flowwarden.model.headers import IPV4_HEADER_BYTES, IPV6_HEADER_BYTES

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


class HostPairs(NamedTuple):
    # The pair of each key.
    numbers: Array
    # An `END` for each pair and end.
    ends: Array
    # The upper and the lower halves of the same ends' addresses, pair after pair.
    halves: Array


def host_pairs(ordered: Ordered, scope_hashes: Array) -> HostPairs:
    words = np.empty(len(ordered.keys), np.uint64)
    _hash_pairs(ordered, words)
    numbers, firsts = numbered(words)
    ends, halves = np.empty((len(firsts), 2), END), np.empty((2, len(firsts), 2), np.uint64)
    _describe_ends(ordered, firsts, scope_hashes, ends, halves)
    return HostPairs(numbers, ends, halves.reshape(2, -1))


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
            end.period, end.scope, end.is_private = entry.period, key.scopes[side], is_private(address)
            end.address_hash = joined(folded(address), end.period)
            end.scope_hash = joined(scope_hashes[end.scope], end.period)
            end.ip_header_bytes = IPV4_HEADER_BYTES if is_ipv4(address) else IPV6_HEADER_BYTES
