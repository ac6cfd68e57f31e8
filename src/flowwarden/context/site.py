"""What the input shows about the network as a whole: its own addresses and their cloud resources."""

from collections.abc import Sequence

import polars as pl

from flowwarden.model.addresses import ADDRESS, format_addresses, network_of
from flowwarden.model.flow import RESOURCE_COLUMNS, optional
from flowwarden.model.locality import NOT_HOSTS, PRIVATE, LocalNetworks
from flowwarden.tables.parts import Parts

# A sensor on one host sees it in nearly every flow. So does a scanner's log, but its peers are of one network.
_NEARLY_EVERY_FLOW = 0.9
_FEWEST_PEER_NETWORKS = 5
_SAMPLE_FLOWS = 256


class SiteSurvey:
    """Mergeable, like the window summaries."""

    def __init__(self) -> None:
        # Addresses that the input marks as its own side, or that lead a batch; and their resources.
        self.hosts = pl.DataFrame(
            schema={"address": ADDRESS, "marked": pl.Boolean, **dict.fromkeys(RESOURCE_COLUMNS, pl.String)}
        )

    @staticmethod
    def hosts_in(flows: pl.DataFrame) -> pl.DataFrame:
        resources = [optional(flows, name) for name in RESOURCE_COLUMNS]
        marked = [
            flows.lazy().filter(f"{side}_local").select(pl.col(f"{side}_ip").alias("address"), *resources).unique()
            for side in ("src", "dst")
            if f"{side}_local" in flows.columns
        ]
        found = [frame.with_columns(marked=True) for frame in marked]
        if set(RESOURCE_COLUMNS) & set(flows.columns):
            # Where an interface logs one private pair only, either could be it, and the ids help for both.
            unsure = flows.lazy().filter(optional(flows, "src_local").is_null(), optional(flows, "dst_local").is_null())
            ends = [unsure.select(pl.col(end).alias("address"), *resources) for end in ("src_ip", "dst_ip")]
            found += [end.filter(PRIVATE.holds(pl.col("address"))).unique().with_columns(marked=False) for end in ends]
        found = [frame.with_columns(pl.col(RESOURCE_COLUMNS).cast(pl.String)) for frame in found]
        sample = flows.select("src_ip", "dst_ip").gather_every(len(flows) // _SAMPLE_FLOWS + 1)
        leading = pl.concat(sample).drop_nulls().alias("address").value_counts()
        found.append(leading.lazy().filter(pl.col("count") * 2 > len(sample)).select("address", marked=False))
        return pl.concat(found, how="diagonal").collect()

    def merge(self, hosts: pl.DataFrame) -> None:
        self.hosts = pl.concat([self.hosts, hosts], how="diagonal").unique()

    def keep_among(self, addresses: pl.Series) -> None:
        self.hosts = self.hosts.filter(pl.col("address").is_in(addresses.implode()))

    def local_networks(self, stated: Sequence[str], by_source: Parts) -> LocalNetworks:
        if stated:
            return LocalNetworks.stated(stated)
        address = pl.col("address")
        public = self.hosts.filter(~PRIVATE.holds(address), ~NOT_HOSTS.holds(address))
        if self.hosts["marked"].any():
            return LocalNetworks.assumed(public.filter("marked")["address"].unique().to_list(), "logged as local")
        hub = _hub(public["address"].unique(), by_source) if len(public) else None
        return LocalNetworks.assumed([hub] if hub else [], "in nearly every flow")

    def resources(self) -> dict[str, dict[str, str]]:
        """The cloud ids of each address. Where two interfaces log an address, an id is kept only if they agree."""
        known = self.hosts.filter(pl.any_horizontal(pl.col(RESOURCE_COLUMNS).is_not_null()))
        if known.is_empty():
            return {}
        known = known.filter(pl.col("marked") == pl.col("marked").max().over("address"))
        ids = pl.col(RESOURCE_COLUMNS).drop_nulls()
        agreed = known.group_by("address").agg(pl.when(ids.n_unique() == 1).then(ids.first()).name.keep())
        named = agreed.with_columns(format_addresses(agreed["address"]))
        return {row.pop("address"): {k: v for k, v in row.items() if v} for row in named.iter_rows(named=True)}


def _hub(candidates: pl.Series, by_source: Parts) -> int | None:
    def flows_by_network(part: pl.DataFrame) -> tuple[int, pl.DataFrame]:
        tables = [
            part.lazy()
            .filter(pl.col(side).is_in(candidates.implode()))
            .group_by(address=side, network=pl.when(~PRIVATE.holds(pl.col(peer))).then(network_of(pl.col(peer))))
            .agg(pl.sum("flows"))
            for side, peer in [("src_ip", "dst_ip"), ("dst_ip", "src_ip")]
        ]
        return int(part["flows"].sum()), pl.concat(tables).collect()

    if not (results := list(by_source.map(flows_by_network))):
        return None
    total, seen = sum(count for count, _ in results), [table for _, table in results]
    flows, network = pl.col("flows"), pl.col("network")
    hubs = (
        pl.concat(seen)
        .group_by("address")
        .agg(
            flows.sum(),
            public=flows.filter(network.is_not_null()).sum(),
            networks=network.drop_nulls().n_unique(),
        )
        .filter(flows >= _NEARLY_EVERY_FLOW * total, pl.col("public") * 2 > flows)
        .filter(pl.col("networks") >= _FEWEST_PEER_NETWORKS)
    )
    return hubs.sort("flows", "networks", "address")["address"][-1] if len(hubs) else None
