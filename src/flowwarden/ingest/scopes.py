"""Whether the records that several scopes have of the same endpoints are of the same traffic.

Private addresses repeat from one VPC to the next, so they are not, unless each end is at home in at most one of the
scopes, as between peered VPCs. What was logged in transit, or with no scope, goes with the rest.
"""

import numpy as np

from flowwarden.ingest.host_pairs import HostPairs
from flowwarden.ingest.interfaces import NEITHER, own_end, states_own_end
from flowwarden.ingest.ordering import KEY, Ordered, is_same_but_for_scope, sort_each
from flowwarden.ingest.records import A, B
from flowwarden.kernels import Array, Record, kernel, step

_NONE, _SEVERAL = -1, -2


def across_scopes(ordered: Ordered, pairs: HostPairs, own: Array) -> tuple[Ordered, bool]:
    """With one key for each such traffic. Also returns whether that depended on `own`, the inferred addresses."""
    keys, mixed = np.empty(len(ordered.keys), KEY), np.empty(len(ordered.keys), KEY)
    count, mixed_count, inferences = _join(ordered, pairs.numbers, pairs.ends, own, keys, mixed)
    sort_each(ordered._replace(keys=mixed[:mixed_count]))
    return ordered._replace(keys=keys[:count]), inferences > 0


@step
def _with(found: int, scope: int) -> int:
    """The only scope found so far, or `_SEVERAL`."""
    return np.int64(scope) if found in (_NONE, np.int64(scope)) else _SEVERAL


@step
def _homes(ordered: Ordered, keys: Array, ends: Array, pair: int, own: Array) -> tuple[int, int, bool]:
    """The scope of each end if these keys are one traffic, or else `_SEVERAL`; and whether that was inferred."""
    a_home = b_home = unplaced = logger = _NONE
    is_inferred = False
    for key in keys:
        is_placed = is_logger = False
        for at in range(key.begin, key.end):
            row = ordered.records.rows[ordered.entries[at].row]
            origin = ordered.records.origins[row.origin]
            if not origin.is_transit or (origin.scope and states_own_end(row.marks)):
                end = own_end(row.marks, origin.interface_hash, ends, pair, own)
                a_home = _with(a_home, origin.scope) if end == A else a_home
                b_home = _with(b_home, origin.scope) if end == B else b_home
                is_logger = True
                is_placed |= end != NEITHER
                is_inferred |= not states_own_end(row.marks)
        logger = _with(logger, key.scopes[A]) if is_logger else logger
        unplaced = _with(unplaced, key.scopes[A]) if is_logger and not is_placed else unplaced
    if logger >= 0:
        return logger, logger, False
    if logger == _NONE or not (ends[pair, A].is_private or ends[pair, B].is_private):
        # No scope is the lowest, so this is a named one.
        last = np.int64(keys[len(keys) - 1].scopes[A])
        return last, last, False
    # A scope that logged the traffic and is not home to one end is home to the other.
    a_home, b_home = (unplaced if a_home == _NONE else a_home), (unplaced if b_home == _NONE else b_home)
    if a_home < 0 or b_home < 0 or a_home == b_home:
        return _SEVERAL, _SEVERAL, is_inferred
    return a_home, b_home, is_inferred


@step
def _is_same_traffic(ordered: Ordered, one: Record, other: Record) -> bool:
    return is_same_but_for_scope(ordered.records, ordered.entries[one.begin], ordered.entries[other.begin])


@kernel
def _join(
    ordered: Ordered, key_pairs: Array, ends: Array, own: Array, keys: Array, mixed: Array
) -> tuple[int, int, int]:
    """Returns how many keys there now are, how many of them are `mixed` from several, and how often it inferred."""
    count = mixed_count = inferences = first = 0
    while first < len(ordered.keys):
        stop = first + 1
        while stop < len(ordered.keys) and _is_same_traffic(ordered, ordered.keys[first], ordered.keys[stop]):
            stop += 1
        a_scope = b_scope = _SEVERAL
        if stop > first + 1:
            a_scope, b_scope, is_inferred = _homes(ordered, ordered.keys[first:stop], ends, key_pairs[first], own)
            inferences += 1 if is_inferred else 0
        if a_scope == _SEVERAL:
            for at in range(first, stop):
                keys[count] = ordered.keys[at]
                count += 1
        else:
            key = keys[count]
            key.begin, key.end = ordered.keys[first].begin, ordered.keys[stop - 1].end
            key.scopes[A], key.scopes[B] = a_scope, b_scope
            for at in range(key.begin, key.end):
                ordered.entries[at].scope = a_scope
            mixed[mixed_count] = key
            count, mixed_count = count + 1, mixed_count + 1
        first = stop
    return count, mixed_count, inferences
