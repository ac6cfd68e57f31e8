"""Which side each host is on, and our hosts whose ordinary work looks like an attack: file sharers and mail servers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from flowwarden.context.services import SMTP, USUAL_PORTS
from flowwarden.detection.census import Census, marks, take_censuses
from flowwarden.detection.contacts import failed
from flowwarden.detection.detector import with_probes
from flowwarden.detection.incidents import SPAN_MINUTES
from flowwarden.model.locality import NOT_HOSTS, LocalNetworks
from flowwarden.model.outcome import FIRST_UNPRIVILEGED_PORT
from flowwarden.tables.keys import hash_of
from flowwarden.tables.parts import Parts

# Peers in a swarm each listen on a port of their own choosing.
_FEWEST_SWARM_PEERS = 20
_FEWEST_MAIL_SENDERS = 3
_DAY_MINUTES = SPAN_MINUTES["day"]
_source, _port = pl.col("src_ip"), pl.col("dst_port")
_was_served = pl.col("connections") > failed + pl.col("empty")
_may_be_to_a_peer = (
    pl.col("src_local") & ~pl.col("dst_local") & (_port >= FIRST_UNPRIVILEGED_PORT) & ~_port.is_in(USUAL_PORTS)
)
# The role must not hide what the host did on other days, nor be had by sending packets that nobody answers.
# Its days overlap by half, so that no edge cuts a swarm in two.
_SWARMS = [
    Census(
        f"in_swarm_{shift}",
        hash_of([_source, (pl.col("minute") + shift) // _DAY_MINUTES]),
        _may_be_to_a_peer & _was_served,
        # A scan has many ports too, but on few hosts; so each peer counts with one port only.
        _port.sort().filter(pl.col("dst_ip").sort_by(_port).is_first_distinct()).n_unique(),
        _FEWEST_SWARM_PEERS,
    )
    for shift in (0, _DAY_MINUTES // 2)
]
_ROLES = [
    *_SWARMS,
    Census(
        "serves_mail",
        pl.col("dst_ip"),
        (_port == SMTP) & _was_served,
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
        found = marks(censuses, take_censuses(by_source.then(partial(sided, local)), censuses))
        in_swarm = pl.any_horizontal(found.pop(census.mark) for census in _SWARMS)
        return cls(local, found | {"shares_files": in_swarm & _may_be_to_a_peer})

    def mark(self, contacts: pl.DataFrame) -> pl.DataFrame:
        """What detectors judge: contacts between hosts, with each end's side and the censuses' marks."""
        return with_probes(sided(self.local, contacts).with_columns(**self.marks))


def sided(local: LocalNetworks, contacts: pl.DataFrame) -> pl.DataFrame:
    is_host = contacts.select(~NOT_HOSTS.holds(pl.col("dst_ip"))).to_series()
    between_hosts = contacts if is_host.all() else contacts.filter(is_host)
    return between_hosts.with_columns(src_local=local.holds("src_ip"), dst_local=local.holds("dst_ip"))
