"""The history's contacts, as judging sees them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from flowwarden.context.site import SITE_HOSTS
from flowwarden.detection.share import Flag, Share, share_ranges
from flowwarden.history.history import History
from flowwarden.history.tables import Table
from flowwarden.ingest.summarising import merged
from flowwarden.model.hosts import BUCKETS, Hosts
from flowwarden.run.intake import SCORES
from flowwarden.tables.parts import LocalParts

_MAX_KEPT_ROWS = 300_000
# A row is in memory as it was read, numbered and merged.
_COPIES = 3


@dataclass(frozen=True)
class NamedShare:
    # Gives the share's rows of a table and day, in any pieces.
    read: Callable[[Table, int], Iterable[pl.DataFrame]]
    hosts: Hosts = field(default_factory=Hosts)
    # If set, it keeps the contacts that it has read, by day.
    kept: dict[int, pl.DataFrame] | None = None

    def contacts(self, day: int) -> pl.DataFrame:
        kept = {} if self.kept is None else self.kept
        if day not in kept:
            kept[day] = self._merged(self.read(Table.CONTACTS, day))
        return kept[day]

    def flagged(self, day: int, flag: Flag) -> pl.DataFrame:
        return self._merged(frame.filter(**flag._asdict()) for frame in self.read(Table.FLAGGED, day))

    def _merged(self, frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
        return merged(self.hosts, [self.hosts.numbered(frame) for frame in frames])

    def scores(self, day: int) -> pl.DataFrame:
        return pl.concat([SCORES.to_frame(), *self.read(Table.SCORES, day)], how="diagonal_relaxed")


@dataclass(frozen=True)
class StoredContacts:
    """The history must not change while it is in use."""

    history: History
    # If set, only these addresses' contacts.
    sources: pl.Series | None = None
    # Judging goes over the contacts several times. While they are few, they are read once.
    _kept: dict[range, NamedShare] = field(default_factory=dict)

    def days(self) -> list[int]:
        return self.history.days(Table.CONTACTS)

    def site_hosts(self, day: int) -> pl.DataFrame:
        return pl.concat([SITE_HOSTS.to_frame(), *self.history.read(Table.SITE, day)], how="diagonal_relaxed").unique()

    def shares(self, days: Iterable[int]) -> LocalParts[Share]:
        counts = [self.history.row_counts(Table.CONTACTS, day) for day in days]
        sizes = [np.array([of_day[bucket] for bucket in range(BUCKETS)]) for of_day in counts]
        ranges = share_ranges([_COPIES * of_day for of_day in sizes])
        if sum(of_day.total() for of_day in counts) <= _MAX_KEPT_ROWS:
            return LocalParts.of([self._kept.setdefault(buckets, self._share(buckets, {})) for buckets in ranges])
        return LocalParts(lambda: (partial(self._share, buckets, None) for buckets in ranges))

    def _share(self, buckets: range, kept: dict[int, pl.DataFrame] | None) -> NamedShare:
        return NamedShare(partial(self.history.read, buckets=buckets, sources=self.sources), kept=kept)
