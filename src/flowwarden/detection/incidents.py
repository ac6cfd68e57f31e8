"""From contacts to incidents: windows, limits, and the facts that every finding has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar

import polars as pl

from flowwarden.detection.contacts import FIRST, LAST, failed, first_us, last_us
from flowwarden.model import wording
from flowwarden.model.addresses import format_addresses
from flowwarden.model.finding import Finding, Severity, iso_time, moment_of, stable_id
from flowwarden.model.flow import protocol_name
from flowwarden.model.grounds import Grounds
from flowwarden.tables.keys import hash_of, reaching

SPAN_MINUTES = {"minute": 1, "hour": 60, "day": 1440}
# After this long a silence, the same behaviour is a new incident.
QUIET_MINUTES = 1440
INCIDENT = "incident"
SAMPLE_FLOWS = 3
TIMELINE_STEPS = 24
_SUMMED = "flows connections refused silent empty working handshakes sent_bytes received_bytes".split()
# Enough that a few wrongly dated records do not hide the real ones from the blocking policy.
_HANDSHAKE_TIMES = 10


@dataclass(frozen=True)
class Limits:
    """How many, in a minute, an hour or a day, make an incident. Unset spans are not tested."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    minute: int | None = None
    hour: int | None = None
    day: int | None = None

    def __post_init__(self) -> None:
        if any(not 0 < limit < 2**63 for limit in self.by_span().values()):
            raise ValueError("a limit must be above 0; leave a span out to have it not tested")

    def by_span(self) -> dict[str, int]:
        return {span: limit for span in SPAN_MINUTES if (limit := getattr(self, span)) is not None}


@dataclass(frozen=True)
class Distinct:
    """A measure that counts the different values of a column."""

    column: str


def numbered(rows: pl.DataFrame, keys: Sequence[str], quiet_minutes: int = QUIET_MINUTES) -> pl.DataFrame:
    """Bring each key's rows together, in order of time, and number the incidents."""
    key = hash_of(keys)
    order = rows.select(key.cast(pl.Int128) * 2**60 + first_us.cast(pl.Int128)).to_series()
    after_quiet = pl.col("minute").cast(pl.Int64).diff() > quiet_minutes
    incident = ((key != key.shift()) | after_quiet).fill_null(True).cum_sum().set_sorted()
    return (rows if order.is_sorted() else rows[order.arg_sort()]).with_columns(incident.alias(INCIDENT))


def over_limits(
    rows: pl.DataFrame, keys: Sequence[str | pl.Expr], measure: pl.Expr | Distinct, limits: Limits, *where: pl.Expr
) -> pl.DataFrame:
    """The rows of incidents in which a measure reaches a limit, with each span's peak and limit.

    An expression is summed. Only the rows that meet every condition of `where` count.
    """
    if not (spans := limits.by_span()) or rows.is_empty():
        return rows.clear()
    is_distinct = isinstance(measure, Distinct)
    value = pl.col(measure.column).hash() if isinstance(measure, Distinct) else measure.cast(pl.Int64)
    key, amount = pl.col("key"), pl.col("amount")
    chosen = rows.lazy().with_row_index().filter(*where or [True])
    narrow = chosen.select("index", "minute", FIRST, key=hash_of(keys), amount=value).collect(engine="in-memory")
    if narrow.is_empty():
        return rows.clear()
    overall = (key ^ amount).is_first_distinct().cast(pl.UInt32) if is_distinct else amount
    if (narrow := reaching(narrow, key, overall, min(spans.values()))).is_empty():
        return rows.clear()
    narrow = numbered(narrow, ["key"])
    if is_distinct:
        narrow = narrow.with_columns(amount=_minutes_before(narrow.select(key ^ amount).to_series(), narrow["minute"]))
    peaks = {}
    for span in spans:
        counts = []
        # Windows overlap by half, so that an edge cannot hide much.
        for shift in {0, SPAN_MINUTES[span] // 2}:
            window = (pl.col("minute") + shift) // SPAN_MINUTES[span]
            step = (
                ((amount + shift) // SPAN_MINUTES[span]).ne_missing(window).cast(pl.UInt32) if is_distinct else amount
            )
            begins = window.ne_missing(window.shift()) | (pl.col(INCIDENT) != pl.col(INCIDENT).shift())
            counts.append(step.cum_sum() - pl.when(begins).then(step.cum_sum() - step).forward_fill())
        peaks[f"peak_{span}"] = pl.max_horizontal(counts).cast(pl.Int64)
    highest = (
        narrow.lazy()
        .select(INCIDENT, **peaks)
        .group_by(INCIDENT, maintain_order=True)
        .max()
        .collect(engine="in-memory")
    )
    is_reached = pl.any_horizontal(pl.col(f"peak_{span}") >= limit for span, limit in spans.items())
    reached = highest[narrow[INCIDENT] - 1].with_columns(narrow["index"]).filter(is_reached)
    stated = (pl.lit(limit, pl.Int64).alias(f"limit_{span}") for span, limit in spans.items())
    return rows[reached["index"]].with_columns(*reached.drop("index"), *stated)


def _minutes_before(values: pl.Series, minutes: pl.Series) -> pl.Series:
    """For each row, the minute of the nearest row above with the same value, or null."""
    order = values.to_frame("value").select(pl.arg_sort_by("value", maintain_order=True)).to_series()
    is_again = (ordered := values[order]) == ordered.shift()
    again = is_again.arg_true()
    none = minutes.clear(1).new_from_index(0, len(minutes))
    return none.scatter(order[again], minutes[order[again - 1]]) if len(again) else none


def combined(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    filled = [part for part in parts if len(part)]
    return pl.concat(filled, how="diagonal", rechunk=True) if filled else parts[0]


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
        handshakes_us = self["handshakes_us"] or []
        handshakes_s = [time_us / 1e6 for time_us in handshakes_us]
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
                "last_handshake": iso_time(moment_of(max(handshakes_us, default=None))),
                "grounds": [vars(Grounds("a handshake", handshakes_s))] if handshakes_s else [],
                **evidence,
                "attack": {"id": technique[0], "name": technique[1]},
                "sample_flows": self["sample_flows"],
                "timeline": self["timeline"],
            },
        )


def describe(
    rows: pl.DataFrame, keys: Sequence[str], growing: str | None = None, /, **extra: pl.Expr
) -> Iterator[Incident]:
    """One `Incident` for each in `rows`, which are in the order that `numbered` gives.

    With `growing` as "ports" or "targets", `growth` has the new ones in each step of the timeline.
    """
    if rows.is_empty():
        return
    c = pl.col
    ends = {"source": "src_ip", "target": "dst_ip", "port": "dst_port"}
    ordered = rows.with_columns(c(INCIDENT).set_sorted(), start_us=first_us)
    new_values = {f"{name}s": hash_of([INCIDENT, column]).is_first_distinct() for name, column in ends.items()}
    # Rows that stand for several sources say how many are new.
    ordered = ordered.with_columns(**{name: value for name, value in new_values.items() if name not in rows.columns})
    totals = ordered.group_by(INCIDENT, maintain_order=True).agg(
        c(*_SUMMED, *new_values).sum(),
        c("^(peak|limit)_.*$", "end_us", "held_s", "src_local", "dst_local").max(),
        c("start_us").first(),
        *(c(column).first().alias(name) for name, column in ends.items()),
        *(c(key).first().alias(f"key {key}") for key in keys),
        protocol=pl.when(pl.min("protocol") == pl.max("protocol")).then(pl.first("protocol")),
        **extra,
    )
    named = totals.select(
        pl.exclude(*ends, "^key .*$"),
        *(pl.when(c(f"{name}s") == 1).then(name) for name in ends),
        key=pl.concat_str([c(f"key {key}").cast(pl.String).fill_null("") for key in keys], separator=" "),
    )
    timelines = _timelines(ordered, {"timeline": "flows", **({"growth": growing} if growing else {})})
    named = named.with_columns(format_addresses(named["source"]), format_addresses(named["target"]), *timelines)
    named = named.join(_latest_handshakes(ordered), on=INCIDENT, how="left", maintain_order="left")
    for facts, samples in zip(named.iter_rows(named=True), _sample_flows(ordered), strict=True):
        facts["sample_flows"] = samples
        yield Incident(facts)


def _latest_handshakes(rows: pl.DataFrame) -> pl.DataFrame:
    times = rows.filter(pl.col("handshakes") > 0).select(INCIDENT, handshakes_us=last_us).sort(pl.all())
    is_late = pl.col(INCIDENT).ne_missing(pl.col(INCIDENT).shift(-_HANDSHAKE_TIMES))
    return times.filter(is_late).group_by(INCIDENT).agg("handshakes_us")


def varied_source_ports() -> pl.Expr:
    """An aggregate. One source port throughout means one connection, which its exporter reported in pieces."""
    first, last = pl.col(FIRST) % 2**16, pl.col(LAST) % 2**16
    return (first.min() != last.max()) | (first.max() != last.min()) | (first.max() == 0)


def _timelines(rows: pl.DataFrame, summed: dict[str, str]) -> Iterator[pl.Series]:
    """For each incident, the sum of a column in each of some equal steps of its time."""
    start_us, incident = pl.col("start_us"), pl.col(INCIDENT)
    begin = pl.when(incident.ne_missing(incident.shift())).then(start_us).forward_fill()
    end = pl.when(incident.ne_missing(incident.shift(-1))).then(start_us).backward_fill()
    cell = incident.rle_id().cast(pl.Int64) * TIMELINE_STEPS + (start_us - begin) * TIMELINE_STEPS // (end - begin + 1)
    cells = rows.select(*summed.values(), cell=cell.set_sorted()).group_by("cell").sum()
    for name, column in summed.items():
        empty = pl.zeros(rows[INCIDENT].n_unique() * TIMELINE_STEPS, pl.UInt32, eager=True)
        yield empty.scatter(cells["cell"], cells[column]).reshape((-1, TIMELINE_STEPS)).alias(name)


def _sample_flows(rows: pl.DataFrame) -> Iterator[list[dict[str, Any]]]:
    """The first few of each incident."""
    c, incident = pl.col, pl.col(INCIDENT)
    is_early = incident.ne_missing(incident.shift(SAMPLE_FLOWS))
    # Rows that began at the same moment are in no set order until they are sorted here.
    early = (
        rows.filter(c("start_us") == pl.when(is_early).then("start_us").forward_fill())
        .sort(INCIDENT, "start_us", "src_ip", "dst_ip", "dst_port", "protocol")
        .filter(is_early)
    )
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
    samples = early.select(
        start=c("start_us").cast(pl.Datetime("us")).dt.to_string("iso:strict").str.replace(".000000", "", literal=True)
        + "Z",
        src_ip=format_addresses(early["src_ip"]),
        src_port=c(FIRST) % 2**16,
        dst_ip=format_addresses(early["dst_ip"]),
        dst_port="dst_port",
        protocol="protocol",
        outcome=outcome,
    ).iter_rows(named=True)
    return (list(islice(samples, count)) for count in early[INCIDENT].rle().struct.field("len"))
