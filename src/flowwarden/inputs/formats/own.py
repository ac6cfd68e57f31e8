"""What `flowwarden flows` writes."""

from collections.abc import Mapping

import polars as pl

from flowwarden.inputs.format import (
    DTYPES,
    Cell,
    Format,
    after,
    by_symbol,
    field_or_null,
    has_all,
)
from flowwarden.model.flow import COMMON_COLUMNS, METER, OPTIONAL_COLUMNS, OUTCOME, PROBLEM
from flowwarden.model.kdd import KDD_COLUMNS, KDD_SYMBOLS
from flowwarden.model.outcome import outcome_from_counts
from flowwarden.model.statistics import STATISTIC_UNITS

_CELL_OF = {dtype: kind for kind, dtype in DTYPES.items()}
_FIELDS = {
    **{name: _CELL_OF.get(dtype, Cell.SYMBOL) for name, dtype in (COMMON_COLUMNS | OPTIONAL_COLUMNS).items()},
    "tunnel_id": Cell.COUNT,
    METER: Cell.SYMBOL,
    **dict.fromkeys(STATISTIC_UNITS, Cell.NUMBER),
    **{name: Cell.SYMBOL if name in KDD_SYMBOLS else Cell.NUMBER for name in KDD_COLUMNS.values()},
}


def with_common_columns(frame: pl.DataFrame, fields: Mapping[str, Cell]) -> pl.DataFrame:
    field = field_or_null(frame, fields)
    flows = frame.select(pl.col([name for name in frame.columns if name in fields]))
    flows = flows.with_columns(field(name).alias(name) for name in COMMON_COLUMNS if name not in flows.columns)
    duration_s = field("duration_s") if "duration_s" in frame.columns else pl.lit(0.0)
    return flows.with_columns(end=pl.coalesce("end", after(pl.col("start"), duration_s))).drop(
        "duration_s", strict=False
    )


def _convert_flows(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    flows = with_common_columns(frame, _FIELDS | {"duration_s": Cell.NUMBER})
    if METER in flows.columns and flows[METER].null_count() == len(flows):
        flows = flows.drop(METER)
    if "outcome" not in frame.columns:
        return flows.with_columns(outcome=pl.when(pl.col("dst_packets").is_not_null()).then(outcome_from_counts()))
    names = set(OUTCOME.categories)
    outcomes = by_symbol(flows["outcome"], lambda name: name.lower() if name.lower() in names else None, pl.String())
    unknown = pl.when(pl.lit(outcomes).is_null() & pl.col("outcome").is_not_null())
    problem = unknown.then(pl.format("unreadable outcome: '{}'", pl.col("outcome").cast(pl.String).str.slice(0, 40)))
    return flows.with_columns(problem.alias(PROBLEM), outcome=outcomes.cast(OUTCOME))


OWN = Format(
    name="flowwarden",
    fields=_FIELDS,
    recognises=lambda fields: (
        has_all("start", "src_ip", "dst_ip", "src_port", "dst_port", "protocol")(fields)
        and bool(fields & {"src_packets", "src_bytes", "outcome"})
    ),
    convert=_convert_flows,
    sparse_fields=["src_port", "dst_port", "outcome"],
    needs=(),
)
