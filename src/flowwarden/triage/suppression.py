"""Rules that hide findings. The configuration, the console, `detect` and `watch` all match them here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import ClassVar

from flowwarden.model.addresses import network_range, parse_network, to_number
from flowwarden.model.finding import Finding, Severity, iso_wall_time
from flowwarden.model.kinds import check_kinds

_number_of = lru_cache(maxsize=4096)(to_number)


@dataclass(frozen=True)
class Suppression:
    """Hides the findings that match every field that is set."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    # A rule hides the findings that match every key that it sets.
    kind: str | None = None
    # An address or a network.
    source: str | None = None
    # The same.
    target: str | None = None
    # The target's port.
    port: int | None = None
    # For whoever wonders later.
    reason: str = ""
    # Worse findings are shown. If unset, the only ones shown are those of a guesser that may have logged in.
    max_severity: Severity | None = None
    # When the rule ends, such as 2030-01-31 (at its start) or 2030-01-31T18:00:00Z. UTC unless an offset is given.
    expires: datetime | None = None

    def __post_init__(self) -> None:
        if (self.kind, self.source, self.target, self.port) == (None,) * 4:
            raise ValueError("set at least one of kind, source, target and port")
        check_kinds([] if self.kind is None else [self.kind])
        if self.port is not None and not 0 < self.port < 2**16:
            raise ValueError(f"{self.port} is no port")
        _ = self.ranges

    def __str__(self) -> str:
        parts = {"": self.kind or "anything", **self._parties(), "up to ": self.max_severity}
        parts["until "] = None if self.expires_s is None else iso_wall_time(self.expires_s)
        matched = " ".join(f"{word}{value}" for word, value in parts.items() if value is not None)
        return f"{matched}: {self.reason}" if self.reason else matched

    def _parties(self) -> dict[str, str | int | None]:
        return {"from ": self.source, "to ": self.target, "on port ": self.port}

    @cached_property
    def ranges(self) -> dict[str, tuple[int, int]]:
        """The lowest and highest address for each end that is set."""
        networks = {"source": self.source, "target": self.target}
        return {end: network_range(parse_network(text)) for end, text in networks.items() if text is not None}

    @property
    def expires_s(self) -> float | None:
        if self.expires is None:
            return None
        return (self.expires if self.expires.tzinfo else self.expires.replace(tzinfo=UTC)).timestamp()

    def hides(self, finding: Finding) -> bool:
        if self.max_severity is None:
            is_mild = not finding.possible_login
        else:
            is_mild = finding.severity.level <= self.max_severity.level
        return is_mild and self.kind in (None, finding.kind) and self._covers(finding)

    def _covers(self, finding: Finding) -> bool:
        return self.port in (None, finding.port) and all(
            (address := getattr(finding, end)) is not None and low <= _number_of(address) <= high
            for end, (low, high) in self.ranges.items()
        )


class ExactSuppression(Suppression):
    """Made from one finding. Where that has many sources, targets or ports, so must whatever else it hides."""

    @classmethod
    def of(cls, finding: Finding, reason: str = "", expires: datetime | None = None) -> "ExactSuppression":
        return cls(finding.kind, finding.source, finding.target, finding.port, reason, finding.severity, expires)

    def _parties(self) -> dict[str, str | int | None]:
        return {
            "from ": self.source or "many sources together",
            "to ": self.target or "many hosts together",
            "on port ": self.port,
        }

    def _covers(self, finding: Finding) -> bool:
        return (self.source, self.target, self.port) == (finding.source, finding.target, finding.port)


class Suppressions:
    """The rules that are in force at one time, filed by network so that thousands cost little more than one."""

    def __init__(self, rules: Iterable[Suppression], now_s: float) -> None:
        self._without_address: list[Suppression] = []
        # By end and size of network, and then by the network's lowest address.
        self._filed: defaultdict[tuple[str, int], dict[int, list[Suppression]]] = defaultdict(dict)
        for rule in rules:
            if rule.expires_s is not None and rule.expires_s <= now_s:
                continue
            if not rule.ranges:
                self._without_address.append(rule)
                continue
            size, end = min((high - low + 1, end) for end, (low, high) in rule.ranges.items())
            self._filed[end, size].setdefault(rule.ranges[end][0], []).append(rule)

    def __bool__(self) -> bool:
        return bool(self._without_address or self._filed)

    def hides(self, finding: Finding) -> bool:
        return any(rule.hides(finding) for rule in self._candidates(finding))

    def _candidates(self, finding: Finding) -> Iterator[Suppression]:
        yield from self._without_address
        for (end, size), by_network in self._filed.items():
            if (address := getattr(finding, end)) is not None:
                yield from by_network.get(_number_of(address) // size * size, [])
