"""A share is the contacts of some sources, whole. Whatever store holds them, judging sees only this."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from flowwarden.kernels import Array
from flowwarden.model.hosts import BUCKETS, Hosts
from flowwarden.tables.parts import Parts
from flowwarden.threads import core_count

# The contacts of a day that a share is to hold, and the fewest that are worth a second thread.
SHARE_ROWS, _MIN_DIVIDED_ROWS = 300_000, 50_000


class Flag(NamedTuple):
    """A classifier, and the family of attack that it took flows for."""

    model: str
    family: str


class Share(Protocol):
    @property
    def hosts(self) -> Hosts: ...

    def contacts(self, day: int) -> pl.DataFrame:
        """Merged, with each source's in order of time."""

    def flagged(self, day: int, flag: Flag) -> pl.DataFrame:
        """The same, of the flagged flows alone."""

    def scores(self, day: int) -> pl.DataFrame:
        """`model`, `family` and `src_ip`, with the `score` and `features` of flagged flows. The worst are among them."""


class ContactStore(Protocol):
    """A run's own buffers, the history, or a cluster's executors."""

    def days(self) -> list[int]:
        """Those with contacts, the earliest first."""

    def site_hosts(self, day: int) -> pl.DataFrame:
        """With the columns of `SITE_HOSTS`."""

    def shares(self, days: Iterable[int]) -> Parts[Share]:
        """All sources, in shares of a size that suits these days."""


def share_ranges(row_counts: Sequence[Array]) -> list[range]:
    """The buckets in ranges of about equal work. `row_counts` has each bucket's, for each day."""
    sizes = np.max([np.zeros(BUCKETS), *row_counts], axis=0)
    count = math.ceil(sizes.sum() / SHARE_ROWS)
    if sizes.sum() > _MIN_DIVIDED_ROWS:
        count = math.ceil(count / core_count()) * core_count()
    ends = np.searchsorted(np.cumsum(sizes), np.arange(1, count) * sizes.sum() / count) + 1
    return [range(begin, end) for begin, end in pairwise(sorted({0, *ends.tolist(), BUCKETS}))]
