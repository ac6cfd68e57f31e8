"""Conversations between `a` and `b` to a batch of flows from `src` to `dst`."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from flowwarden.ingest.conversations import WHOLE, Conversations, has_passed
from flowwarden.ingest.increments import increments
from flowwarden.ingest.initiator import Orientation, oriented
from flowwarden.ingest.origins import NO_LABEL, NO_OUTCOME, OriginTable
from flowwarden.ingest.outcomes import is_first, is_unproven, outcome_of
from flowwarden.ingest.records import UNKNOWN, A, B
from flowwarden.ingest.resolution import resolutions_s
from flowwarden.ingest.survey import Conclusions
from flowwarden.kernels import Array, Record, kernel, step
from flowwarden.model.flow import COMMON_COLUMNS, OPTIONAL_COLUMNS, OUTCOME, FlowBatch
from flowwarden.model.hosts import NO_SCOPE

_SRC, _DST = 0, 1
_ROLES = {"src": _SRC, "dst": _DST}


class Paired(NamedTuple):
    batch: FlowBatch
    # Those that began in their period, with a record that no earlier run had.
    new_flows: int
    lacks_sizes: bool


class _Columns(NamedTuple):
    start_us: Array
    end_us: Array
    protocol: Array
    outcome: Array
    origin: Array
    is_first: Array
    # These have a row for `src` and one for `dst`. An end is a place among the addresses of the pairs.
    ends: Array
    ports: Array
    packets: Array
    bytes: Array
    is_local: Array
    # These are empty unless the input has payload sizes, or labels.
    payload_bytes: Array
    is_unproven: Array
    labels: Array


def as_batch(
    conversations: Conversations, addresses: pl.Series, origins: OriginTable, known: Conclusions, has_payload: bool
) -> Paired:
    orientation = oriented(conversations, known.serving, known.own)
    columns = _empty_columns(len(conversations.rows), has_payload, has_labels=len(origins.labels) > 1)
    new_flows, unsized = _fill(conversations, orientation, columns)
    named = _common_columns(columns, addresses) | _optional_columns(columns, conversations, origins, known)
    dtypes = {name: dtype for name, dtype in (COMMON_COLUMNS | OPTIONAL_COLUMNS).items() if name in named}
    frame = pl.DataFrame([_typed(named[name], dtype).alias(name) for name, dtype in dtypes.items()])
    return Paired(FlowBatch(frame, increments=increments(conversations, orientation.openers)), new_flows, unsized > 0)


def _empty_columns(count: int, has_payload: bool, has_labels: bool) -> _Columns:
    return _Columns(
        start_us=np.empty(count, np.int64),
        end_us=np.empty(count, np.int64),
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


def _common_columns(columns: _Columns, addresses: pl.Series) -> dict[str, pl.Series]:
    named = {
        "start": pl.Series(columns.start_us),
        "end": pl.Series(columns.end_us),
        "protocol": _with_nulls(columns.protocol),
        "outcome": _with_nulls(columns.outcome, NO_OUTCOME).cat.to(OUTCOME),
    }
    for name, role in _ROLES.items():
        named[f"{name}_ip"] = _gathered(addresses, columns.ends[role])
        named[f"{name}_port"] = _with_nulls(columns.ports[role])
        named[f"{name}_packets"] = _with_nulls(columns.packets[role])
        named[f"{name}_bytes"] = _with_nulls(columns.bytes[role])
    return named


def _optional_columns(
    columns: _Columns, conversations: Conversations, origins: OriginTable, known: Conclusions
) -> dict[str, pl.Series]:
    ends = conversations.ends.ravel()
    named = {resource.name: _gathered(resource, columns.origin) for resource in origins.resources}
    named["first"] = pl.Series(columns.is_first)
    named["resolution_s"] = pl.Series(resolutions_s(conversations, *known.windows).repeat(2).take(columns.ends[_SRC]))
    scopes = np.where(ends["is_private"], ends["scope"], np.uint32(NO_SCOPE))
    for name, role in _ROLES.items():
        named[f"{name}_local"] = _only_where(columns.is_local[role], True)
        if len(origins.scopes) > 1:
            named[f"{name}_scope"] = _gathered(origins.scopes, scopes.take(columns.ends[role]))
        if columns.payload_bytes.size:
            named[f"{name}_payload_bytes"] = _with_nulls(columns.payload_bytes[role])
    if columns.is_unproven.size:
        named["handshake"] = _only_where(columns.is_unproven, False)
    if columns.labels.size:
        named["label"] = _gathered(origins.labels, columns.labels)
    if len(continued := np.flatnonzero(conversations.rows["began_before"])):
        opened_us = conversations.sides["start_us"][continued].min(axis=1)
        nulls = pl.repeat(None, len(columns.start_us), dtype=pl.Int64, eager=True)
        named["opened"] = nulls.scatter(continued, opened_us)
    return named


def _with_nulls(values: Array, unknown: int = UNKNOWN) -> pl.Series:
    series = pl.Series(values)
    return series.set(pl.Series(is_unknown), None) if (is_unknown := values == unknown).any() else series


def _only_where(holds: Array, value: bool) -> pl.Series:
    """Null elsewhere."""
    return pl.select(pl.when(pl.Series(holds)).then(value)).to_series()


def _gathered(values: pl.Series, places: Array) -> pl.Series:
    """`Series.gather` would first widen the places, and takes three times as long."""
    return values[pl.Series(places)]


def _typed(series: pl.Series, dtype: Any) -> pl.Series:
    return series if series.dtype == dtype else series.cast(dtype)


@step
def _set_sizes(into: _Columns, at: int, role: int, sizes: Record) -> None:
    into.packets[role, at], into.bytes[role, at] = sizes.packets, sizes.bytes
    if into.payload_bytes.size:
        into.payload_bytes[role, at] = sizes.payload_bytes


@kernel
def _fill(conversations: Conversations, orientation: Orientation, into: _Columns) -> tuple[int, int]:
    """Returns how many flows are new, and how many lack sizes."""
    new_flows = unsized = 0
    for at in range(len(conversations.rows)):
        row = conversations.rows[at]
        opener, other = (A, B) if orientation.openers[at] == A else (B, A)
        src, dst = conversations.sides[at, opener], conversations.sides[at, other]
        header_bytes, vote = conversations.ends[row.pair, opener].ip_header_bytes, orientation.votes[row.pair]
        outcome = outcome_of(row, src, dst, header_bytes, vote < 0 if opener == A else vote > 0)
        into.start_us[at], into.end_us[at], into.protocol[at] = row.start_us, row.end_us, row.protocol
        into.outcome[at], into.origin[at] = outcome, row.origin
        into.is_first[at] = is_first(row, src, dst, header_bytes, outcome)
        for role, end in ((_SRC, opener), (_DST, other)):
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
