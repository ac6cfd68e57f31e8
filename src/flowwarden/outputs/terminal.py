"""Findings for a person: the worst first, campaigns folded, and the noise in a line or two."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from flowwarden.context.services import service_name
from flowwarden.model.coverage import ALWAYS, limits_of
from flowwarden.model.finding import Finding, Severity
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.model.wording import counted
from flowwarden.outputs.text import printable

MOST_ENTRIES = 8
_FEWEST_TO_FOLD = 3
_INDENT = 28
_COLOURS = {Severity.CRITICAL: "1;37;41", Severity.HIGH: "1;31", Severity.MEDIUM: "33", Severity.LOW: "2"}


def without_findings(lacking: set[str], stats: IngestStats | None) -> str:
    if stats is not None and stats.has_nothing_to_judge:
        reasons = [f"{count:,} {reason}" for reason, count in (+stats.skipped).most_common()]
        if stats.bad_rows:
            reasons.append(counted(stats.bad_rows.total(), "bad row"))
        why = f"the input holds only {'; '.join(reasons)}" if reasons else "no records were read"
        return printable(f"Nothing to judge: {why}.") + "\n"
    unseen = "".join(f"\n  - {limit}" for limit in limits_of(lacking))
    return f"No findings. Flows cannot rule out {ALWAYS}." + (f" In this input:{unseen}" if unseen else "") + "\n"


def as_text(findings: Sequence[Finding], width: int, colour: bool, everything: bool = False) -> str:
    def entry(severity: Severity, kind: str, text: str) -> str:
        label = f"\x1b[{_COLOURS[severity]}m{severity:<8}\x1b[0m" if colour else f"{severity:<8}"
        lines = textwrap.wrap(printable(text), max(width - _INDENT, 30), break_long_words=False, break_on_hyphens=False)
        return f"{label} {kind:<{_INDENT - 10}} " + f"\n{' ' * _INDENT}".join(lines)

    if everything:
        return "".join(entry(finding.severity, finding.kind, finding.summary) + "\n" for finding in findings)
    serious = list(_folded([finding for finding in findings if finding.severity != Severity.LOW]))
    lines = [entry(group[0].severity, group[0].kind, _sentence(group)) for group in serious[:MOST_ENTRIES]]
    if rest := [finding for group in serious[MOST_ENTRIES:] for finding in group]:
        lines.append(entry(rest[0].severity, f"{len(rest):,} more", _kinds(rest)))
    low = [finding for finding in findings if finding.severity == Severity.LOW]
    if len(low) < _FEWEST_TO_FOLD:
        lines += [entry(finding.severity, finding.kind, finding.summary) for finding in low]
    else:
        lines.append(entry(Severity.LOW, counted(len(low), "finding"), _kinds(low)))
        # Refused probes are weather. A timer that something answers is worth one look.
        beacons = [finding for finding in low if finding.kind == "beacon"]
        lines += [entry(Severity.LOW, "clearest beacon", finding.summary) for finding in beacons[:1]]
    if len(lines) < len(findings):
        lines.append(f"{counted(len(findings), 'finding')}. --all lists each; --format json adds the evidence.")
    return "\n".join(lines) + "\n"


def _folded(findings: Sequence[Finding]) -> Iterator[list[Finding]]:
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.campaign or finding.id, finding.severity), []).append(finding)
    for group in groups.values():
        yield from [group] if len(group) >= _FEWEST_TO_FOLD else ([finding] for finding in group)


def _sentence(group: Sequence[Finding]) -> str:
    worst = group[0]
    if len(group) == 1:
        return worst.summary
    sources = len({finding.source for finding in group if finding.source})
    if worst.kind == "brute_force" and not worst.is_from_inside and worst.port:
        targets = {finding.target for finding in group}
        place = worst.target if len(targets) == 1 and worst.target else "several hosts"
        entered = sum(1 for finding in group if finding.possible_login)
        busiest = max(group, key=lambda finding: finding.flows if finding.source else 0)
        return (
            f"{service_name(worst.port)} on {place} answers the Internet, and {counted(sources, 'source')} guessed "
            f"at it in {sum(finding.flows for finding in group):,} sessions, most from {busiest.source}. "
            + (f"{entered:,} may have logged in." if entered else "None of these went on to a working session.")
        )
    return f"{counted(sources, 'source')} did the same. The worst: {worst.summary}"


def _kinds(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.kind for finding in findings)
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
