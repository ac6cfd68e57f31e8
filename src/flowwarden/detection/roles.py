"""What every rule needs to know of a contact, beyond its counts: its sides, and whether it is a probe or file sharing."""

import numpy as np
import polars as pl

from flowwarden.context.services import IS_USUAL_PORT
from flowwarden.detection.attempts import with_login_services
from flowwarden.detection.contacts import Contacts
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.view import By, View
from flowwarden.kernels import Array
from flowwarden.model.addresses import AddressSet
from flowwarden.model.contact import DAY_MINUTES
from flowwarden.model.hosts import Hosts
from flowwarden.model.locality import NOT_HOSTS
from flowwarden.model.outcome import FIRST_UNPRIVILEGED_PORT

# Peers in a swarm each listen on a port of their own choosing.
_MIN_SWARM_PEERS = 20
# The role must not hide what the host did on other days.
_SWARM_MARGIN_MINUTES = DAY_MINUTES // 2
# A health check connects for ever, and a scanner once or twice.
_MAX_CONNECTIONS_OF_A_PROBE = 3


def sided(day: int, contacts: pl.DataFrame, hosts: Hosts, local: AddressSet) -> View:
    """Of the contacts between hosts, with `src_local`, `dst_local`, `is_login` and `takes_accounts`."""
    view = View(day, Contacts.of(contacts), hosts)
    view, is_local = view.where(~hosts.among(NOT_HOSTS).take(view.contacts.dst_host)), hosts.among(local)
    return with_login_services(
        view.with_columns(
            src_local=is_local.take(view.contacts.src_host), dst_local=is_local.take(view.contacts.dst_host)
        )
    )


def with_roles(view: View) -> View:
    is_probe = _probes(view)
    return view.with_columns(is_probe=is_probe, is_p2p=_in_swarms(view))


def _probes(view: View) -> Array:
    """The contacts that failed, or that found a port open and left without a word."""
    c = view.contacts
    is_probe = (c.failed_or_empty + c.unknown == c.connections) & (c.connections > 0)
    opened = Episodes.of(view, By.SERVICE, is_probe & (c.failed == 0))
    is_probe[opened.keep(opened.total(c.connections) > _MAX_CONNECTIONS_OF_A_PROBE).rows] = False
    return is_probe


def _in_swarms(view: View) -> Array:
    """Our hosts' contacts with odd ports outside, around the time that many such ports answered them."""
    c, is_p2p = view.contacts, np.zeros(len(view), bool)
    rows = np.flatnonzero(c.is_outbound & (c.dst_port >= FIRST_UNPRIVILEGED_PORT))
    odd = c.take(rows := rows[~IS_USUAL_PORT[c.dst_port[rows]]])
    if len(np.unique(odd.dst_port)) < _MIN_SWARM_PEERS:
        return is_p2p
    port, minute = pl.col("dst_port"), pl.col("minute").cast(pl.Int64)
    contacts = odd.frame("src_host", "dst_host", "dst_port", "minute", "was_served").with_columns(row=rows).lazy()
    swarms = (
        contacts.filter("was_served")
        # A scan has many ports too, but on few hosts; so each peer counts with one port only.
        .group_by("src_host", "dst_host")
        .agg(port.min(), begin=minute.min(), end=minute.max())
        .group_by("src_host")
        .agg(pl.min("begin") - _SWARM_MARGIN_MINUTES, pl.max("end") + _SWARM_MARGIN_MINUTES, ports=port.n_unique())
        .filter(pl.col("ports") >= _MIN_SWARM_PEERS)
    )
    in_swarms = contacts.join(swarms, on="src_host").filter(minute.is_between("begin", "end"))
    is_p2p[in_swarms.collect(engine="in-memory")["row"].to_numpy()] = True
    return is_p2p
