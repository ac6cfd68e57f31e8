"""The history's tables, and its settings."""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar, NamedTuple

import numpy as np


class Table(StrEnum):
    """Each value is the name of a folder."""

    CONTACTS = "contacts"  # as `Hosts.named` gives them, with their source's `bucket`
    RECORDS = "records"  # one-way records, as the readers give them
    REPORTS = "reports"  # interim ones, on connections that have no final record
    FINGERPRINTS = "fingerprints"  # of two-way flows
    FLAGGED = "flagged"  # the contacts that a `model` took for a `family` of attack
    SCORES = "scores"
    SITE = "site"
    SIGNALS = "signals"
    HOST_HOURS = "host_hours"
    EDGE_DAYS = "edge_days"


# The bulky tables, which expire first. The others sum a day up.
DETAIL = frozenset({Table.CONTACTS, Table.RECORDS, Table.REPORTS, Table.FINGERPRINTS, Table.FLAGGED, Table.SCORES})
# A day is judged together with the day before.
MIN_KEPT_DAYS = 2


class Retention(NamedTuple):
    detail_days: int = 30
    rollup_days: int = 400
    max_size_gb: float = 20


@dataclass(frozen=True)
class HistorySettings:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    # Where the history's files go: a folder, or s3://bucket/prefix. With "", they go in the state folder. A key of this
    # table that is not set stays as the state last had it.
    path: str | None = None
    # The days for which contacts are kept minute by minute: at first 30. Only days with traffic count.
    detail_days: int | None = None
    # The days for which roll-ups and signals are kept: at first 400. Only days with traffic count.
    rollup_days: int | None = None
    # Beyond this size the oldest days go early, their minutes first: at first 20. The newest two days always stay.
    max_size_gb: float | None = None

    def __post_init__(self) -> None:
        if self.path and "://" in self.path and not self.path.startswith("s3://"):
            raise ValueError("path must be a folder, or begin with s3://")
        self.retention(Retention())

    def retention(self, earlier: Retention) -> Retention:
        """What is not stated stays as it was, so that a run without the configuration drops nothing."""
        stated = {name: value for name, value in vars(self).items() if name != "path" and value is not None}
        kept = earlier._replace(**stated)
        if self.rollup_days is None:
            kept = kept._replace(rollup_days=max(kept.rollup_days, kept.detail_days))
        if self.detail_days is None:
            kept = kept._replace(detail_days=min(kept.detail_days, kept.rollup_days))
        if not MIN_KEPT_DAYS <= kept.detail_days <= kept.rollup_days or not kept.max_size_gb > 0:
            raise ValueError("detail_days must be from 2 to rollup_days, and max_size_gb above 0")
        return kept


def date_of(day: int) -> str:
    """Days count from 1970, in UTC. Unlike Python's dates, NumPy's have room for any wrong time."""
    return str(np.datetime64(day, "D"))
