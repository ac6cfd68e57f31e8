"""The store, with what keeps it right and small: appending twice changes nothing, and old days are summed up and go."""

from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any

import polars as pl

from flowwarden.history import retention, rollups
from flowwarden.history.compaction import Merge, compact, is_crowded
from flowwarden.history.files import FILE_ROWS
from flowwarden.history.fingerprints import Fingerprints
from flowwarden.history.migration import move_frames
from flowwarden.history.records import StoredRecords
from flowwarden.history.reports import StoredReports
from flowwarden.history.store import Store, bucket_ranges
from flowwarden.history.tables import HistorySettings, Table
from flowwarden.model.hosts import Hosts
from flowwarden.state.database import State
from flowwarden.threads import in_threads

_ROLLUP_SCHEMAS: dict[Table, dict[str, Any]] = {
    Table.EDGE_DAYS: rollups.EDGE_DAYS,
    Table.HOST_HOURS: rollups.HOST_HOURS,
}


class History(Store):
    """One for each run."""

    def __init__(self, state: State, settings: HistorySettings | None = None, is_writer: bool = True) -> None:
        super().__init__(state, settings, is_writer)
        self._fingerprints = Fingerprints(self, state.folder)
        self._records = StoredRecords(self)
        self.reports = StoredReports(self, self._fingerprints)
        if is_writer:
            move_frames(state, self)

    def unseen_flows(self, flows: pl.DataFrame, only_against_batch_runs: bool = False, salt: str = "") -> pl.Series:
        """A mask of the two-way flows that no earlier run stored. They count as stored from the next commit,
        so append their contacts before that.

        Equal flows are counted: of five, where earlier runs stored three, two are unseen. `watch` has its own input
        positions, so it compares only against batch runs. `salt` keeps other rows, such as logins, apart from flows.
        """
        return self._fingerprints.unseen(flows, only_against_batch_runs, salt)

    def unseen_records(self, day: int, part: str, records: pl.DataFrame) -> pl.Series:
        """A mask of the one-way records that equal none in this part of `RECORDS`. The caller appends them."""
        return self._records.unseen(day, part, records)

    def commit(self) -> None:
        self._fingerprints.write()
        super().commit()

    def compact(self, merge: Merge | None = None, table: Table = Table.CONTACTS) -> None:
        """Joins the pieces that appending has left. It costs little when there is nothing to join."""
        parts = [(day, part) for day in self.days(table) for part in self.parts(table, day)]
        crowded = [(day, part) for day, part in parts if is_crowded(self.entries(table, day, part))]
        deque(in_threads(partial(compact, self, table, *place, merge) for place in crowded), maxlen=0)

    def roll_up(self) -> None:
        """Makes the roll-ups anew for the days whose contacts have changed. An expired day keeps those that it has."""
        for day in sorted(self.manifest.days.stale):
            before = self.entries(Table.CONTACTS, day)
            if not self.has_expired(day):
                self._roll_up(day)
            with self.manifest.lock:
                if self.entries(Table.CONTACTS, day) == before:
                    self.manifest.mark(stale=self.manifest.days.stale - {day})

    def _roll_up(self, day: int) -> None:
        hosts = Hosts()
        summed = rollups.DayRollups(hosts)
        ranges = bucket_ranges(self.row_counts(Table.CONTACTS, day), FILE_ROWS)
        pieces = (self.read(Table.CONTACTS, day, buckets, columns=rollups.COLUMNS) for buckets in ranges)
        self.replace(Table.EDGE_DAYS, day, (summed.add(hosts.numbered(pl.concat(one))) for one in pieces if one))
        self.replace(Table.HOST_HOURS, day, [summed.host_hours()])

    def rollup(self, table: Table, days: Iterable[int] | None = None) -> pl.LazyFrame:
        """`EDGE_DAYS` or `HOST_HOURS`, as of the last `roll_up`. The days are read now, into memory."""
        frames = self.read_days(table, self.days(table) if days is None else list(days))
        return pl.concat(frames).lazy() if frames else pl.LazyFrame(schema=_ROLLUP_SCHEMAS[table])

    def first_seen(self, days: Iterable[int] | None = None) -> pl.LazyFrame:
        return rollups.first_seen(self.rollup(Table.EDGE_DAYS, days))

    def expire(self, now_s: float) -> list[retention.Expiry]:
        """Drops what is too old, or beyond the size cap. It begins with `roll_up`, so call it no more often than that."""
        self._fingerprints.write()
        self.roll_up()
        return retention.expire(self, now_s)

    def is_whole(self, day: int) -> bool:
        """Whether it still holds all that was stored of the day."""
        days = self.manifest.days
        return not (day in days.expired or day in days.damaged or day in days.forgotten)

    def has_expired(self, day: int) -> bool:
        """Whether the day's minutes are gone while its roll-ups stay. What was stored of it can no longer be told."""
        return day in self.manifest.days.expired
