"""From contacts to incidents: windows, limits, and the facts that every finding has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from flowwarden.detectors.contacts import FIRST, LAST, failed, first_us, last_us
from flowwarden.findings import wording
from flowwarden.findings.finding import Finding, Severity, iso_time, moment_of, stable_id
from flowwarden.flows.addresses import format_addresses
from flowwarden.flows.schema import protocol_name

SPAN_MINUTES = {"minute": 1, "hour": 60, "day": 1440}
# After this long a silence, the same behaviour is a new incident.
QUIET_MINUTES = 1440
INCIDENT = "incident"
SAMPLE_FLOWS = 3
TIMELINE_STEPS = 24


@dataclass(frozen=True)
class Limits:
    """How many, in a minute, an hour or a day, make an incident. Unset spans are not tested."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    minute: int | None = None
    hour: int | None = None
    day: int | None = None

    def by_span(self) -> dict[str, int]:
        return {span: limit for span in SPAN_MINUTES if (limit := getattr(self, span)) is not None}


def numbered(rows: pl.DataFrame, keys: Sequence[str], quiet_minutes: int = QUIET_MINUTES) -> pl.DataFrame:
    """Sort by keys and time, and number the incidents."""
    new_key = pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift()) for key in keys)
    after_quiet = pl.col("minute").cast(pl.Int64).diff() > quiet_minutes
    return rows.sort(*keys, "minute").with_columns((new_key | after_quiet).fill_null(True).cum_sum().alias(INCIDENT))


def over_limits(rows: pl.DataFrame, keys: Sequence[str], measure: pl.Expr, limits: Limits) -> pl.DataFrame:
    """The rows of incidents in which `measure`, an aggregate, reaches a limit; with each span's peak and limit."""
    spans = limits.by_span()
    candidates = rows.filter(measure.over(keys) >= min(spans.values())) if spans and len(rows) else rows.clear()
    if candidates.is_empty():
        return candidates
    candidates = numbered(candidates, keys)
    # Windows overlap by half, so that an edge cannot hide much.
    shifts = [(span, shift) for span in spans for shift in sorted({0, SPAN_MINUTES[span] // 2})]
    peaks = [
        candidates.lazy()
        .group_by(INCIDENT, window=(pl.col("minute") + shift) // SPAN_MINUTES[span])
        .agg(measure.cast(pl.Int64).alias(f"peak_{span}"))
        .drop("window")
        for span, shift in shifts
    ]
    reached = (
        pl.concat(peaks, how="diagonal")
        .group_by(INCIDENT)
        .max()
        .filter(pl.any_horizontal(pl.col(f"peak_{span}") >= limit for span, limit in spans.items()))
        .with_columns(pl.lit(limit, pl.Int64).alias(f"limit_{span}") for span, limit in spans.items())
    )
    return candidates.join(reached.collect(), on=INCIDENT, maintain_order="left")


def combined(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    filled = [part for part in parts if len(part)]
    return pl.concat(filled, how="diagonal") if filled else parts[0]


@dataclass(frozen=True)
class Incident:
    """An incident's totals, and whatever else the detector aggregated, by name."""

    facts: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.facts[name]

    @property
    def source(self) -> str:
        return self["source"] or wording.counted(self["sources"], "source")

    @property
    def target(self) -> str:
        return self["target"] or wording.counted(self["targets"], "host")

    @property
    def service(self) -> str:
        name = protocol_name(self["protocol"])
        return f"{name} port {self['port']}" if self["port"] else name

    @property
    def span_s(self) -> float:
        return (self["end_us"] - self["start_us"]) / 1e6

    @property
    def lasted(self) -> str:
        return wording.duration(self.span_s)

    def against_limits(self, unit: str) -> dict[str, dict[str, float]]:
        return {
            f"{unit} in one {span}": {"value": self[f"peak_{span}"], "threshold": limit}
            for span in SPAN_MINUTES
            if (limit := self.facts.get(f"limit_{span}")) is not None
        }

    def finding(
        self,
        kind: str,
        severity: Severity,
        summary: str,
        technique: tuple[str, str],
        measured: dict[str, dict[str, float]],
        **evidence: Any,
    ) -> Finding:
        ratios = [entry["value"] / entry["threshold"] for entry in measured.values() if entry.get("threshold")]
        directions = [["external", "inbound"], ["outbound", "internal"]]
        return Finding(
            id=stable_id(kind, technique[0], self["key"], self["start_us"] // 60_000_000),
            key=stable_id(kind, technique[0], self["key"]),
            kind=kind,
            severity=severity,
            source=self["source"],
            target=self["target"],
            port=self["port"] or None,
            first_seen=moment_of(self["start_us"]),
            last_seen=moment_of(self["end_us"]),
            flows=self["flows"],
            summary=summary,
            evidence={
                "direction": directions[self["src_local"]][self["dst_local"]],
                "strength": round(max(ratios, default=1.0), 3),
                "measured": measured,
                **{name: self[name] for name in ("sources", "targets", "ports", "handshakes")},
                "last_handshake": iso_time(moment_of(self["handshake_us"])),
                **evidence,
                "attack": {"id": technique[0], "name": technique[1]},
                "sample_flows": [_sample_flow(sample) for sample in self["samples"]],
                "timeline": _timeline(self["steps"], self["step_flows"]),
            },
        )


def describe(rows: pl.DataFrame, keys: Sequence[str], **extra: pl.Expr) -> Iterator[Incident]:
    """One `Incident` for each numbered incident in `rows`."""
    if rows.is_empty():
        return
    c = pl.col
    ordered = rows.with_columns(
        source=format_addresses(rows["src_ip"]), target=format_addresses(rows["dst_ip"]), start_us=first_us
    ).sort(INCIDENT, "start_us", "src_ip", "dst_ip", "dst_port", "protocol")
    outcome = (
        pl.when(c("connections") == 0)
        .then(pl.lit("midstream"))
        .when(c("refused") == c("connections"))
        .then(pl.lit("refused"))
        .when(failed == c("connections"))
        .then(pl.lit("unanswered"))
        .when(c("unknown") < c("connections"))
        .then(pl.lit("answered"))
    )
    sample = pl.struct(
        "start_us", "source", "target", "dst_port", "protocol", src_port=c(FIRST) % 2**16, outcome=outcome
    )

    def only(name: str) -> pl.Expr:
        return pl.when(c(name).n_unique() == 1).then(c(name).first())

    totals = (
        ordered.with_columns(sample=sample)
        .group_by(INCIDENT, maintain_order=True)
        .agg(
            c(
                "flows",
                "connections",
                "refused",
                "silent",
                "short",
                "empty",
                "greeted",
                "unknown",
                "working",
                "handshakes",
            ).sum(),
            c("sent_bytes", "received_bytes").sum(),
            c("^(peak|limit)_.*$", "end_us", "held_s", "src_local", "dst_local").max(),
            c("start_us").min(),
            last_us.filter(c("handshakes") > 0).max().alias("handshake_us"),
            only("source"),
            only("target"),
            only("protocol"),
            port=only("dst_port"),
            sources=c("src_ip").n_unique(),
            targets=c("dst_ip").n_unique(),
            ports=c("dst_port").n_unique(),
            key=pl.concat_str([c(key).first().cast(pl.String).fill_null("") for key in keys], separator=" "),
            samples=c("sample").head(SAMPLE_FLOWS),
            **extra,
        )
    )
    for facts in totals.join(_steps(ordered), on=INCIDENT, maintain_order="left").iter_rows(named=True):
        yield Incident(facts)


def varied_source_ports() -> pl.Expr:
    """An aggregate. One source port throughout means one connection, which its exporter reported in pieces."""
    first, last = pl.col(FIRST) % 2**16, pl.col(LAST) % 2**16
    return (first.min() != first.max()) | (first != last).any() | (first.max() == 0)


def _steps(rows: pl.DataFrame) -> pl.DataFrame:
    minute = pl.col("minute")
    begin, end = minute.min().over(INCIDENT), minute.max().over(INCIDENT)
    stepped = rows.select(INCIDENT, "flows", steps=(minute - begin) * TIMELINE_STEPS // (end - begin + 1))
    return stepped.group_by(INCIDENT, "steps").agg(step_flows=pl.sum("flows")).group_by(INCIDENT).agg(pl.all())


def _timeline(steps: list[int], flows: list[int]) -> list[int]:
    by_step = dict(zip(steps, flows, strict=True))
    return [by_step.get(step, 0) for step in range(TIMELINE_STEPS)]


def _sample_flow(sample: dict[str, Any]) -> dict[str, Any]:
    return {
        "start": iso_time(moment_of(sample["start_us"])),
        "src_ip": sample["source"],
        "src_port": sample["src_port"],
        "dst_ip": sample["target"],
        **{name: sample[name] for name in ("dst_port", "protocol", "outcome")},
    }
