"""Our hosts whose ordinary work looks like an attack: file sharers and mail servers."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from flowwarden.detectors.contacts import failed
from flowwarden.detectors.services import SMTP, USUAL_PORTS
from flowwarden.flows.addresses import ADDRESS
from flowwarden.flows.locality import NOT_HOSTS, LocalNetworks

# Peers in a swarm each listen on a port of their own choosing.
_FEWEST_SWARM_PEERS = 20
_FEWEST_MAIL_SENDERS = 3


@dataclass(frozen=True)
class Roles:
    local: LocalNetworks
    file_sharers: pl.Series
    mail_servers: pl.Series

    @classmethod
    def find(cls, local: LocalNetworks, parts_by_source: Iterable[pl.DataFrame]) -> "Roles":
        port, none = pl.col("dst_port"), pl.LazyFrame(schema={"host": ADDRESS})
        sharers, senders = [none], [none.with_columns(src_ip="host")]
        for part in parts_by_source:
            outbound = part.lazy().filter(local.holds("src_ip"), ~local.holds("dst_ip"), pl.col("connections") > 0)
            # A scan has many ports too, but on few hosts; so each peer counts with one port only.
            sharers.append(
                outbound.filter(port > 1023, ~port.is_in(USUAL_PORTS))
                .group_by("dst_ip", host="src_ip")
                .agg(port.min())
                .group_by("host")
                .agg(port.n_unique())
                .filter(port >= _FEWEST_SWARM_PEERS)
                .select("host")
                .collect()
                .lazy()
            )
            delivered = part.filter(port == SMTP, pl.col("connections") > failed + pl.col("empty"))
            senders.append(delivered.select(host="dst_ip", src_ip="src_ip").unique().lazy())
        servers = pl.concat(senders).group_by("host").len().filter(pl.col("len") >= _FEWEST_MAIL_SENDERS)
        return cls(local, pl.concat(sharers).collect()["host"], servers.collect()["host"])

    def mark(self, contacts: pl.DataFrame) -> pl.DataFrame:
        """What detectors judge: contacts between hosts, with each end's side and the source's role."""
        source = pl.col("src_ip")
        return contacts.filter(~NOT_HOSTS.holds(pl.col("dst_ip"))).with_columns(
            src_local=self.local.holds("src_ip"),
            dst_local=self.local.holds("dst_ip"),
            shares_files=source.is_in(self.file_sharers.implode()),
            serves_mail=source.is_in(self.mail_servers.implode()),
        )
