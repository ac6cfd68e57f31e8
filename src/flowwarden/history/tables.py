"""The history's tables, and its settings."""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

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


@dataclass(frozen=True)
class HistorySettings:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    # Where the history's files go: a folder, or s3://bucket/prefix. With "", they go in the state folder. If unset,
    # they go where they went before.
    path: str | None = None
    # The days for which contacts are kept minute by minute. Only days with traffic count.
    detail_days: int = 30
    # The days for which roll-ups and signals are kept. Only days with traffic count.
    rollup_days: int = 400
    # Beyond this size the oldest days go early, their minutes first. The newest two days always stay.
    max_size_gb: float = 20

    def __post_init__(self) -> None:
        if not MIN_KEPT_DAYS <= self.detail_days <= self.rollup_days or not self.max_size_gb > 0:
            raise ValueError("detail_days must be from 2 to rollup_days, and max_size_gb above 0")


def date_of(day: int) -> str:
    """Days count from 1970, in UTC. Unlike Python's dates, NumPy's have room for any wrong time."""
    return str(np.datetime64(day, "D"))
