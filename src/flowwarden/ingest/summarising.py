"""Flows to contacts. Each flow is judged as it comes, and waits as a compact row until its day is asked for."""

from collections import defaultdict

import numpy as np
import polars as pl

from flowwarden.ingest.booking import booked
from flowwarden.ingest.contact_rows import ROW
from flowwarden.ingest.flow_counts import Flows, columns_of, columns_of_paired
from flowwarden.ingest.flow_ends import ends_of, hosts_of_pairs
from flowwarden.ingest.merging import contacts_of, merged
from flowwarden.ingest.paired import DST, SRC, Paired
from flowwarden.ingest.site_hosts import SiteHosts
from flowwarden.kernels import Array
from flowwarden.model.addresses import AddressSet
from flowwarden.model.flow import TCP, FlowBatch, Increments, conform
from flowwarden.model.hosts import BUCKETS, Hosts
from flowwarden.tables.row_buffer import RowBuffer

__all__ = ["Summariser", "merged"]

# A flow that lacks one of these is in no contact.
_NEEDED = ["start", "src_ip", "dst_ip"]


class Summariser:
    """Any thread may call any method. Days are those of UTC, numbered from 1970."""

    def __init__(self, hosts: Hosts, trusted_tunnels: AddressSet) -> None:
        self._hosts, self._trusted_tunnels = hosts, trusted_tunnels
        self._rows = RowBuffer(ROW, keys_a_group=BUCKETS)
        self._site = SiteHosts(hosts)

    def add(self, batch: FlowBatch) -> None:
        if any(batch.frame[name].has_nulls() for name in _NEEDED):
            batch = batch.where(batch.frame.select(pl.all_horizontal(pl.col(_NEEDED).is_not_null())).to_series())
        if len(flows := batch.frame):
            columns, (sources, targets) = columns_of(flows, self._trusted_tunnels), ends_of(flows, self._hosts)
            self._file(columns, sources.host, targets.host, batch.increments)
            self._site.add(flows, columns.start_us, sources, targets)

    def add_paired(self, paired: Paired) -> None:
        """The same as adding its batch. Hosts are looked up for each pair, and not for each flow."""
        hosts = hosts_of_pairs(paired, self._hosts)
        of_flows = hosts.take(paired.columns.ends)
        self._file(columns_of_paired(paired), of_flows[SRC], of_flows[DST], paired.increments)
        self._site.add_paired(paired, hosts)

    def add_logins(self, logins: pl.DataFrame) -> None:
        """Logged outcomes become contacts without flows, which merge with those of their sessions."""
        sessions = conform(logins.drop_nulls([*_NEEDED, "accepted"]))
        sessions = sessions.with_columns(protocol=pl.lit(TCP, pl.UInt8), service=pl.lit("ssh"))
        columns = columns_of(sessions, self._trusted_tunnels, sessions["accepted"])
        sources, targets = ends_of(sessions, self._hosts)
        self._file(columns, sources.host, targets.host, None)

    def _file(self, flows: Flows, sources: Array, targets: Array, increments: Increments | None) -> None:
        for rows, keys in booked(flows, sources, targets, self._hosts, increments):
            self._rows.add(rows, keys)

    def row_counts(self) -> dict[int, Array]:
        """By day, in order: the rows that wait in each bucket. There are at most as many contacts."""
        days: dict[int, Array] = defaultdict(lambda: np.zeros(BUCKETS, np.int64))
        for key, count in self._rows.counts().items():
            days[key // BUCKETS][key % BUCKETS] = count
        return dict(days)

    def contacts(self, day: int, buckets: range) -> pl.DataFrame:
        """Of the sources in these buckets: merged, and in the order that `contact_order` describes."""
        keys = range(day * BUCKETS + buckets.start, day * BUCKETS + buckets.stop)
        return contacts_of(self._hosts, self._rows.take(keys))

    def site(self, day: int) -> pl.DataFrame:
        """Distinct `scope`, `ip`, `is_marked` and resource ids, from the flows that start on this day.

        They are the ends that the input marks as local, and the private ends of flows that have ids but no marks.
        """
        return self._site.of_day(day)
