"""One behaviour of one party, however many flows and days it spans."""

import hashlib
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cached_property
from typing import Any

from flowwarden.model.evidence import Direction, Evidence

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_US = 253_402_300_799 * 10**6  # of the year 9999


class Severity(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"

    @property
    def level(self) -> int:
        return _LEVELS[self]

    def shifted(self, steps: int) -> "Severity":
        return list(Severity)[min(max(self.level + steps, 0), len(Severity) - 1)]


LOW, MEDIUM, HIGH = range(3)
_LEVELS = {severity: level for level, severity in enumerate(Severity)}


@dataclass(eq=False)
class Finding:
    id: str
    kind: str
    severity: Severity
    source: str | None
    target: str | None
    port: int | None
    first_seen: datetime | None
    last_seen: datetime | None
    flows: int
    summary: str
    evidence: Evidence = field(default_factory=Evidence)
    campaign: str | None = None
    # The same whenever one behaviour recurs between the same addresses. It finds a stored finding again.
    key: str = field(default="", repr=False)
    # The VPC, account or project of its private addresses.
    scope: str | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Finding) and self.to_json() == other.to_json()

    def __reduce__(self) -> tuple[Any, ...]:
        return Finding, tuple(getattr(self, entry.name) for entry in fields(self))

    # What triage needs of the evidence. A detector sets these itself, so that the rest need not be made.

    @cached_property
    def direction(self) -> Direction | None:
        return self.evidence.get("direction")

    @cached_property
    def strength(self) -> float:
        return self.evidence.get("strength", 0)

    @cached_property
    def technique(self) -> str:
        return self.evidence["attack"]["id"] if "attack" in self.evidence else ""

    @cached_property
    def aim(self) -> str | None:
        return self.evidence.get("family") or self.evidence.get("departure")

    @cached_property
    def possible_login(self) -> bool:
        return self.evidence.get("possible_login", False)

    @property
    def is_from_inside(self) -> bool:
        return self.direction in ("outbound", "internal")

    @property
    def title(self) -> str:
        parties = [f"{word} {address}" for word, address in [("from", self.source), ("to", self.target)] if address]
        return " ".join([self.kind.replace("_", " ").capitalize(), *parties])

    @property
    def local_host(self) -> str | None:
        """The one of our hosts that the finding is about."""
        if self.is_from_inside:
            return self.source
        return self.target if self.direction == "inbound" else None

    @property
    def span_s(self) -> float:
        return (self.last_seen - self.first_seen).total_seconds() if self.first_seen and self.last_seen else 0.0

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "kind": self.kind,
            "severity": self.severity.value,
            "source": self.source,
            "target": self.target,
            "port": self.port,
            "campaign": self.campaign,
            "first_seen": iso_time(self.first_seen),
            "last_seen": iso_time(self.last_seen),
            "flows": self.flows,
            "summary": self.summary,
            "evidence": self.evidence,
            "scope": self.scope,
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Finding":
        times = {name: values[name] and datetime.fromisoformat(values[name]) for name in ("first_seen", "last_seen")}
        return cls(**{**values, **times, "severity": Severity(values["severity"])})


def stable_id(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def moment_of(time_us: int | None) -> datetime | None:
    return None if time_us is None else _EPOCH + timedelta(microseconds=min(time_us, _LAST_US))


def time_us_of(moment: datetime | None) -> int | None:
    return None if moment is None else (moment - _EPOCH) // timedelta(microseconds=1)


def iso_time(moment: datetime | None) -> str | None:
    return moment.isoformat().replace("+00:00", "Z") if moment else None


def iso_wall_time(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
