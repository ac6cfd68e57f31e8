"""Which side each host is on, and our hosts whose ordinary work looks like an attack: file sharers and mail servers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from flowwarden.detectors.census import Census, marks, take_censuses
from flowwarden.detectors.contacts import failed
from flowwarden.detectors.detector import with_probes
from flowwarden.detectors.services import SMTP, USUAL_PORTS
from flowwarden.flows.locality import NOT_HOSTS, LocalNetworks
from flowwarden.flows.parts import Parts

# Peers in a swarm each listen on a port of their own choosing.
_FEWEST_SWARM_PEERS = 20
_FEWEST_MAIL_SENDERS = 3
_source, _port = pl.col("src_ip"), pl.col("dst_port")
_ROLES = [
    Census(
        "shares_files",
        _source,
        pl.col("src_local")
        & ~pl.col("dst_local")
        & (pl.col("connections") > 0)
        & (_port > 1023)
        & ~_port.is_in(USUAL_PORTS),
        # A scan has many ports too, but on few hosts; so each peer counts with one port only.
        _port.sort().filter(pl.col("dst_ip").sort_by(_port).is_first_distinct()).n_unique(),
        _FEWEST_SWARM_PEERS,
    ),
    Census(
        "serves_mail",
        pl.col("dst_ip"),
        (_port == SMTP) & (pl.col("connections") > failed + pl.col("empty")),
        _source.n_unique(),
        _FEWEST_MAIL_SENDERS,
        marked_key=_source,
    ),
]


@dataclass(frozen=True)
class Roles:
    local: LocalNetworks
    marks: dict[str, pl.Expr]

    @classmethod
    def find(cls, local: LocalNetworks, by_source: Parts, more: Sequence[Census]) -> "Roles":
        censuses = [*_ROLES, *more]
        return cls(local, marks(censuses, take_censuses(by_source.then(partial(sided, local)), censuses)))

    def mark(self, contacts: pl.DataFrame) -> pl.DataFrame:
        """What detectors judge: contacts between hosts, with each end's side and the censuses' marks."""
        return with_probes(sided(self.local, contacts).with_columns(**self.marks))


def sided(local: LocalNetworks, contacts: pl.DataFrame) -> pl.DataFrame:
    is_host = contacts.select(~NOT_HOSTS.holds(pl.col("dst_ip"))).to_series()
    between_hosts = contacts if is_host.all() else contacts.filter(is_host)
    return between_hosts.with_columns(src_local=local.holds("src_ip"), dst_local=local.holds("dst_ip"))
