"""The pipeline that goes on from earlier runs: what it is given joins the history, unless it is there already."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from threading import Lock

import polars as pl

from flowwarden.history.files import Entry
from flowwarden.history.history import History
from flowwarden.history.tables import Table
from flowwarden.ingest.pairing import MARGIN_S, PERIOD_S, Pairer
from flowwarden.ingest.summarising import merged
from flowwarden.model.contact import DAY_US
from flowwarden.model.flow import FlowBatch
from flowwarden.model.hosts import Hosts
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.run.analysis import Analysis
from flowwarden.run.intake import Intake, with_names
from flowwarden.run.pipeline import Pipeline
from flowwarden.threads import in_threads

_MAX_UNWRITTEN_RECORDS = 2**19
# What an `Intake` gives.
_SUMMARIES = (Table.CONTACTS, Table.SITE, Table.FLAGGED, Table.SCORES)
_start_s = pl.col("start").dt.epoch("s")


def part_of(period: int) -> str:
    return f"period-{period}"


def day_of(period: int) -> int:
    return period * PERIOD_S * 10**6 // DAY_US


class ContinuedPipeline(Pipeline):
    """If storing fails, nothing is lost or doubled, and `settle` can be called again."""

    def __init__(self, analysis: Analysis, stats: IngestStats, history: History, has_positions: bool) -> None:
        """A caller that `has_positions` in its inputs never gives the same records twice."""
        super().__init__(analysis, stats)
        self.history, self._has_positions = history, has_positions
        # The days whose contacts have changed, and the periods whose records have.
        self.changed_days: set[int] = set()
        self.unpaired_periods: set[int] = set()
        # The first and the last time in what was given, whether or not it was new.
        self.span_us: tuple[int, int] | None = None
        # Leaves out the flows that are not to be judged.
        self.screen: Callable[[FlowBatch], FlowBatch] = lambda batch: batch
        self._unwritten: defaultdict[int, list[pl.DataFrame]] = defaultdict(list)
        self._unwritten_count = 0
        # The periods of which the pairer has been given every record.
        self._begun_now: set[int] = set()
        self._provisional: dict[str, Intake] = {}
        # What the last `settle` left over: the classifiers' verdicts on rows that are in no contact.
        self.unaddressed = self.intake.scores, self.intake.unaddressed

    def add_flows(self, batch: FlowBatch) -> None:
        batch = self.screen(batch)
        super().add_flows(batch.where(self._unseen(batch.frame, salt="")))

    def add_logins(self, logins: pl.DataFrame) -> None:
        super().add_logins(logins.filter(self._unseen(logins, salt="login")))

    def _unseen(self, flows: pl.DataFrame, salt: str) -> pl.Series:
        self._note_span(flows)
        is_unseen = self.history.unseen_flows(flows, self._has_positions, salt)
        self.stats.known += len(flows) - int(is_unseen.sum())
        # Settings or lists may have changed, so a day that is given again is judged again.
        self.changed_days.update(
            flows.select(pl.col("start").dt.epoch("us") // DAY_US).to_series().drop_nulls().unique()
        )
        return is_unseen

    def _note_span(self, rows: pl.DataFrame) -> None:
        first_us, last_us = rows.select(pl.col("start").dt.epoch("us").min(), pl.col("end").dt.epoch("us").max()).row(0)
        if first_us is not None:
            known = self.span_us or (first_us, first_us)
            self.span_us = min(known[0], first_us), max(known[1], last_us or first_us)

    def set_provisional(self, part: str, batches: Iterable[FlowBatch]) -> None:
        """Flows that are not over. They take the place of those given under this name before, and no model sees them."""
        intake = self._provisional[part] = self.analysis.new_intake()
        for batch in batches:
            intake.all.add(self.screen(batch))

    def add_records(self, records: pl.DataFrame) -> None:
        super().add_records(records)
        self._note_span(records)
        for shift_s in (-MARGIN_S, MARGIN_S):
            self.unpaired_periods.update(records.select((_start_s + shift_s) // PERIOD_S).to_series().unique())
        by_period = records.with_columns(period=_start_s // PERIOD_S).partition_by(
            "period", as_dict=True, include_key=False
        )
        for (period,), rows in by_period.items():
            if period not in self._unwritten and not self.history.entries(
                Table.RECORDS, day_of(period), part_of(period)
            ):
                self._begun_now.add(period)
            if period not in self._begun_now and not self._has_positions:
                given, rows = len(rows), rows.filter(self.history.unseen_records(day_of(period), part_of(period), rows))
                self.stats.known += given - len(rows)
            self._unwritten[period].append(rows)
            self._unwritten_count += len(rows)
        if self._unwritten_count >= _MAX_UNWRITTEN_RECORDS and not self._has_positions:
            self._write_records()

    def _write_records(self) -> None:
        def write(period: int) -> None:
            self.history.append(
                Table.RECORDS,
                day_of(period),
                pl.concat(self._unwritten[period], how="diagonal_relaxed"),
                part_of(period),
            )
            del self._unwritten[period]

        list(in_threads([partial(write, period) for period in self._unwritten]))
        self._unwritten_count = 0

    def settle(self) -> None:
        """After this, the history has everything that was added. It counts from the next commit."""
        if self.unpaired_periods:
            self._pair_again()
        self._store({"": self.intake}, replaces=False)
        self.unaddressed = self.intake.scores, self.intake.unaddressed
        self._begin()
        self._store(self._provisional, replaces=True)
        self._provisional = {}
        self.history.compact(_merged_contacts)
        self.history.compact(pl.DataFrame.unique, Table.SITE)
        for table in (Table.RECORDS, Table.FLAGGED, Table.SCORES):
            self.history.compact(table=table)

    def _pair_again(self) -> None:
        """A period is paired whole, and its contacts take the place of those that it had."""
        periods, begun_now, self._begun_now = self.unpaired_periods, self._begun_now, set()
        intakes, lock = {part_of(period): self.analysis.new_intake(self.intake.hosts) for period in periods}, Lock()

        def take(batch: FlowBatch) -> None:
            with lock:
                batch = self.screen(batch)
            numbers = batch.frame.select(_start_s // PERIOD_S).to_series()
            for period in numbers.unique():
                intakes[part_of(period)].add(batch.where(numbers == period))

        try:
            try:
                self._push_earlier({period + step for period in periods for step in (-1, 0, 1)} - begun_now)
            finally:
                self._write_records()
            self._pair(periods, take)
            self._store(intakes, replaces=True)
        finally:
            self._pairer = Pairer(self.intake.hosts, self.stats)
        self.unpaired_periods = set()

    def _push_earlier(self, periods: set[int]) -> None:
        is_needed = pl.any_horizontal(
            ((_start_s + shift_s) // PERIOD_S).is_in(self.unpaired_periods) for shift_s in (-MARGIN_S, MARGIN_S)
        )

        def push(period: int) -> None:
            for records in [
                *self.history.read(Table.RECORDS, day_of(period), part=part_of(period)),
                *self._unwritten.get(period, []),
            ]:
                self._pairer.push(records.filter(is_needed), is_earlier=True)

        list(in_threads(partial(push, period) for period in periods))

    def _store(self, intakes: Mapping[str, Intake], replaces: bool) -> None:
        """By part. All files are written before any counts."""
        files, written = self.history.files, list[Entry]()
        tasks = [partial(files.write, *table, part) for part, intake in intakes.items() for table in intake.tables()]
        try:
            for entries in in_threads(tasks):
                written += entries
        except BaseException:
            files.discard(entry.name for entry in written)
            raise
        self.enter(written, intakes if replaces else ())

    def enter(self, written: Iterable[Entry], replaced_parts: Iterable[str]) -> None:
        history, replaced = self.history, set(replaced_parts)
        places: dict[tuple[Table, int, str], list[Entry]] = {
            (table, day, part): []
            for table in (_SUMMARIES if replaced else ())
            for day in history.days(table)
            for part in replaced.intersection(history.parts(table, day))
        }
        for entry in written:
            places.setdefault((entry.table, entry.day, entry.part), []).append(entry)
        for (table, day, part), entries in places.items():
            history.enter(table, day, entries, part, replaces=part in replaced)
            self.changed_days.add(day)


def _merged_contacts(contacts: pl.DataFrame) -> pl.DataFrame:
    hosts = Hosts()
    return with_names(hosts, merged(hosts, [hosts.numbered(contacts)]))
