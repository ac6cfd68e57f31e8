"""A NAT gateway's one-way records that do not name their translation.

It logs a request from the inside host, and the reply to its own public address. Most gateways keep the port.
"""

import polars as pl

from flowwarden.ingest.stitching import STITCH_GAP_S
from flowwarden.model.locality import PRIVATE


def inside_destinations(records: pl.DataFrame) -> pl.Series:
    """For each record, the inside host that it went on to; null if it was not translated, or that cannot be told."""
    c = pl.col
    unknown = records["dst_ip"].clear(len(records))
    outward = records.select("src_ip", "src_port", "dst_ip", "dst_port", "protocol", "start").with_row_index()
    outward = outward.filter(~PRIVATE.holds(c("dst_ip"))).with_columns(from_inside=PRIVATE.holds(c("src_ip")))
    if outward["from_inside"].all() or not outward["from_inside"].any():
        return unknown
    requests = outward.filter("from_inside", c("src_port") > 0).select(
        "protocol", src_ip="dst_ip", src_port="dst_port", dst_port="src_port", inside="src_ip", asked="start"
    )
    ports = ["src_ip", "src_port", "dst_port", "protocol"]
    # A conversation that is seen both ways under the public address is that address's own.
    way_back = outward.select("protocol", src_ip="dst_ip", src_port="dst_port", dst_ip="src_ip", dst_port="src_port")
    replies = outward.filter(~c("from_inside")).join(way_back, on=[*ports, "dst_ip"], how="anti").sort("start")
    matched = replies.join_asof(
        requests.sort("asked"),
        left_on="start",
        right_on="asked",
        by=ports,
        strategy="nearest",
        tolerance=f"{STITCH_GAP_S}s",
        check_sortedness=False,
    )
    places = pl.DataFrame({"index": pl.int_range(len(records), dtype=pl.UInt32, eager=True)})
    return places.join(matched, on="index", how="left", maintain_order="left")["inside"]
