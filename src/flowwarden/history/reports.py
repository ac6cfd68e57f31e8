"""Interim reports on connections that are still open, by the day on which they began."""

from collections.abc import Callable

import polars as pl

from flowwarden.history.fingerprints import Fingerprints
from flowwarden.history.store import Store
from flowwarden.history.tables import Table
from flowwarden.inputs.interim import InterimReports
from flowwarden.model.contact import DAY_US

# The reports that the contacts do not show yet, and those that they do.
_NEW_PART, _SHOWN_PART = "new", "shown"


class StoredReports:
    def __init__(self, store: Store, fingerprints: Fingerprints) -> None:
        self._store, self._fingerprints = store, fingerprints

    def add(self, reports: pl.DataFrame) -> None:
        """Adding one twice does no harm."""
        for (day,), of_day in reports.drop_nulls("start").group_by(day=pl.col("start").dt.epoch("us") // DAY_US):
            self._store.append(Table.REPORTS, day, of_day, _NEW_PART)

    def renew(self, day: int, show: Callable[[pl.DataFrame], None]) -> None:
        """Keeps the latest report on each connection that has no final record. If those changed, `show` gets them."""
        reports = InterimReports()
        for frame in self._store.read(Table.REPORTS, day):
            reports.add_reports(frame)
        latest = reports.still_open()
        still_open = latest.filter(~self._fingerprints.holds(latest)) if len(latest) else latest
        if len(still_open) < len(latest) or self._store.entries(Table.REPORTS, day, _NEW_PART):
            show(still_open)
            self._store.replace(Table.REPORTS, day, [still_open], _SHOWN_PART)
            self._store.replace(Table.REPORTS, day, [], _NEW_PART)
