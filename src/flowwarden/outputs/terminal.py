"""Findings for a person: the worst first, campaigns folded, and the noise in a line or two."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from flowwarden.context.services import service_name
from flowwarden.model.coverage import ALWAYS, limits_of
from flowwarden.model.finding import Finding, Severity
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.model.wording import counted
from flowwarden.outputs.text import printable

MAX_ENTRIES = 8
_MIN_FOLDED = 3
_INDENT = 28
_NO_LOGIN = "None of these went on to a working session."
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


def as_lines(findings: Iterable[Finding], width: int, colour: bool, everything: bool = False) -> Iterator[str]:
    """`findings` are worst first. They are gone through once, and only those that are printed are kept."""

    # Equal addresses need telling apart only once there are several scopes.
    scopes: set[str | None] = set()

    def line(entry: _Entry) -> str:
        severity, heading, text, scope = entry
        scopes.add(scope)
        text = f"{text} ({scope})" if scope and len(scopes - {None}) > 1 else text
        label = f"\x1b[{_COLOURS[severity]}m{severity:<8}\x1b[0m" if colour else f"{severity:<8}"
        lines = textwrap.wrap(printable(text), max(width - _INDENT, 30), break_long_words=False, break_on_hyphens=False)
        return f"{label} {heading:<{_INDENT - 10}} " + f"\n{' ' * _INDENT}".join(lines) + "\n"

    if everything:
        yield from (line(_entry_of(finding)) for finding in findings)
        return
    serious, low, count = _Serious(), _Low(), 0
    for finding in findings:
        (low if finding.severity is Severity.LOW else serious).add(finding)
        scopes.add(finding.scope)
        count += 1
    entries = [*serious.entries(), *low.entries()]
    yield from map(line, entries)
    if len(entries) < count:
        yield f"{counted(count, 'finding')}. --all lists each; --format json adds the evidence.\n"


class _Entry(NamedTuple):
    severity: Severity
    heading: str
    text: str
    scope: str | None = None


def _entry_of(finding: Finding) -> _Entry:
    return _Entry(finding.severity, finding.kind, finding.summary, finding.scope)


class _Group:
    """A campaign's findings of one severity."""

    def __init__(self, worst: Finding) -> None:
        self.worst = self._busiest = worst
        self.size = self._flows = self._logins = 0
        # All of them, while they are too few to fold.
        self.firsts: list[Finding] = []
        self._sources: set[str] = set()
        self._target = worst.target

    def add(self, finding: Finding) -> None:
        self.size += 1
        self._flows += finding.flows
        if self.size < _MIN_FOLDED:
            self.firsts.append(finding)
        if finding.possible_login:
            self._logins += 1
        if finding.target != self._target:
            self._target = None
        if finding.source:
            self._sources.add(finding.source)
            if not self._busiest.source or finding.flows > self._busiest.flows:
                self._busiest = finding

    def unfolded_if_small(self) -> Iterator["_Group"]:
        if self.size >= _MIN_FOLDED:
            yield self
            return
        for finding in self.firsts:
            (single := _Group(finding)).add(finding)
            yield single

    def sentence(self) -> str:
        worst, sources = self.worst, counted(len(self._sources), "source")
        if self.size == 1:
            return worst.summary
        if worst.kind != "brute_force" or worst.is_from_inside or not worst.port:
            return f"{sources} did the same. The worst: {worst.summary}"
        outcome = f"{self._logins:,} may have logged in." if self._logins else _NO_LOGIN
        return (
            f"{service_name(worst.port)} on {self._target or 'several hosts'} answers the Internet, and {sources} "
            f"guessed at it in {self._flows:,} sessions, most from {self._busiest.source}. {outcome}"
        )


class _Serious:
    def __init__(self) -> None:
        # The first groups, which are enough to fill the list. Of the others only the kinds are counted.
        self._groups: dict[tuple[str, Severity], _Group] = {}
        self._others: Counter[tuple[Severity, str]] = Counter()

    def add(self, finding: Finding) -> None:
        key = finding.campaign or finding.id, finding.severity
        if key not in self._groups and len(self._groups) < MAX_ENTRIES:
            self._groups[key] = _Group(finding)
        if key in self._groups:
            self._groups[key].add(finding)
        else:
            self._others[finding.severity, finding.kind] += 1

    def entries(self) -> Iterator[_Entry]:
        groups = [one for group in self._groups.values() for one in group.unfolded_if_small()]
        for group in groups[:MAX_ENTRIES]:
            yield _Entry(group.worst.severity, group.worst.kind, group.sentence(), group.worst.scope)
        rest = [(group.worst.severity, group.worst.kind, group.size) for group in groups[MAX_ENTRIES:]]
        rest += [(severity, kind, count) for (severity, kind), count in self._others.items()]
        kinds: Counter[str] = Counter()
        for _, kind, count in rest:
            kinds[kind] += count
        if rest:
            yield _Entry(rest[0][0], f"{kinds.total():,} more", _listed(kinds))


class _Low:
    def __init__(self) -> None:
        self._kinds: Counter[str] = Counter()
        self._firsts: list[Finding] = []
        self._clearest_beacon: Finding | None = None

    def add(self, finding: Finding) -> None:
        self._kinds[finding.kind] += 1
        if len(self._firsts) < _MIN_FOLDED:
            self._firsts.append(finding)
        if self._clearest_beacon is None and finding.kind == "beacon":
            self._clearest_beacon = finding

    def entries(self) -> Iterator[_Entry]:
        if len(self._firsts) < _MIN_FOLDED:
            yield from map(_entry_of, self._firsts)
            return
        yield _Entry(Severity.LOW, counted(self._kinds.total(), "finding"), _listed(self._kinds))
        # Refused probes are weather. A timer that something answers is worth one look.
        if self._clearest_beacon:
            yield _Entry(Severity.LOW, "clearest beacon", self._clearest_beacon.summary)


def _listed(kinds: Counter[str]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
