"""Traffic that our own blocks caused."""

from collections.abc import Sequence

import polars as pl

from flowwarden.model.addresses import ADDRESS, AddressSet, network_range, parse_network
from flowwarden.model.flow import FlowBatch
from flowwarden.state.blocks import Block

OWN_BLOCK = "attempts that our own block refused"


def without_blocked(batch: FlowBatch, blocks: Sequence[Block]) -> FlowBatch:
    """A blocked client's retries would read as a scan or a flood, and block it again."""
    if not blocks:
        return batch
    start_s = pl.col("start").dt.epoch("us") / 1e6
    failed = batch.frame.select("start", "src_ip", "dst_ip", "outcome").with_row_index()
    failed = failed.filter(pl.col("outcome").is_in(["unanswered", "blocked", "midstream"]))
    every = AddressSet.of(block.network for block in blocks)
    failed = failed.filter(every.holds(pl.col("src_ip")) | every.holds(pl.col("dst_ip")))
    if failed.is_empty():
        return batch
    ranges = [(*network_range(parse_network(block.network)), block.created_s, block.expires_s) for block in blocks]
    schema = {"low": ADDRESS, "high": ADDRESS, "begin_s": pl.Float64, "end_s": pl.Float64}
    spans = pl.DataFrame(ranges, schema, orient="row")
    ends = pl.concat(failed.select("index", "start", address=end) for end in ("src_ip", "dst_ip"))
    covering = ends.select("address").filter(every.holds(pl.col("address"))).unique().join(spans, how="cross")
    covering = covering.filter(pl.col("address").is_between("low", "high"))
    refused = ends.join(covering, on="address").filter(start_s.is_between("begin_s", "end_s"))["index"]
    return batch.where(~pl.int_range(len(batch.frame), dtype=pl.UInt32, eager=True).is_in(refused.implode()))
