"""What a scan found open. Where a scanner finds a service it often talks to it, and that contact is no probe."""

from typing import Literal

import polars as pl

from flowwarden.detection.view import View
from flowwarden.model.addresses import ADDRESS
from flowwarden.model.contact import MINUTE_US

# It may do so only after its last probe.
_FOLLOW_UP_MINUTES = 5
# By what was probed: the column that a contact must share with that, the one to list, and the list's name.
_COLUMNS = {"targets": ("dst_ip", "dst_port", "open_ports"), "ports": ("dst_port", "dst_ip", "answering_hosts")}


def with_answers(signals: pl.DataFrame, view: View, probed: Literal["targets", "ports"]) -> pl.DataFrame:
    """Adds what the source's probed targets or ports answered while it lasted: `open_ports` or `answering_hosts`.

    `handshakes` become those of the answered contacts.
    """
    if signals.is_empty():
        return signals
    shared, varied, name = _COLUMNS[probed]
    theirs = view.where(
        view.is_among(signals["src_host"].to_numpy()) & (view.contacts.connections > view.contacts.failed)
    )
    answered = theirs.where(theirs.contacts.connections > theirs.contacts.failed + theirs.contacts.unknown)
    if not len(answered):
        nothing = pl.lit(None, pl.List(ADDRESS if varied == "dst_ip" else pl.UInt16))
        return signals.with_columns(nothing.alias(name), handshakes=pl.lit(0, pl.Int64))
    contacts = answered.contacts.frame("src_host", "dst_port", "protocol", "minute", "handshakes").hstack(
        [answered.addresses("dst").alias("dst_ip")]
    )
    numbered = signals.lazy().with_row_index("signal")
    spans = numbered.filter(pl.col("src_host").is_in(contacts["src_host"].implode())).select(
        "signal",
        "src_host",
        pl.col(probed).alias(shared),
        probed_protocol=pl.when(pl.col("has_one_protocol") & (probed == "ports")).then("protocol"),
        begin=pl.col("first_us") // MINUTE_US,
        end=pl.col("last_us") // MINUTE_US + _FOLLOW_UP_MINUTES,
    )
    found = (
        contacts.lazy()
        .join(spans.explode(shared), on=["src_host", shared])
        .filter(
            pl.col("minute").is_between("begin", "end"),
            (pl.col("protocol") == pl.col("probed_protocol")).fill_null(True),
        )
        .group_by("signal")
        .agg(pl.col(varied).unique().sort().alias(name), pl.sum("handshakes").cast(pl.Int64))
    )
    every = (
        numbered.select("signal")
        .join(found, on="signal", how="left", maintain_order="left")
        .collect(engine="in-memory")
    )
    return signals.with_columns(every[name], every["handshakes"].fill_null(0))
