"""One incident, however many flows it spans."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any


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


_LEVELS = {severity: level for level, severity in enumerate(Severity)}


@dataclass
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
    # Plain JSON values. `direction` and `strength` are always there; the second orders findings of one severity.
    evidence: dict[str, Any] = field(default_factory=dict)
    campaign: str | None = None

    @property
    def is_from_inside(self) -> bool:
        return self.evidence.get("direction") in ("outbound", "internal")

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
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Finding":
        times = {name: fields[name] and datetime.fromisoformat(fields[name]) for name in ("first_seen", "last_seen")}
        return cls(**{**fields, **times, "severity": Severity(fields["severity"])})


def stable_id(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def iso_time(moment: datetime | None) -> str | None:
    return moment.isoformat().replace("+00:00", "Z") if moment else None
