"""From one rule's signals, of any number of days, to its findings."""

from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from itertools import repeat
from typing import Any

import polars as pl

from flowwarden.detection.activity import Activity, Row
from flowwarden.detection.rule import Rule
from flowwarden.detection.signals import TOTALS
from flowwarden.detection.windows import SPANS_S
from flowwarden.model.addresses import format_addresses
from flowwarden.model.contact import DAY_US, MINUTE_US
from flowwarden.model.evidence import Evidence
from flowwarden.model.finding import Finding, Severity, moment_of, stable_id

_KEY = ["key", "key_scopes"]
_SETS = {"source_count": "sources", "target_count": "targets", "port_count": "ports"}
# Fetching one row costs as much as converting this many in bulk.
_ROWS_FOR_ONE_FETCH = 8
_SEVERITIES = list(Severity)


def findings_of(
    rule: Rule, signals: pl.DataFrame, reweigh: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows
) -> list[Finding]:
    """`reweigh` may change the concluded activities' `level`, and say why in `baseline`."""
    if signals.is_empty() or signals["is_note"].all():
        return []
    signals = rule.before_merging(signals).with_row_index("signal")
    order = _numbered(signals, rule.quiet_minutes)
    activities = rule.conclude(_merged(signals, order, rule.merged_facts()))
    activities = reweigh(_with_defaults(activities.with_columns(kind=pl.lit(rule.kind))))
    return _Deferred.every(rule, activities, _Details(rule, activities, signals))


def _numbered(signals: pl.DataFrame, quiet_minutes: int) -> pl.DataFrame:
    """Each `signal` and its `activity`, in order of key and time, without the lead-ins that repeat a signal."""
    first_us, last_us = pl.col("first_us"), pl.col("last_us")
    is_new_key = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in _KEY)
    narrow = signals.select("signal", *_KEY, first_us, last_us, "is_lead_in").sort(*_KEY, first_us, "is_lead_in")
    narrow = narrow.with_columns(key_number=is_new_key.cum_sum())
    own_last_us = pl.when(~pl.col("is_lead_in")).then(last_us).max().over("key_number", first_us // DAY_US)
    narrow = narrow.filter(~(pl.col("is_lead_in") & (own_last_us >= first_us)).fill_null(False))
    is_after_quiet = first_us // MINUTE_US - last_us.shift() // MINUTE_US > quiet_minutes
    return narrow.select("signal", activity=(is_new_key | is_after_quiet).fill_null(True).cum_sum().set_sorted())


def _merged(signals: pl.DataFrame, order: pl.DataFrame, own_facts: dict[str, pl.Expr]) -> pl.DataFrame:
    c = pl.col

    usual = {
        **{name: c(name).first() for name in (*_KEY, "src_ip", "dst_ip", "dst_port", "src_local", "dst_local")},
        **{name: c(name).first() for name in ("first_us", "src_scope", "dst_scope")},
        **{name: c(name).sum() for name in TOTALS},
        **{name: c(name).max() for name in signals.columns if name.startswith(("peak_", "limit_"))},
        **{name: c(name).max() for name in ("last_us", "end_us", *_SETS)},
        **{name: c(name).last() for name in ("src_resource", "dst_resource")},
        **({"is_new_peer": c("is_new_peer").any()} if "is_new_peer" in signals.columns else {}),
        "protocol": pl.when(c("has_one_protocol").all(), pl.min("protocol") == pl.max("protocol")).then(
            pl.min("protocol")
        ),
        "signal": c("signal"),
    }
    aggregates = usual | own_facts
    needed = {name for aggregate in aggregates.values() for name in aggregate.meta.root_names()}
    ordered = signals.select(needed).rechunk()[order["signal"]].with_columns(order["activity"])
    merged = ordered.lazy().group_by("activity", maintain_order=True).agg(**aggregates).collect(engine="in-memory")
    several = order.filter(c("activity").is_duplicated())
    merged = merged.with_columns(_distinct(merged, signals, several, name) for name in _SETS)
    named = {
        "source": pl.when(c("source_count") == 1).then(format_addresses(merged["src_ip"])),
        "target": pl.when(c("target_count") == 1).then(format_addresses(merged["dst_ip"])),
        "port": pl.when(c("port_count") == 1, c("dst_port") > 0).then("dst_port"),
    }
    return merged.with_columns(**named)


def _distinct(merged: pl.DataFrame, signals: pl.DataFrame, several: pl.DataFrame, count: str) -> pl.Series:
    """One signal's count is already right. It also tells apart the hosts of one address, which its list does not."""
    if several.is_empty():
        return merged[count]
    values = several.with_columns(value=signals[_SETS[count]].gather(several["signal"]))
    unions = values.group_by("activity").agg(union=pl.col("value").explode().n_unique())
    both = merged.select("activity", count).join(unions, on="activity", how="left", maintain_order="left")
    return both.select(pl.max_horizontal(count, "union")).to_series()


def _with_defaults(activities: pl.DataFrame) -> pl.DataFrame:
    c, present = pl.col, activities.columns
    ratios = [c(f"peak_{span}") / c(f"limit_{span}").replace(0, None) for span in SPANS_S if f"limit_{span}" in present]
    defaults = {
        "strength": pl.max_horizontal(ratios) if ratios else pl.lit(1.0),
        "aim": pl.lit(None, pl.String),
        "possible_login": pl.lit(False),
        "baseline": pl.lit(None, pl.String),
    }
    from_inside = pl.when("dst_local").then(pl.lit("internal")).otherwise(pl.lit("outbound"))
    from_outside = pl.when("dst_local").then(pl.lit("inbound")).otherwise(pl.lit("external"))
    return activities.with_columns(
        **{name: value for name, value in defaults.items() if name not in present}
    ).with_columns(
        c("strength").cast(pl.Float64).round(3),
        direction=pl.when("src_local").then(from_inside).otherwise(from_outside),
        scope=pl.coalesce(pl.when(c("source").is_not_null()).then("src_scope"), "dst_scope").cast(pl.String),
        resource=pl.coalesce(
            pl.when(c("source").is_not_null()).then("src_resource"),
            pl.when(c("target").is_not_null()).then("dst_resource"),
        ),
    )


class _Rows:
    """A table's rows as Python values: one by one at first, and all at once when many are wanted."""

    def __init__(self, table: pl.DataFrame) -> None:
        self._table, self._fetches = table, 0
        self._all: list[Row] = []

    def __getitem__(self, place: int) -> Row:
        self._fetches += 1
        if not self._all and self._fetches * _ROWS_FOR_ONE_FETCH > len(self._table):
            self._all = self._table.rows(named=True)
        return self._all[place] if self._all else self._table.row(place, named=True)


class _Details:
    def __init__(self, rule: Rule, activities: pl.DataFrame, signals: pl.DataFrame) -> None:
        self.rule, self._activities, self._signals = rule, _Rows(activities), _Rows(signals)
        self._table, self._columns = activities, dict[str, list[Any]]()

    def value(self, name: str, place: int) -> Any:
        if name not in self._columns:
            self._columns[name] = self._table[name].to_list()
        return self._columns[name][place]

    def activity(self, place: int) -> Activity:
        merged = self._activities[place]

        return Activity(merged, (self._signals[signal] for signal in merged["signal"]))


class _Deferred(Finding):
    """Most findings of a large run are only counted, so all that triage does not need is made when it is first read."""

    _details: _Details
    _place: int

    @classmethod
    def every(cls, rule: Rule, activities: pl.DataFrame, details: _Details) -> list[Finding]:
        names = "source target port scope flows direction strength aim possible_login".split()
        columns = {name: activities[name].to_list() for name in names}
        columns["technique"] = techniques = activities["technique"].struct["id"].to_list()
        columns["severity"] = [_SEVERITIES[level] for level in activities["level"].clip(0, len(Severity) - 1).to_list()]
        parties = pl.concat_str("key", pl.col("key_scopes").replace("", None), separator=" in ", ignore_nulls=True)
        starts = activities.select(parties, pl.col("first_us") // MINUTE_US)
        columns["id"] = list(map(stable_id, repeat(rule.kind), techniques, *(one.to_list() for one in starts)))
        attributes = ("kind", "_details", "_place", *columns)
        findings: list[Finding] = []
        for values in zip(repeat(rule.kind), repeat(details), range(len(activities)), *columns.values()):
            findings.append(one := cls.__new__(cls))
            one.__dict__ = dict(zip(attributes, values, strict=False))
        return findings

    @cached_property
    def first_seen(self) -> datetime | None:  # type: ignore[override]
        return moment_of(self._details.value("first_us", self._place))

    @cached_property
    def last_seen(self) -> datetime | None:  # type: ignore[override]
        return moment_of(self._details.value("end_us", self._place))

    @cached_property
    def key(self) -> str:  # type: ignore[override]
        return stable_id(self.kind, self.technique, self._details.value("key", self._place))

    @cached_property
    def summary(self) -> str:  # type: ignore[override]
        activity = self._details.activity(self._place)
        summary = self._details.rule.summary(activity)
        return f"{summary} {activity['baseline']}" if activity["baseline"] else summary

    @cached_property
    def evidence(self) -> Evidence:  # type: ignore[override]
        activity = self._details.activity(self._place)
        evidence = activity.usual_evidence() | self._details.rule.evidence(activity)
        return evidence | {"baseline": activity["baseline"]} if activity["baseline"] else evidence
