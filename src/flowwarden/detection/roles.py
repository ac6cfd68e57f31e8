"""What every rule needs to know of a contact, beyond its counts: its sides, and whether it is a probe or file sharing."""

import numpy as np
import polars as pl

from flowwarden.context.services import USUAL_PORTS
from flowwarden.detection.attempts import with_login_services
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.view import By, View
from flowwarden.kernels import Array
from flowwarden.model.addresses import AddressSet
from flowwarden.model.contact import DAY_MINUTES, failed, failed_or_empty, was_served
from flowwarden.model.hosts import Hosts
from flowwarden.model.locality import NOT_HOSTS
from flowwarden.model.outcome import FIRST_UNPRIVILEGED_PORT

# Peers in a swarm each listen on a port of their own choosing.
_MIN_SWARM_PEERS = 20
# The role must not hide what the host did on other days.
_SWARM_MARGIN_MINUTES = DAY_MINUTES // 2
# A health check connects for ever, and a scanner once or twice.
_MAX_CONNECTIONS_OF_A_PROBE = 3


def sided(contacts: pl.DataFrame, hosts: Hosts, local: AddressSet) -> pl.DataFrame:
    """The contacts between hosts, with `src_local`, `dst_local`, `is_login` and `takes_accounts`."""
    if (is_no_host := hosts.among(NOT_HOSTS).take(contacts["dst_host"].to_numpy())).any():
        contacts = contacts.filter(~is_no_host)
    is_local = hosts.among(local)
    sides = [pl.Series(f"{end}_local", is_local.take(contacts[f"{end}_host"].to_numpy())) for end in ("src", "dst")]
    return with_login_services(contacts.hstack(sides))


def with_roles(view: View) -> View:
    return view.with_columns(is_probe=pl.Series(_probes(view)), is_p2p=pl.Series(_in_swarms(view)))


def _probes(view: View) -> Array:
    """The contacts that failed, or that found a port open and left without a word."""
    connections = pl.col("connections")
    is_probe = view.array((failed_or_empty + pl.col("unknown") == connections) & (connections > 0))
    opened = Episodes.of(view, By.SERVICE, is_probe & view.array(failed == 0))
    return is_probe & ~opened.keep(opened.total("connections") > _MAX_CONNECTIONS_OF_A_PROBE).mask()


def _in_swarms(view: View) -> Array:
    """Our hosts' contacts with odd ports outside, around the time that many such ports answered them."""
    port, minute = pl.col("dst_port"), pl.col("minute").cast(pl.Int64)
    is_p2p = np.zeros(len(view), bool)
    rows = np.flatnonzero(view.array(pl.col("src_local") & ~pl.col("dst_local") & (port >= FIRST_UNPRIVILEGED_PORT)))
    if len(rows) < _MIN_SWARM_PEERS:
        return is_p2p
    needed = view.contacts.select("src_host", "dst_host", port, minute, was_served=was_served)
    odd = needed[rows].with_columns(row=rows).lazy().filter(~port.is_in(USUAL_PORTS))
    swarms = (
        odd.filter("was_served")
        # A scan has many ports too, but on few hosts; so each peer counts with one port only.
        .group_by("src_host", "dst_host")
        .agg(port.min(), begin=minute.min(), end=minute.max())
        .group_by("src_host")
        .agg(pl.min("begin") - _SWARM_MARGIN_MINUTES, pl.max("end") + _SWARM_MARGIN_MINUTES, ports=port.n_unique())
        .filter(pl.col("ports") >= _MIN_SWARM_PEERS)
    )
    is_p2p[
        odd.join(swarms, on="src_host")
        .filter(minute.is_between("begin", "end"))
        .collect(engine="in-memory")["row"]
        .to_numpy()
    ] = True
    return is_p2p
