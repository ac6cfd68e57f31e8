"""From the detectors' findings to the list that a person reads: weighed together, and ordered."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from operator import itemgetter

from flowwarden.model.contact import DAY_US
from flowwarden.model.finding import Finding, Severity, stable_id, time_us_of
from flowwarden.model.kinds import KINDS

_PRESSING_WEIGHT = 1e9


def rank(findings: Iterable[Finding]) -> list[Finding]:
    """Worst first. It changes the findings. Suppression comes later, so that hiding one never lowers another."""
    findings = list(findings)
    corroborate(findings)
    name_campaigns(findings, shared_campaigns(campaign_sources(findings)))
    return sorted(findings, key=order)


def order(finding: Finding) -> tuple[int, float, str]:
    return -finding.severity.level, -weight_of(finding), finding.id


def weight_of(finding: Finding) -> float:
    """Orders the findings of one severity: our own hosts' first, and then by how far they passed their threshold."""
    # Among the low ones, a healthy host's own timers matter no more than outsiders' do.
    return finding.strength + _PRESSING_WEIGHT if _is_pressing(finding) else finding.strength


def _is_pressing(finding: Finding) -> bool:
    return finding.severity is not Severity.LOW and finding.is_from_inside


def corroborate(findings: Iterable[Finding]) -> None:
    """Several kinds of trouble from one of our hosts, within a day of each other, make each likelier to be real."""
    by_host: defaultdict[tuple[str | None, str | None], list[Finding]] = defaultdict(list)
    for finding in findings:
        if _is_pressing(finding) and finding.source:
            by_host[finding.scope, finding.source].append(finding)
    for group in by_host.values():
        spans = _spans_by_kind(group)
        for finding in group:
            if len(near := sorted(kind for kind, times in spans.items() if _is_near(finding, times))) > 1:
                finding.severity = finding.severity.shifted(1)
                finding.evidence["raised_by_kinds_on_this_host"] = near


def _spans_by_kind(findings: list[Finding]) -> dict[str, list[tuple[int, int]]]:
    """When each kind went on, as spans in order and apart. What a behaviour shows, a model usually sees again."""
    spans: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for finding in sorted(findings, key=_span_us):
        if not (kind := KINDS[finding.kind]).is_from_a_model:
            known, (first_us, last_us) = spans[kind.same_activity_as or kind.name], _span_us(finding)
            if known and first_us <= known[-1][1]:
                known[-1] = known[-1][0], max(known[-1][1], last_us)
            else:
                known.append((first_us, last_us))
    return spans


def _span_us(finding: Finding) -> tuple[int, int]:
    return time_us_of(finding.first_seen) or 0, time_us_of(finding.last_seen) or 0


def _is_near(finding: Finding, spans: list[tuple[int, int]]) -> bool:
    first_us, last_us = _span_us(finding)
    begun = bisect_right(spans, last_us + DAY_US, key=itemgetter(0))
    return begun > 0 and spans[begun - 1][1] >= first_us - DAY_US


def campaign_of(finding: Finding) -> str:
    target = finding.target if KINDS[finding.kind].seeks_a_target else None
    return _campaign_id(finding.kind, finding.technique, finding.aim, finding.direction, target, finding.port)


@lru_cache(maxsize=4096)
def _campaign_id(kind: str, technique: str, *parts: object) -> str:
    return stable_id(kind, technique.partition(".")[0], *parts)[:12]


def campaign_sources(findings: Iterable[Finding]) -> set[tuple[str, str | None]]:
    """Each campaign with up to two of its sources. The sets of several lists of findings can be joined."""
    sources: defaultdict[str, set[str | None]] = defaultdict(set)
    for finding in findings:
        if len(known := sources[campaign_of(finding)]) < 2:
            known.add(finding.source)
    return {(campaign, source) for campaign, known in sources.items() for source in known}


def shared_campaigns(sources: set[tuple[str, str | None]]) -> set[str]:
    return {campaign for campaign, count in Counter(campaign for campaign, _ in sources).items() if count > 1}


def name_campaigns(findings: Iterable[Finding], shared: set[str]) -> None:
    for finding in findings:
        if (campaign := campaign_of(finding)) in shared:
            finding.campaign = campaign
