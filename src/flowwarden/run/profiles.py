"""The profiles of our hosts, which the console and the report show."""

from collections import Counter
from typing import Any

import polars as pl

from flowwarden.detection.share import ContactStore, Share
from flowwarden.history.files import FILE_ROWS, Selection
from flowwarden.history.history import History
from flowwarden.history.profiles import host_profiles
from flowwarden.history.rollups import DayRollups
from flowwarden.history.store import bucket_ranges
from flowwarden.history.tables import Table
from flowwarden.model.locality import LocalNetworks

Profiles = dict[str, dict[str, Any]]
# A profile has the peers and services of the latest days, and the busy hours of more.
_EDGE_DAYS, _HOUR_DAYS = 2, 31


def profiles_of_history(history: History, local: LocalNetworks) -> Profiles:
    days = history.days(Table.HOST_HOURS)
    latest, counts = days[-_EDGE_DAYS:], Counter[int]()
    for day in latest:
        counts.update(history.row_counts(Table.EDGE_DAYS, day))
    pieces = (history.read_days(Table.EDGE_DAYS, latest, Selection(one)) for one in bucket_ranges(counts, FILE_ROWS))
    edges = (frame.lazy() for frames in pieces for frame in frames)
    return host_profiles(edges, history.rollup(Table.HOST_HOURS, days[-_HOUR_DAYS:]), local.addresses.holds)


def profiles_of_contacts(store: ContactStore, local: LocalNetworks) -> Profiles:
    if not (days := store.days()[-_HOUR_DAYS:]):
        return {}

    def rolled_up(share: Share) -> tuple[pl.DataFrame, pl.DataFrame]:
        rollups = DayRollups(share.hosts)
        edges = [rollups.add(share.contacts(day)) for day in days]
        return pl.concat(edges[-_EDGE_DAYS:]), rollups.host_hours()

    edges, hours = zip(*store.shares(days).map(rolled_up), strict=True)
    return host_profiles([frame.lazy() for frame in edges], pl.concat(hours).lazy(), local.addresses.holds)
