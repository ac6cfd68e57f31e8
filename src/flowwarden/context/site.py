"""What a day's input shows about the network as a whole: its own addresses and their cloud resources."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from flowwarden.model.addresses import ADDRESS, network_of
from flowwarden.model.flow import RESOURCE_COLUMNS
from flowwarden.model.hosts import Hosts
from flowwarden.model.locality import NOT_HOSTS, PRIVATE, LocalNetworks

SITE_HOSTS = pl.Schema(
    {"scope": pl.String, "ip": ADDRESS, "is_marked": pl.Boolean} | dict.fromkeys(RESOURCE_COLUMNS, pl.String)
)
# A sensor on one host sees it in nearly every flow. So does a scanner's log, but its peers are of one network.
_NEARLY_EVERY_FLOW = 0.9
_MIN_PEER_NETWORKS = 5
_is_public = ~PRIVATE.holds(pl.col("ip")) & ~NOT_HOSTS.holds(pl.col("ip"))
# Gives what a function makes of each share of the day's contacts.
Visit = Callable[[Callable[[pl.DataFrame, Hosts], pl.DataFrame]], Iterable[pl.DataFrame]]


@dataclass(frozen=True)
class Site:
    local: LocalNetworks
    # `host` and `resource`, which is the cloud's ids as JSON.
    resources: pl.DataFrame

    @classmethod
    def of(cls, hosts: pl.DataFrame, stated: LocalNetworks | None, visit: Visit) -> "Site":
        """`hosts` have the columns of `SITE_HOSTS`."""
        return cls(stated or _assumed(hosts, visit), _resources(hosts))

    def resource_of(self, scope: str, address: str) -> pl.Expr:
        """For the host in these two columns, or null."""
        if self.resources.is_empty():
            return pl.lit(None, pl.Categorical)
        return _host(scope, address).replace_strict(
            self.resources["host"], self.resources["resource"].cast(pl.Categorical), default=None
        )


def _host(scope: str, address: str) -> pl.Expr:
    return pl.concat_str(address, pl.col(scope).cast(pl.String), separator=" ", ignore_nulls=True)


def _assumed(hosts: pl.DataFrame, visit: Visit) -> LocalNetworks:
    if hosts["is_marked"].any():
        return LocalNetworks.assumed(hosts.filter("is_marked", _is_public)["ip"].to_list(), "logged as local")
    return LocalNetworks.assumed(_hub(visit), "in nearly every flow")


def _resources(hosts: pl.DataFrame) -> pl.DataFrame:
    """Where two interfaces log a host, an id is kept only if they agree."""
    known = hosts.lazy().filter(pl.any_horizontal(pl.col(RESOURCE_COLUMNS).is_not_null()))
    ids = pl.col(RESOURCE_COLUMNS).drop_nulls()
    return (
        known.filter(pl.col("is_marked") == pl.col("is_marked").max().over("scope", "ip"))
        .group_by("scope", "ip")
        .agg(pl.when(ids.n_unique() == 1).then(ids.first()).name.keep())
        .filter(pl.any_horizontal(pl.col(RESOURCE_COLUMNS).is_not_null()))
        .select(host=_host("scope", "ip"), resource=pl.struct(RESOURCE_COLUMNS).struct.json_encode())
        .collect(engine="in-memory")
    )


def _hub(visit: Visit) -> Sequence[int]:
    """The one public address that is in nearly every flow, if there is one."""
    candidates = pl.concat([pl.DataFrame(schema={"ip": ADDRESS}), *visit(_leading_addresses)]).filter(_is_public)["ip"]
    if candidates.is_empty():
        return []
    flows, network = pl.col("flows"), pl.col("network")
    counts = pl.concat(visit(partial(_flows_by_network, candidates)))
    hubs = (
        counts.drop_nulls("ip")
        .group_by("ip")
        .agg(flows.sum(), public=flows.filter(network.is_not_null()).sum(), networks=network.drop_nulls().n_unique())
        .filter(flows >= _NEARLY_EVERY_FLOW * pl.lit(counts.filter(pl.col("ip").is_null())["flows"]).sum())
        .filter(2 * pl.col("public") > flows, pl.col("networks") >= _MIN_PEER_NETWORKS)
    )
    return hubs.sort("flows", "networks", "ip")["ip"].tail(1).to_list()


def _leading_addresses(contacts: pl.DataFrame, hosts: Hosts) -> pl.DataFrame:
    """What is in nearly every flow of all is so in some share."""
    flows = contacts["flows"].to_numpy()
    addresses = hosts.listed.select("ip")
    made, taken = (np.bincount(contacts[end].to_numpy(), flows, len(addresses)) for end in ("src_host", "dst_host"))
    return addresses[np.flatnonzero(made + taken >= max(_NEARLY_EVERY_FLOW * flows.sum(), 1))]


def _flows_by_network(candidates: pl.Series, contacts: pl.DataFrame, hosts: Hosts) -> pl.DataFrame:
    """Of each candidate's peers. The row without an address has the flows of all."""
    named = hosts.named(contacts.select("src_host", "dst_host", pl.col("flows").cast(pl.Int64)))
    tables = [
        named.filter(pl.col(end).is_in(candidates.implode()))
        .group_by(ip=end, network=pl.when(~PRIVATE.holds(pl.col(peer))).then(network_of(pl.col(peer))))
        .agg(pl.sum("flows"))
        for end, peer in [("src_ip", "dst_ip"), ("dst_ip", "src_ip")]
    ]
    return pl.concat([*tables, named.select(pl.sum("flows"))], how="diagonal")
