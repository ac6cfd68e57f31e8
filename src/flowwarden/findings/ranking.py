"""From the detectors' findings to the list that a person reads: suppressed, weighed together, and ordered."""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar

from flowwarden.findings.finding import Finding, Severity, stable_id
from flowwarden.flows.addresses import parse_network

# Two views of one activity are not two signs.
_SAME_ACTIVITY = {"host_sweep": "port_scan"}
# What a behaviour shows, a model usually sees again.
_ECHOES = ("unusual_activity", "classified_attack")
_PRESSING_WEIGHT = 1e9
# In these, it is the target that one of our hosts should not be dealing with.
SEEKS_A_TARGET = ("beacon", "exfiltration", "flood", "listed_address")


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

    def __post_init__(self) -> None:
        if (self.kind, self.source, self.target, self.port) == (None,) * 4:
            raise ValueError("set at least one of kind, source, target and port")
        for network in filter(None, (self.source, self.target)):
            parse_network(network)

    def __str__(self) -> str:
        parts = {"": self.kind or "anything", "from ": self.source, "to ": self.target, "on port ": self.port}
        matched = " ".join(f"{word}{value}" for word, value in parts.items() if value is not None)
        return f"{matched}: {self.reason}" if self.reason else matched

    def matches(self, finding: Finding) -> bool:
        return (
            self.kind in (None, finding.kind)
            and self.port in (None, finding.port)
            and within(finding.source, self.source)
            and within(finding.target, self.target)
        )


def within(address: str | None, network: str | None) -> bool:
    return network is None or (address is not None and ipaddress.ip_address(address) in parse_network(network))


def rank(findings: Iterable[Finding], suppressions: Sequence[Suppression] = ()) -> tuple[list[Finding], int]:
    """The findings worst first, and how many were suppressed."""
    findings = list(findings)
    kept = [finding for finding in findings if not any(rule.matches(finding) for rule in suppressions)]
    return sorted(_with_campaigns(_corroborated(kept)), key=order), len(findings) - len(kept)


def order(finding: Finding) -> tuple[int, float, str]:
    return -finding.severity.level, -weight_of(finding), finding.id


def weight_of(finding: Finding) -> float:
    """Orders the findings of one severity: our own hosts' first, and then by how far they passed their threshold."""
    # Among the low ones, a healthy host's own timers matter no more than outsiders' do.
    is_pressing = finding.is_from_inside and finding.severity != Severity.LOW
    return is_pressing * _PRESSING_WEIGHT + finding.evidence.get("strength", 0)


def _corroborated(findings: list[Finding]) -> list[Finding]:
    """Several kinds of trouble from one of our hosts make each of them likelier to be real."""

    def counts(finding: Finding) -> bool:
        return bool(finding.source) and finding.is_from_inside and finding.severity != Severity.LOW

    kinds: defaultdict[str | None, set[str]] = defaultdict(set)
    for finding in filter(counts, findings):
        if finding.kind not in _ECHOES:
            kinds[finding.source].add(_SAME_ACTIVITY.get(finding.kind, finding.kind))
    return [
        replace(
            finding,
            severity=finding.severity.shifted(1),
            evidence=finding.evidence | {"raised_by_kinds_on_this_host": sorted(kinds[finding.source])},
        )
        if counts(finding) and len(kinds[finding.source]) > 1
        else finding
        for finding in findings
    ]


def campaign_of(finding: Finding) -> str:
    target = finding.target if finding.kind in SEEKS_A_TARGET else None
    technique = finding.evidence.get("attack", {}).get("id", "").split(".")[0]
    aim = finding.evidence.get("family") or finding.evidence.get("departure")
    return _campaign_id(finding.kind, technique, aim, finding.evidence.get("direction"), target, finding.port)


@lru_cache(maxsize=4096)
def _campaign_id(*parts: object) -> str:
    return stable_id(*parts)[:12]


def _with_campaigns(findings: list[Finding]) -> list[Finding]:
    members: defaultdict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        members[campaign_of(finding)].append(finding)
    for campaign, group in members.items():
        for finding in group if any(one.source != group[0].source for one in group) else ():
            finding.campaign = campaign
    return findings
