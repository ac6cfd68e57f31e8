"""The pipeline that goes on from earlier runs: what it is given joins the history, unless it is there already."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl

from flowwarden.history.files import Entry
from flowwarden.history.history import History
from flowwarden.history.tables import Table
from flowwarden.ingest.pairing import PERIOD_S, Pairer
from flowwarden.ingest.summarising import merged
from flowwarden.inputs.conversion import as_batches
from flowwarden.inputs.reader import FlowReader, nothing_read
from flowwarden.model.contact import DAY_US
from flowwarden.model.flow import FlowBatch
from flowwarden.model.hosts import Hosts
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.response.blocked_traffic import OWN_BLOCK, without_blocked
from flowwarden.run.analysis import Analysis
from flowwarden.run.intake import Intake, with_names
from flowwarden.run.models import for_models
from flowwarden.run.pipeline import Pipeline
from flowwarden.run.stored_records import StoredPeriods, part_of
from flowwarden.state.blocks import Block

# What an `Intake` gives.
_SUMMARIES = (Table.CONTACTS, Table.SITE, Table.FLAGGED, Table.SCORES)
_start_us = pl.col("start").dt.epoch("us")
# Gives the blocks that were in force at some time between two moments, in seconds.
BlocksDuring = Callable[[float, float], Sequence[Block]]


class ContinuedPipeline(Pipeline):
    """If storing fails, nothing is lost or doubled, and `store` or `settle` can be called again."""

    def __init__(
        self, analysis: Analysis, stats: IngestStats, history: History, has_positions: bool, blocks_during: BlocksDuring
    ) -> None:
        """A caller that `has_positions` in its inputs never gives the same records twice."""
        super().__init__(analysis, stats)
        self.history, self._has_positions, self._blocks_during = history, has_positions, blocks_during
        self.periods = StoredPeriods(history, has_positions)
        # By part: what its last pairing counted. A run is credited with the difference.
        self.paired_counts: dict[str, dict[str, Any]] = {}
        # The days to judge. Settings or lists may have changed, so a day that is given again is among them.
        self.changed_days: set[int] = set()
        # The first and the last time in what was given, whether or not it was new.
        self.span_us: tuple[int, int] | None = None
        self._provisional: dict[str, Intake] = {}
        self._reports: list[pl.DataFrame] = []
        # What the last `store` left over: the classifiers' verdicts on rows that are in no contact.
        self.unaddressed = self.intake.scores, self.intake.unaddressed

    def read(self, reader: FlowReader) -> None:
        """Connections that are still open stay apart, since a later run may bring their final records."""
        self._add_in_turn(reader.unpaired())
        if not reader.has_read_any:
            raise nothing_read(reader.stats)
        for logins in reader.logins:
            self.add_logins(logins)
        self.add_reports(reports := reader.still_open())
        self.stats.flows += len(reports)
        self.settle()

    def add_flows(self, batch: FlowBatch) -> None:
        self._note_times(batch.frame)
        kept = self._unblocked(batch)
        self.stats.skip(OWN_BLOCK, len(batch.frame) - len(kept.frame))
        super().add_flows(kept.where(self._unseen(kept.frame, salt="")))

    def add_logins(self, logins: pl.DataFrame) -> None:
        self._note_times(logins)
        super().add_logins(logins.filter(self._unseen(logins, salt="login")))

    def add_records(self, records: pl.DataFrame) -> None:
        if records["start"].has_nulls():
            super().add_records(records.filter(pl.col("start").is_null()))
            records = records.drop_nulls("start")
        self._note_times(records)
        self.stats.known += len(records) - self.periods.add(records)

    def add_reports(self, reports: pl.DataFrame) -> None:
        """Interim reports. The latest stands for its connection until the final record comes."""
        if len(reports):
            self._note_times(reports)
            self._reports.append(reports)

    def set_provisional(self, part: str, batches: Iterable[FlowBatch]) -> None:
        """Flows that are not over. They take the place of those given under this name before, and no model sees them."""
        intake = self._provisional[part] = self.analysis.new_intake()
        for batch in batches:
            intake.all.add(self._unblocked(batch))

    def _unblocked(self, batch: FlowBatch) -> FlowBatch:
        first_us, last_us = batch.frame.select(first=_start_us.min(), last=_start_us.max()).row(0)
        return batch if first_us is None else without_blocked(batch, self._blocks_during(first_us / 1e6, last_us / 1e6))

    def _unseen(self, flows: pl.DataFrame, salt: str) -> pl.Series:
        is_unseen = self.history.unseen_flows(flows, self._has_positions, salt)
        self.stats.known += len(flows) - int(is_unseen.sum())
        return is_unseen

    def _note_times(self, rows: pl.DataFrame) -> None:
        self.changed_days.update(rows.select(_start_us // DAY_US).to_series().drop_nulls().unique())
        first_us, last_us = rows.select(_start_us.min(), pl.col("end").dt.epoch("us").max()).row(0)
        if first_us is not None:
            known = self.span_us or (first_us, first_us)
            self.span_us = min(known[0], first_us), max(known[1], last_us or first_us)

    def store(self) -> None:
        """After this, the history has everything that was added. It counts from the next commit."""
        self.periods.write()
        while self._reports:
            self.history.reports.add(self._reports[-1])
            self._reports.pop()
        super().settle()
        self._store({"": self.intake}, replaces=False)
        self.unaddressed = self.intake.scores, self.intake.unaddressed
        self._begin()
        self._store(self._provisional, replaces=True)
        self._provisional = {}
        self.history.compact(_merged_contacts)
        self.history.compact(pl.DataFrame.unique, Table.SITE)
        for table in (Table.RECORDS, Table.FLAGGED, Table.SCORES):
            self.history.compact(table=table)

    def settle(self) -> None:
        """`store`, and then bring the contacts up to date with the records and the reports."""
        self.store()
        for period in sorted(self.periods.unpaired):
            self._pair_again(period)
            self.periods.unpaired.remove(period)
        for day in self.changed_days.intersection(self.history.days(Table.REPORTS)):
            self.history.reports.renew(day, partial(self._store_open, f"reports of day {day}"))

    def _store_open(self, part: str, reports: pl.DataFrame) -> None:
        intake = self.analysis.new_intake()
        for batch in for_models(as_batches(reports, "flow") if len(reports) else [], self.analysis.models.classifiers):
            intake.add(batch)
        self._store({part: intake}, replaces=True)

    def _pair_again(self, period: int) -> None:
        """A period is paired whole, and its contacts take the place of those that it had."""
        intake, counted, refused = self.analysis.new_intake(), IngestStats(), list[int]()
        pairer, blocks = Pairer(intake.hosts, counted), self._blocks_during(period * PERIOD_S, (period + 1) * PERIOD_S)

        def take(batch: FlowBatch) -> None:
            intake.add(kept := without_blocked(batch, blocks))
            refused.append(len(batch.frame) - len(kept.frame))

        self.periods.fill(pairer, period)
        if self.analysis.models.need_context:
            deque(map(take, for_models(pairer.flows([period]), self.analysis.models.classifiers)), maxlen=0)
        else:
            deque(pairer.flows([period], then=take), maxlen=0)
        self._store({part_of(period): intake}, replaces=True)
        counted.skip(OWN_BLOCK, sum(refused))
        self._credit(period, counted)

    def _credit(self, period: int, counted: IngestStats) -> None:
        earlier = self.paired_counts.get(part_of(period), {})
        self.paired_counts[part_of(period)] = {name: count for name, count in counted.counts().items() if count}
        counted.subtract(earlier)
        self.stats.merge(counted)
        # A late record can join two flows that an earlier run counted.
        self.stats.flows = max(self.stats.flows, 0)

    def _store(self, intakes: Mapping[str, Intake], replaces: bool) -> None:
        """By part. All files are written before any counts."""
        files = self.history.files
        writes = [partial(files.write, *table, part) for part, intake in intakes.items() for table in intake.tables()]
        self.enter(files.write_all(writes), intakes if replaces else ())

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
