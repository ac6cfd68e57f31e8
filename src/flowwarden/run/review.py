"""Judging the history's changed days again, and joining their signals with those of the other days."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import polars as pl

from flowwarden.context.site import Site
from flowwarden.detection.judging import Judge, Sites, Tables
from flowwarden.detection.share import ContactStore
from flowwarden.detection.signals import NO_SIGNALS, NOTE_DAYS, stacked
from flowwarden.history.files import Selection, is_among
from flowwarden.history.history import History
from flowwarden.history.tables import Table
from flowwarden.memory import release_freed_memory
from flowwarden.model.addresses import format_addresses, parse_addresses
from flowwarden.model.contact import DAY_US
from flowwarden.model.finding import Finding, time_us_of
from flowwarden.model.locality import LocalNetworks
from flowwarden.run.analysis import Analysis
from flowwarden.run.stored_contacts import StoredContacts
from flowwarden.state.findings import Judged
from flowwarden.triage.ranking import campaign_sources, name_campaigns, rank, shared_campaigns

# Signals further apart than this can neither be one finding nor raise each other.
_LINKED_DAYS = 3
_DAYS_READ_AT_ONCE, _BATCH_SUBJECTS = 32, 1000
# The host whose contacts a signal was made from. A target's signals are apart from those that it gives as a source.
_SUBJECT = ["subject", "is_of_target"]


class Outcome(NamedTuple):
    """All the recent findings of some hosts, ranked."""

    # Each makes those of some of the hosts. With their evidence, all at once could fill the memory.
    batches: list[Callable[[], list[Finding]]]
    # Stored findings within this that are not among them have been cleared. None after a look at some sources only.
    judged: Judged | None

    def all_findings(self) -> list[Finding]:
        findings = [finding for batch in self.batches for finding in batch()]
        name_campaigns(findings, shared_campaigns(campaign_sources(findings)))
        return findings


class Reviewer:
    def __init__(self, analysis: Analysis, history: History, glanced_sources: Iterable[str] = ()) -> None:
        self._analysis, self._history = analysis, history
        self.judge: Judge = analysis.judge
        # Those with findings from a glance, which left no signals that the next review could compare with.
        self.glanced_sources = set(glanced_sources)
        # As of the last review.
        self._sites: dict[int, Site] = {}
        self._surveys: Tables = {}
        self._local: LocalNetworks | None = analysis.stated

    @property
    def local(self) -> LocalNetworks:
        if self._local is None:
            store = StoredContacts(self._history)
            self._local = self._analysis.local_networks(self._analysis.sites(store, store.days()[-1:]))
        return self._local

    def review(
        self,
        changed_days: Collection[int],
        also_within_us: tuple[int, int] | None = None,
        store: ContactStore | None = None,
    ) -> Outcome:
        """Stores the days' new signals, and gives the findings of the hosts whose signals changed, or touch that span.

        A `store` gives the history's contacts from elsewhere, such as a cluster.
        """
        store = store or StoredContacts(self._history)
        # What is given again of an expired day is less than the next day was judged with.
        following = {day + 1 for day in changed_days if not self._history.has_expired(day)}
        if not (days := {*changed_days, *following.intersection(store.days())}):
            return Outcome([], None)
        # The last review's surveys can be large, and are of no more use.
        self._sites, self._surveys = {}, {}
        sites = self._analysis.sites(store, _with_days_before(days, store.days()))
        near = _with_days_before(days, self._history.days(Table.SIGNALS))
        now, surveys = self._judged(store, days, sites)
        changes = {}
        for day in near:
            stored = stacked(self._history.read(Table.SIGNALS, day))
            now[day] = self._renewed(stored, now.get(day, NO_SIGNALS), day) if day in days else stored
            changes[day] = _differences(stored, now[day]) if day in days else NO_SIGNALS
        subjects = stacked([*changes.values(), *self._other_subjects(now.values(), also_within_us)]).unique()
        outcome = Outcome([], None)
        if len(subjects):
            sources = format_addresses(subjects.filter(~pl.col("is_of_target"))["subject"])
            whole = list(filter(self._history.is_whole, near))
            outcome = Outcome(self._batches(subjects, now), Judged(whole, self._kinds(now.values()), set(sources)))
        self._history.replace_days(Table.SIGNALS, {day: now[day] for day in days if len(changes[day])})
        self._sites, self._surveys, self._local = sites, surveys, self._analysis.local_networks(sites)
        self.glanced_sources = set()
        return outcome

    def _judged(self, store: ContactStore, days: set[int], sites: Sites) -> tuple[dict[int, pl.DataFrame], Tables]:
        """The signals by day, and the surveys."""
        judgement = self.judge.signals(store.shares(sites), days, sites)
        release_freed_memory()
        by_day: defaultdict[int, list[pl.DataFrame]] = defaultdict(list)
        for tables in judgement.gathered():
            for (_, day), signals in tables.items():
                by_day[day].append(signals)
        return {day: stacked(frames) for day, frames in by_day.items()}, judgement.surveys

    def _other_subjects(self, signals: Iterable[pl.DataFrame], span_us: tuple[int, int] | None) -> list[pl.DataFrame]:
        wanted = pl.col("is_of_target")
        if span_us:
            wanted |= (pl.col("end_us") >= span_us[0]) & (pl.col("first_us") <= span_us[1])
        subjects = [frame.filter(wanted).select(_SUBJECT) for frame in signals if len(frame)]
        if self.glanced_sources:
            glanced = parse_addresses(pl.Series("subject", list(self.glanced_sources)))
            subjects.append(glanced.to_frame().with_columns(is_of_target=False))
        return subjects

    def can_glance(self, changed_days: Collection[int]) -> bool:
        """Only a review of a day shows which addresses are ours on it."""
        known = self._history.days(Table.CONTACTS)
        return _with_days_before(set(changed_days).intersection(known), known) <= self._sites.keys()

    def glance(self, changed_days: Collection[int], sources: pl.Series) -> Outcome:
        """At these sources alone, which is quick. No signal is stored, and what needs others waits for the review."""
        store = StoredContacts(self._history, sources)
        days = set(changed_days) & set(store.days())
        sites = {day: self._sites[day] for day in _with_days_before(days, store.days())}
        judgement = self.judge.signals(store.shares(sites), days, sites, self._surveys)
        judged = stacked([signals for tables in judgement.gathered() for signals in tables.values()])
        if judged.is_empty():
            return Outcome([], None)
        subjects = judged.select(_SUBJECT).unique()
        self.glanced_sources.update(format_addresses(subjects["subject"]))
        return Outcome(self._batches(subjects, dict.fromkeys(days, NO_SIGNALS) | _by_day(judged)), None)

    def _stored(self, days: Iterable[int], subjects: pl.DataFrame) -> dict[int, pl.DataFrame]:
        selection = Selection(condition=is_among("subject", subjects["subject"]))
        return _by_day(stacked(self._history.read_days(Table.SIGNALS, list(days), selection)))

    def _renewed(self, stored: pl.DataFrame, judged: pl.DataFrame, day: int) -> pl.DataFrame:
        """The signals of a rule that this run lacks, as for want of its model, stay as they are."""
        if stored.is_empty():
            return judged
        if not (self._history.is_whole(day) and self._history.is_whole(day - 1)):
            return _fuller(stored, judged)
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

    def _batches(self, subjects: pl.DataFrame, known: dict[int, pl.DataFrame]) -> list[Callable[[], list[Finding]]]:
        addresses = subjects.select("subject").unique().iter_slices(_BATCH_SUBJECTS)
        return [partial(self._findings, subjects.join(some, on="subject", how="semi"), known) for some in addresses]

    def _findings(self, subjects: pl.DataFrame, known: dict[int, pl.DataFrame]) -> list[Finding]:
        """`known` has some days' signals, which stand for the stored ones."""
        first, last = min(known), max(known)
        stored_days = self._history.days(Table.SIGNALS)
        between = self._stored([day for day in stored_days if first < day < last and day not in known], subjects)
        signals = [
            *(frame.join(subjects, on=_SUBJECT, how="semi") for frame in (known | between).values() if len(frame)),
            *self._linked(subjects, first, [day for day in reversed(stored_days) if day < first]),
            *self._linked(subjects, last, [day for day in stored_days if day > last]),
        ]
        if (every := stacked(signals)).is_empty():
            return []
        every = stacked([every, *self._other_notes(every, known.keys())])
        findings = self.judge.findings(
            {name: rows for (name,), rows in every.partition_by("rule", as_dict=True).items()}
        )
        # The others cannot have changed. Those of our own hosts can, since they raise each other.
        near_us = (first - 1) * DAY_US, (last + 2) * DAY_US
        return rank(one for one in findings if one.is_from_inside or is_within(one, near_us))

    def _other_notes(self, signals: pl.DataFrame, known_days: Collection[int]) -> list[pl.DataFrame]:
        """Those that may bear on the signals, from the days that are not known."""
        noting = [name for name, rule in self.judge.every_rule.items() if rule.makes_notes]
        if (weighed := signals.filter(pl.col("rule").is_in(noting), ~pl.col("is_note"))).is_empty():
            return []
        first, last = weighed.select(first=pl.min("day") - NOTE_DAYS, last=pl.max("day")).row(0)
        days = [day for day in self._history.days(Table.SIGNALS) if first <= day < last and day not in known_days]
        return self._history.read_days(
            Table.SIGNALS, days, Selection(condition=pl.col("is_note") & is_among("subject", weighed["subject"]))
        )

    def _linked(self, subjects: pl.DataFrame, begin: int, days: list[int]) -> Iterator[pl.DataFrame]:
        """Each subject's signals on these days, as far as they follow on one another. The nearest day is first."""
        distance, reached = (pl.col("day") - begin).abs(), pl.col("reached")
        going_on, count = subjects.with_columns(reached=pl.lit(0, pl.Int32)), _LINKED_DAYS
        while days and len(going_on := going_on.filter(abs(days[0] - begin) - reached <= _LINKED_DAYS)):
            # Most subjects end within the first few days, and the others' many days are best read at once.
            some, days, count = days[:count], days[count:], _DAYS_READ_AT_ONCE
            selection = Selection(condition=is_among("subject", going_on["subject"]) & ~pl.col("is_note"))
            for signals in self._history.read_days(Table.SIGNALS, some, selection):
                signals = signals.join(going_on, on=_SUBJECT, how="semi")
                steps = pl.concat([going_on, signals.select(*_SUBJECT, reached=distance)]).sort(reached)
                breaks = (reached.diff().fill_null(0) > _LINKED_DAYS).cum_sum().over(_SUBJECT)
                going_on = steps.filter(breaks == 0).group_by(_SUBJECT).agg(reached.max())
                yield signals.join(going_on, on=_SUBJECT).filter(distance <= reached).drop("reached")


def is_within(finding: Finding, span_us: tuple[int, int] | None) -> bool:
    """Whether it goes on at some time in the span, or has no time."""
    first_us, last_us = time_us_of(finding.first_seen), time_us_of(finding.last_seen)
    if first_us is None or last_us is None:
        return True
    return span_us is not None and last_us >= span_us[0] and first_us <= span_us[1]


def _by_day(signals: pl.DataFrame) -> dict[int, pl.DataFrame]:
    return {day: rows for (day,), rows in signals.partition_by("day", as_dict=True).items()} if len(signals) else {}


def _fuller(stored: pl.DataFrame, judged: pl.DataFrame) -> pl.DataFrame:
    """For a day that was judged on less than it once had. A signal goes only if another tells all that it does."""
    if judged.is_empty():
        return stored
    new = _not_covered(judged, stored)
    return stacked([_not_covered(stored, new), new])


def _not_covered(signals: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    c, behaviour, extent = (
        pl.col,
        ["rule", "key", "key_scopes", "is_lead_in", "is_note"],
        ["first_us", "last_us", "flows"],
    )
    pairs = signals.select(*behaviour, *extent).with_row_index().join(others.select(*behaviour, *extent), on=behaviour)
    covered = pairs.filter(
        c("first_us_right") <= c("first_us"), c("last_us_right") >= c("last_us"), c("flows_right") >= c("flows")
    )
    return signals.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(covered["index"].implode()))


def _with_days_before(days: set[int], known: Collection[int]) -> set[int]:
    return days | {day - 1 for day in days}.intersection(known)


def _differences(before: pl.DataFrame, now: pl.DataFrame) -> pl.DataFrame:
    """The subjects whose signals are not the same. No list changes unless a count does too."""
    both = stacked(
        [frame.select(column for column in frame if not column.dtype.is_nested()) for frame in (before, now)]
    )
    return both.select(_SUBJECT).filter(~both.hash_rows().is_duplicated()) if len(both) else both
