"""Judging the history's changed days again, and joining their signals with those of the other days."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import polars as pl

from flowwarden.context.site import Site
from flowwarden.detection.judging import Judge, Tables
from flowwarden.detection.signals import stacked
from flowwarden.history.history import History
from flowwarden.history.tables import Table
from flowwarden.model.addresses import format_addresses
from flowwarden.model.finding import Finding
from flowwarden.model.locality import LocalNetworks
from flowwarden.run.analysis import Analysis
from flowwarden.run.stored_contacts import StoredContacts
from flowwarden.state.findings import Judged
from flowwarden.triage.ranking import rank

# Signals further apart than this can neither be one finding nor raise each other.
_LINKED_DAYS = 3
# The host whose contacts a signal was made from. A target's signals are apart from those that it gives as a source.
_SUBJECT = ["subject", "is_of_target"]


class Outcome(NamedTuple):
    """All the recent findings of some hosts, ranked."""

    findings: list[Finding]
    # Stored findings within this that are not among them have been cleared. None after a look at some sources only.
    judged: Judged | None


class Reviewer:
    def __init__(self, analysis: Analysis, history: History) -> None:
        self._analysis, self._history = analysis, history
        self.judge: Judge = analysis.judge
        # As of the last review.
        self._sites: dict[int, Site] = {}
        self._surveys: Tables = {}

    @property
    def local(self) -> LocalNetworks:
        if not self._sites:
            store = StoredContacts(self._history)
            self._sites = self._analysis.sites(store, store.days()[-1:])
        return self._analysis.local_networks(self._sites)

    def review(self, changed_days: Collection[int], also_within_us: tuple[int, int] | None = None) -> Outcome:
        """Stores the days' new signals, and gives the findings of the hosts whose signals changed, or touch that span."""
        store = StoredContacts(self._history)
        known = {*store.days(), *changed_days}
        days = {later for day in changed_days for later in (day, day + 1) if later in known}
        if not days:
            return Outcome([], None)
        sites = self._analysis.sites(store, _with_days_before(days, store.days()))
        judgement = self.judge.signals(store.shares(sites), days, sites)
        judged = stacked(list(judgement.gathered().values()))
        self._sites, self._surveys = sites, judgement.surveys
        before = {day: self._stored(day) for day in _with_days_before(days, self._history.days(Table.SIGNALS))}
        now = before | {day: self._renewed(before[day], judged, day) for day in days}
        changes = {day: _differences(before[day], now[day]) for day in days}
        for day in days:
            if len(changes[day]):
                self._history.replace(Table.SIGNALS, day, [now[day]])
        wanted = pl.col("is_of_target")
        if also_within_us:
            wanted |= (pl.col("end_us") >= also_within_us[0]) & (pl.col("first_us") <= also_within_us[1])
        subjects = stacked(
            [*changes.values(), *(frame.filter(wanted).select(_SUBJECT) for frame in now.values() if len(frame))]
        )
        if subjects.is_empty():
            return Outcome([], None)
        sources = format_addresses(subjects.filter(~pl.col("is_of_target"))["subject"].unique())
        return Outcome(
            self._findings(subjects.unique(), now), Judged(now.keys(), self._kinds(now.values()), set(sources))
        )

    def glance(self, changed_days: Collection[int], sources: pl.Series) -> Outcome:
        """At these sources alone, which is quick. Nothing is stored, and what needs other sources waits for the review."""
        store = StoredContacts(self._history, sources)
        days = set(changed_days) & set(store.days())
        needed = _with_days_before(days, store.days())
        # Only all of a day's contacts show which addresses are ours.
        if not needed <= self._sites.keys():
            return Outcome([], None)
        sites = {day: self._sites[day] for day in needed}
        judged = stacked(list(self.judge.signals(store.shares(sites), days, sites, self._surveys).gathered().values()))
        if judged.is_empty():
            return Outcome([], None)
        return Outcome(
            self._findings(judged.select(_SUBJECT).unique(), {day: judged.filter(day=day) for day in days}), None
        )

    def _stored(self, day: int) -> pl.DataFrame:
        return stacked(self._history.read(Table.SIGNALS, day))

    def _renewed(self, stored: pl.DataFrame, judged: pl.DataFrame, day: int) -> pl.DataFrame:
        """The signals of a rule that this run lacks, as for want of its model, stay as they are."""
        judged = judged.filter(day=day) if len(judged) else judged
        if stored.is_empty():
            return judged
        if self._history.has_expired(day):
            # The day's own contacts are gone, so what is given of it now may be only a part.
            new = judged.join(stored, on=["rule", "key", "key_scopes"], how="anti") if len(judged) else judged
            return stacked([stored, new])
        renewed = [name for name, rule in self.judge.every_rule.items() if day >= rule.first_day]
        return stacked([stored.filter(~pl.col("rule").is_in(renewed)), judged])

    def _kinds(self, signals: Iterable[pl.DataFrame]) -> set[str]:
        """Those of which every finding would be made again."""
        rules = self.judge.every_rule
        foreign = {
            kind
            for frame in signals
            if len(frame)
            for name, kind in frame.select("rule", "kind").unique().iter_rows()
            if name not in rules
        }
        return {rule.kind for rule in rules.values()} - foreign

    def _findings(self, subjects: pl.DataFrame, known: dict[int, pl.DataFrame]) -> list[Finding]:
        """`known` has some days' signals, which stand for the stored ones."""
        first, last = min(known), max(known)
        stored_days = self._history.days(Table.SIGNALS)
        between = [self._stored(day) for day in stored_days if first < day < last and day not in known]
        signals = [
            *(frame.join(subjects, on=_SUBJECT, how="semi") for frame in (*known.values(), *between) if len(frame)),
            *self._linked(subjects, first, reversed([day for day in stored_days if day < first])),
            *self._linked(subjects, last, [day for day in stored_days if day > last]),
        ]
        if (every := stacked(signals)).is_empty():
            return []
        return rank(
            self.judge.findings({name: rows for (name,), rows in every.partition_by("rule", as_dict=True).items()})
        )

    def _linked(self, subjects: pl.DataFrame, begin: int, days: Iterable[int]) -> Iterator[pl.DataFrame]:
        """Each subject's signals on these days, as far as they follow on one another."""
        latest = subjects.with_columns(day=pl.lit(begin, pl.Int32))
        for day in days:
            if (latest := latest.filter((pl.col("day") - day).abs() <= _LINKED_DAYS)).is_empty():
                return
            if len(signals := self._stored(day)):
                yield (signals := signals.join(latest, on=_SUBJECT, how="semi"))
                latest = pl.concat([latest, signals.select(*_SUBJECT, "day")]).unique(_SUBJECT, keep="last")


def _with_days_before(days: set[int], known: Collection[int]) -> set[int]:
    return days | {day - 1 for day in days}.intersection(known)


def _differences(before: pl.DataFrame, now: pl.DataFrame) -> pl.DataFrame:
    """The subjects whose signals are not the same. No list changes unless a count does too."""
    if (both := stacked([before, now])).is_empty():
        return both
    plain = both.select(column for column in both if not column.dtype.is_nested())
    return both.select(_SUBJECT).filter(~plain.hash_rows().is_duplicated())
