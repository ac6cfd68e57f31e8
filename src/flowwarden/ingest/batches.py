"""Paired flows as a batch, for models and for users."""

from typing import Any

import polars as pl

from flowwarden.ingest.origins import NO_OUTCOME
from flowwarden.ingest.paired import DST, SRC, Paired
from flowwarden.ingest.records import UNKNOWN
from flowwarden.kernels import Array
from flowwarden.model.addresses import from_halves
from flowwarden.model.flow import COMMON_COLUMNS, OPTIONAL_COLUMNS, OUTCOME, FlowBatch

_ROLES = {"src": SRC, "dst": DST}


def as_batch(paired: Paired) -> FlowBatch:
    named = _common_columns(paired) | _optional_columns(paired)
    dtypes = {name: dtype for name, dtype in (COMMON_COLUMNS | OPTIONAL_COLUMNS).items() if name in named}
    frame = pl.DataFrame([_typed(named[name], dtype).alias(name) for name, dtype in dtypes.items()])
    return FlowBatch(frame, increments=paired.increments)


def _common_columns(paired: Paired) -> dict[str, pl.Series]:
    columns, addresses = paired.columns, from_halves(paired.ends.high, paired.ends.low)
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


def _optional_columns(paired: Paired) -> dict[str, pl.Series]:
    columns, ends, origins = paired.columns, paired.ends, paired.origins
    named = {resource.name: _gathered(resource, columns.origin) for resource in origins.resources}
    named["first"] = pl.Series(columns.is_first)
    named["resolution_s"] = pl.Series(ends.resolution_s.take(columns.ends[SRC]))
    for name, role in _ROLES.items():
        named[f"{name}_local"] = _only_where(columns.is_local[role], True)
        if len(origins.scopes) > 1:
            named[f"{name}_scope"] = _gathered(origins.scopes, ends.scope.take(columns.ends[role]))
        if columns.payload_bytes.size:
            named[f"{name}_payload_bytes"] = _with_nulls(columns.payload_bytes[role])
    if columns.is_unproven.size:
        named["handshake"] = _only_where(columns.is_unproven, False)
    if columns.labels.size:
        named["label"] = _gathered(origins.labels, columns.labels)
    if (columns.opened_us != UNKNOWN).any():
        named["opened"] = _with_nulls(columns.opened_us)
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
