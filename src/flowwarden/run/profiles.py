"""The profiles of our hosts, which the console and the report show."""

from typing import Any

import polars as pl

from flowwarden.detection.share import ContactStore, Share
from flowwarden.history import rollups
from flowwarden.history.history import History
from flowwarden.history.profiles import host_profiles
from flowwarden.history.tables import Table
from flowwarden.model.locality import LocalNetworks
from flowwarden.run.intake import with_names

Profiles = dict[str, dict[str, Any]]
# A profile has the peers and services of the latest days, and the busy hours of more.
_EDGE_DAYS, _HOUR_DAYS = 2, 31


def profiles_of_history(history: History, local: LocalNetworks) -> Profiles:
    days = history.days(Table.HOST_HOURS)
    edges, hours = (
        history.rollup(Table.EDGE_DAYS, days[-_EDGE_DAYS:]),
        history.rollup(Table.HOST_HOURS, days[-_HOUR_DAYS:]),
    )
    return host_profiles(edges, hours, local.addresses.holds)


def profiles_of_contacts(store: ContactStore, local: LocalNetworks) -> Profiles:
    if not (days := store.days()[-_HOUR_DAYS:]):
        return {}

    def rolled_up(share: Share) -> tuple[list[pl.DataFrame], list[pl.DataFrame]]:
        edges, hours = [], []
        for day in days:
            hours.append(rollups.host_hours(contacts := with_names(share.hosts, share.contacts(day))))
            if day in days[-_EDGE_DAYS:]:
                edges.append(rollups.edge_days(contacts))
        return edges, hours

    of_shares = list(store.shares(days).map(rolled_up))
    edges = pl.concat(frame for frames, _ in of_shares for frame in frames)
    hours = rollups.joined_hours(frame for _, frames in of_shares for frame in frames)
    return host_profiles(edges.lazy(), hours.lazy(), local.addresses.holds)
