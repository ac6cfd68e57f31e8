"""What a person wants to know of one of our hosts: when it was busy, what it serves, and with whom it deals."""

from collections import defaultdict
from typing import Any

import polars as pl

from flowwarden.detection.contacts import failed
from flowwarden.model.flow import with_text_addresses
from flowwarden.model.outcome import FIRST_EPHEMERAL_PORT
from flowwarden.tables.parts import Parts

MOST_HOSTS = 5000
_MOST_ENTRIES, _MOST_HOURS = 12, 24 * 31


def host_profiles(by_source: Parts) -> dict[str, dict[str, Any]]:
    """For the busiest local hosts, as plain JSON values. The parts are marked contacts."""
    found = list(by_source.map(lambda part: {name: query.collect() for name, query in _tables(part.lazy()).items()}))
    if not found:
        return {}
    flows = pl.col("flows")
    keys = {"hours": ["hour"], "services": ["protocol", "port"], "peers": ["peer"]}
    merged = {name: pl.concat(tables[name] for tables in found).group_by("host", *keys[name]).sum() for name in keys}
    # A reply that was taken for a request shows as a high port with one client.
    merged["services"] = merged["services"].filter((pl.col("port") < FIRST_EPHEMERAL_PORT) | (pl.col("clients") > 1))
    busiest = merged["hours"].group_by("host").agg(flows.sum()).top_k(MOST_HOSTS, by=["flows", "host"])
    profiles: defaultdict[str, dict[str, Any]] = defaultdict(lambda: {name: [] for name in keys})
    for name, table in merged.items():
        by, most = ("hour", _MOST_HOURS) if name == "hours" else ("flows", _MOST_ENTRIES)
        kept = _top(table.lazy().join(busiest.lazy(), on="host", how="semi"), [by, *keys[name]], most).collect()
        for row in with_text_addresses(kept).iter_rows(named=True):
            profiles[row.pop("host")][name].append(row)
    return profiles


def _tables(contacts: pl.LazyFrame) -> dict[str, pl.LazyFrame]:
    c, hour = pl.col, pl.col("minute") // 60
    flows, answered = c("flows").cast(pl.Int64), (c("connections") - failed).cast(pl.Int64)
    made = contacts.filter("src_local").select(
        flows, "sent_bytes", "received_bytes", host="src_ip", peer="dst_ip", hour=hour, made=flows
    )
    taken = contacts.filter("dst_local").select(
        flows,
        sent_bytes="received_bytes",
        received_bytes="sent_bytes",
        host="dst_ip",
        peer="src_ip",
        hour=hour,
        made=flows * 0,
    )
    both = pl.concat([made, taken])
    services = (
        contacts.filter("dst_local", answered > 0, c("dst_port") > 0)
        .group_by("protocol", host="dst_ip", port="dst_port")
        .agg(
            flows=answered.sum(),
            clients=pl.n_unique("src_ip"),
            outside_clients=c("src_ip").filter(~c("src_local")).n_unique(),
        )
    )
    peers = both.group_by("host", "peer").agg(c("flows", "made", "sent_bytes", "received_bytes").sum())
    return {
        "hours": both.group_by("host", "hour").agg(c("flows", "made").sum()),
        "services": services,
        "peers": _top(peers, ["flows", "peer"], 4 * _MOST_ENTRIES),
    }


def _top(table: pl.LazyFrame, by: list[str], most: int) -> pl.LazyFrame:
    return table.sort(list(dict.fromkeys(by)), descending=True).filter(pl.int_range(pl.len()).over("host") < most)
