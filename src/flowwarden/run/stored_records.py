"""One-way records in the history. They are kept by period, so that a period can be paired again when more arrive."""

from collections import defaultdict, deque
from functools import partial

import polars as pl

from flowwarden.history.files import Entry, Selection
from flowwarden.history.history import History
from flowwarden.history.tables import Table
from flowwarden.ingest.pairing import MARGIN_S, PERIOD_S, Pairer
from flowwarden.model.contact import DAY_US
from flowwarden.threads import in_threads

_MAX_UNWRITTEN_RECORDS = 2**19
start_s = pl.col("start").dt.epoch("s")


def part_of(period: int) -> str:
    return f"period-{period}"


def day_of(period: int) -> int:
    return period * PERIOD_S * 10**6 // DAY_US


class StoredPeriods:
    def __init__(self, history: History, has_positions: bool) -> None:
        self._history, self._has_positions = history, has_positions
        # Those with new records, in them or in their margins.
        self.unpaired: set[int] = set()
        self._unwritten: defaultdict[int, list[pl.DataFrame]] = defaultdict(list)
        # Whether an earlier run stored records of the period.
        self._was_begun: dict[int, bool] = {}

    def add(self, records: pl.DataFrame) -> int:
        """Each must have a start. Returns how many were new."""
        by_period = records.with_columns(period=start_s // PERIOD_S).partition_by(
            "period", as_dict=True, include_key=False
        )
        new = {period: self._unseen(period, rows) for (period,), rows in by_period.items()}
        for period, rows in new.items():
            if len(rows):
                self._unwritten[period].append(rows)
                self.unpaired |= self._periods_that_see(period, rows)
        waiting = sum(len(rows) for frames in self._unwritten.values() for rows in frames)
        if waiting >= _MAX_UNWRITTEN_RECORDS and not self._has_positions:
            self.write()
        return sum(map(len, new.values()))

    def _unseen(self, period: int, records: pl.DataFrame) -> pl.DataFrame:
        if self._has_positions or not self._was_begun.setdefault(period, bool(self._entries(period))):
            return records
        return records.filter(self._history.unseen_records(day_of(period), part_of(period), records))

    def _periods_that_see(self, period: int, records: pl.DataFrame) -> set[int]:
        first_s, last_s = records.select(first=start_s.min(), last=start_s.max()).row(0)
        periods = {(first_s - MARGIN_S) // PERIOD_S, period, (last_s + MARGIN_S) // PERIOD_S}
        if self._history.has_expired(day_of(period)):
            # The next day was paired with all of this margin, and these may be only some of it.
            return {one for one in periods if day_of(one) == day_of(period)}
        return periods

    def _entries(self, period: int) -> list[Entry]:
        return self._history.entries(Table.RECORDS, day_of(period), part_of(period))

    def write(self) -> None:
        def write_period(period: int) -> None:
            records = pl.concat(self._unwritten[period], how="diagonal_relaxed")
            self._history.append(Table.RECORDS, day_of(period), records, part_of(period))
            del self._unwritten[period]

        deque(in_threads([partial(write_period, period) for period in self._unwritten]), maxlen=0)

    def fill(self, pairer: Pairer, period: int) -> None:
        """After `write`: with the period's records, and with its margins, which are not counted again."""
        is_near = start_s.is_between(period * PERIOD_S - MARGIN_S, (period + 1) * PERIOD_S + MARGIN_S, "left")

        def push(entry: Entry, is_margin: bool) -> None:
            for records in self._history.read_file(entry, Selection(condition=is_near if is_margin else None)):
                pairer.push(records, is_earlier=is_margin)

        if own := self._entries(period):
            margins = self._entries(period - 1) + self._entries(period + 1)
            tasks = [partial(push, entry, is_margin=entry in margins) for entry in own + margins]
            deque(in_threads(tasks), maxlen=0)
