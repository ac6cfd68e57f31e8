"""From the detectors' findings to the list that a person reads: weighed together, and ordered."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from flowwarden.model.finding import Finding, Severity, stable_id
from flowwarden.model.kinds import KINDS

_PRESSING_WEIGHT = 1e9


def rank(findings: Iterable[Finding]) -> list[Finding]:
    """Worst first. Suppression comes later, so that hiding one finding never lowers another."""
    return sorted(_with_campaigns(_corroborated(list(findings))), key=order)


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
        # What a behaviour shows, a model usually sees again.
        if not (kind := KINDS[finding.kind]).is_from_a_model:
            kinds[finding.source].add(kind.same_activity_as or kind.name)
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
    target = finding.target if KINDS[finding.kind].seeks_a_target else None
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
        if any(one.source != group[0].source for one in group):
            for finding in group:
                finding.campaign = campaign
    return findings
