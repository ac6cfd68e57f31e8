"""The features that each meter's flows have. Addresses, times and source ports are never among them."""

from collections.abc import Collection

import polars as pl

from flowwarden.features.context import CONTEXT_UNITS
from flowwarden.model.kdd import KDD, KDD_COLUMNS, kdd_unit
from flowwarden.model.statistics import CORRECTED, PYPI, STATISTIC_UNITS

# Every source has the common columns, so a model of these runs on any flows.
FLOW = "flow"
SYMBOL = "symbol"

_FLOW_UNITS = {
    "duration_s": "seconds",
    "protocol": SYMBOL,
    "outcome": SYMBOL,
    "dst_port": "port number",
    **{f"{side}_{unit}": unit for side in ("src", "dst") for unit in ("packets", "bytes")},
    **{f"{side}_bytes_per_packet": "bytes" for side in ("src", "dst")},
    "src_share_of_bytes": "ratio",
}
# Revisions of the corrected meter define these differently, so they would not carry over to a capture.
_UNSTEADY = {name for name in STATISTIC_UNITS if name.startswith("subflow_")} | {"bwd_init_win_bytes"}
# Tables have infinities and rounding here, which can give away who uploaded a row. So they are worked out anew.
_RATES = {
    "flow_bytes_per_s": ("total_fwd_length", "total_bwd_length"),
    "flow_packets_per_s": ("total_fwd_packets", "total_bwd_packets"),
    "fwd_packets_per_s": ("total_fwd_packets",),
    "bwd_packets_per_s": ("total_bwd_packets",),
}


def features_of(columns: Collection[str], meter: str) -> dict[str, str]:
    """The names and units of the features that these flows have, as `meter` measures them."""
    present = set(columns)
    context = {name: unit for name, unit in CONTEXT_UNITS.items() if name in present}
    if meter == FLOW:
        return _FLOW_UNITS | context
    if meter == KDD:
        return {name: kdd_unit(name) for name in KDD_COLUMNS.values() if name in present}
    present |= {rate for rate, parts in _RATES.items() if present >= {*parts, "flow_duration"}}
    if meter == CORRECTED:
        present -= _UNSTEADY
    units = {name: unit for name, unit in STATISTIC_UNITS.items() if name in present}
    if meter == PYPI:
        units = {name: unit.replace("microseconds", "seconds") for name, unit in units.items()}
    return units | context


def feature_expression(name: str, columns: Collection[str], meter: str) -> pl.Expr:
    if name in _RATES and {*_RATES[name], "flow_duration"} <= set(columns):
        duration_s = pl.col("flow_duration") / (1 if meter == PYPI else 1e6)
        return _ratio(pl.sum_horizontal(_RATES[name]), duration_s)
    if meter == FLOW and name.endswith("_bytes_per_packet"):
        return _ratio(pl.col(f"{name[:3]}_bytes"), pl.col(f"{name[:3]}_packets"))
    if name == "src_share_of_bytes":
        return _ratio(pl.col("src_bytes"), pl.col("src_bytes") + pl.col("dst_bytes"))
    if name == "duration_s":
        return (pl.col("end") - pl.col("start")).dt.total_microseconds() / 1e6
    return pl.col(name)


def _ratio(numerator: pl.Expr, denominator: pl.Expr) -> pl.Expr:
    return pl.when(denominator <= 0).then(0.0).otherwise(numerator / denominator)
