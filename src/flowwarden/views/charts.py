"""What each picture shows, as numbers for the templates to draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from typing import Any

from flowwarden.model import wording
from flowwarden.model.finding import Finding, moment_of


@dataclass(frozen=True)
class Bars:
    """Stacked bars. Each series is named for its colour in the style sheet."""

    title: str
    series: Mapping[str, Sequence[float]]
    left: str
    right: str
    # A line across them, and what it stands for.
    mark: float | None = None
    mark_label: str = ""
    labels: Sequence[str] = field(default_factory=list)

    @property
    def top(self) -> float:
        return max([*map(sum, zip(*self.series.values(), strict=True)), self.mark or 0, 1])


@dataclass(frozen=True)
class Comparison:
    """For each measure, two amounts."""

    title: str
    names: tuple[str, str]
    rows: Mapping[str, tuple[float, float]]


def when(time: datetime | int | None) -> str:
    moment = moment_of(time) if isinstance(time, int) else time
    return moment.strftime("%Y-%m-%d %H:%M") if moment else "unknown"


def picture_of(finding: Finding) -> Bars | Comparison | None:
    evidence: Mapping[str, Any] = finding.evidence
    span = when(finding.first_seen), f"{wording.duration(finding.span_s)} later"
    if gaps := evidence.get("gaps_s"):
        period_s = evidence["period_s"]
        label = f"period: {wording.duration(period_s)}" if period_s else ""
        return Bars("Seconds between calls", {"plain": gaps}, "first gap", f"gap {len(gaps)}", period_s, label)
    if "sent_bytes" in evidence:
        return Comparison(
            "Sent against received",
            ("received", "sent"),
            {"bytes": (evidence["received_bytes"], evidence["sent_bytes"])},
        )
    if "seen" in evidence and "ports" not in evidence["seen"]:
        rows = {name: (evidence["usual"][name], seen) for name, seen in evidence["seen"].items()}
        return Comparison("Usual against seen, in one hour", ("usual", "seen"), rows)
    for key, title in [("new_ports", "Ports tried so far"), ("new_hosts", "Hosts tried so far")]:
        if any(evidence.get(key, [])[1:]):
            return Bars(title, {"plain": list(accumulate(evidence[key]))}, *span)
    # Repeated flows are counted by the minute, so a brief finding has no shape to show.
    return (
        Bars("Flows over time", {"plain": evidence["timeline"]}, *span)
        if any(evidence.get("timeline", [])[1:])
        else None
    )
