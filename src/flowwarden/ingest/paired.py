"""Conversations between `a` and `b` to flows from `src` to `dst`, as plain arrays."""

from typing import NamedTuple

import numpy as np

from flowwarden.ingest.conversations import WHOLE, Conversations, has_passed
from flowwarden.ingest.increments import increments
from flowwarden.ingest.initiator import Orientation, oriented
from flowwarden.ingest.origins import NO_LABEL, OriginTable
from flowwarden.ingest.outcomes import is_first, is_unproven, outcome_of
from flowwarden.ingest.records import UNKNOWN, A, B
from flowwarden.ingest.resolution import resolutions_s
from flowwarden.ingest.survey import Conclusions
from flowwarden.kernels import Array, Record, kernel, step
from flowwarden.model.flow import Increments
from flowwarden.model.hosts import NO_SCOPE

SRC, DST = 0, 1


class Columns(NamedTuple):
    start_us: Array
    end_us: Array
    # When a flow that goes on from the period before began, or `UNKNOWN`.
    opened_us: Array
    protocol: Array
    outcome: Array
    origin: Array
    is_first: Array
    # These have a row for `SRC` and one for `DST`. An end is a place in `Ends`.
    ends: Array
    ports: Array
    packets: Array
    bytes: Array
    is_local: Array
    # These are empty unless the input has payload sizes, or labels.
    payload_bytes: Array
    is_unproven: Array
    labels: Array


class Ends(NamedTuple):
    """Both ends of each pair of hosts. There are far fewer than flows."""

    high: Array
    low: Array
    is_private: Array
    # A place in the origins' scopes.
    scope: Array
    resolution_s: Array


class Paired(NamedTuple):
    columns: Columns
    ends: Ends
    origins: OriginTable
    increments: Increments
    # Those that began in their period, with a record that no earlier run had.
    new_flows: int
    lacks_sizes: bool


def paired(
    conversations: Conversations, halves: Array, origins: OriginTable, known: Conclusions, has_payload: bool
) -> Paired:
    """`halves` are those of `HostPairs`."""
    orientation = oriented(conversations, known.serving, known.own)
    columns = _empty_columns(len(conversations.rows), has_payload, has_labels=len(origins.labels) > 1)
    new_flows, unsized = _fill(conversations, orientation, columns)
    both = conversations.ends.ravel()
    scopes = np.where(both["is_private"], both["scope"], np.uint32(NO_SCOPE))
    resolution_s = resolutions_s(conversations, *known.windows).repeat(2)
    ends = Ends(halves[0], halves[1], both["is_private"], scopes, resolution_s)
    return Paired(columns, ends, origins, increments(conversations, orientation.openers), new_flows, unsized > 0)


def _empty_columns(count: int, has_payload: bool, has_labels: bool) -> Columns:
    return Columns(
        start_us=np.empty(count, np.int64),
        end_us=np.empty(count, np.int64),
        opened_us=np.empty(count, np.int64),
        protocol=np.empty(count, np.int16),
        outcome=np.empty(count, np.uint8),
        origin=np.empty(count, np.uint32),
        is_first=np.empty(count, np.bool_),
        ends=np.empty((2, count), np.uint32),
        ports=np.empty((2, count), np.int32),
        packets=np.empty((2, count), np.int64),
        bytes=np.empty((2, count), np.int64),
        is_local=np.empty((2, count), np.bool_),
        payload_bytes=np.empty((2, count if has_payload else 0), np.int64),
        is_unproven=np.empty(count if has_payload else 0, np.bool_),
        labels=np.empty(count if has_labels else 0, np.uint32),
    )


@step
def _set_sizes(into: Columns, at: int, role: int, sizes: Record) -> None:
    into.packets[role, at], into.bytes[role, at] = sizes.packets, sizes.bytes
    if into.payload_bytes.size:
        into.payload_bytes[role, at] = sizes.payload_bytes


@kernel
def _fill(conversations: Conversations, orientation: Orientation, into: Columns) -> tuple[int, int]:
    """Returns how many flows are new, and how many lack sizes."""
    new_flows = unsized = 0
    for at in range(len(conversations.rows)):
        row = conversations.rows[at]
        opener, other = (A, B) if orientation.openers[at] == A else (B, A)
        src, dst = conversations.sides[at, opener], conversations.sides[at, other]
        header_bytes, vote = conversations.ends[row.pair, opener].ip_header_bytes, orientation.votes[row.pair]
        outcome = outcome_of(row, src, dst, header_bytes, vote < 0 if opener == A else vote > 0)
        into.start_us[at], into.end_us[at], into.protocol[at] = row.start_us, row.end_us, row.protocol
        into.opened_us[at] = min(src.start_us, dst.start_us) if row.began_before else UNKNOWN
        into.outcome[at], into.origin[at] = outcome, row.origin
        into.is_first[at] = is_first(row, src, dst, header_bytes, outcome)
        for role, end in ((SRC, opener), (DST, other)):
            into.ends[role, at], into.ports[role, at] = 2 * row.pair + end, conversations.sides[at, end].port
            into.is_local[role, at] = orientation.own_ends[at] == end
            if row.share == WHOLE:
                _set_sizes(into, at, role, conversations.sides[at, end])
            else:
                _set_sizes(into, at, role, conversations.shares[row.share, end])
        if len(into.is_unproven):
            into.is_unproven[at] = is_unproven(dst)
        if len(into.labels):
            # Data sets label the way back for its sender, such as "victim".
            into.labels[at] = dst.label if src.label == NO_LABEL else src.label
        new_flows += 0 if row.began_before or row.is_earlier else 1
        # What a firewall stopped has no size to miss.
        unsized += 1 if src.bytes == UNKNOWN and (has_passed(src) or has_passed(dst)) else 0
    return new_flows, unsized
