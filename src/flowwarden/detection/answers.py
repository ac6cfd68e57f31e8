"""What a scan found open. Where a scanner finds a service it often talks to it, and that contact is no probe."""

from typing import Literal

import polars as pl

from flowwarden.detection.view import View
from flowwarden.model.contact import MINUTE_US, failed

# It may do so only after its last probe.
_FOLLOW_UP_MINUTES = 5


def with_answers(signals: pl.DataFrame, view: View, probed: Literal["targets", "ports"]) -> pl.DataFrame:
    """Adds what the source's probed targets or ports answered while it lasted: `open_ports` or `answering_hosts`.

    `handshakes` become those of the answered contacts.
    """
    if signals.is_empty():
        return signals
    shared, varied, name = {
        "targets": ("dst_ip", "dst_port", "open_ports"),
        "ports": ("dst_port", "dst_ip", "answering_hosts"),
    }[probed]
    spans = signals.with_row_index("signal").select(
        "signal",
        "src_host",
        pl.col(probed).alias(shared),
        probed_protocol="protocol" if probed == "ports" else None,
        begin=pl.col("first_us") // MINUTE_US,
        end=pl.col("last_us") // MINUTE_US + _FOLLOW_UP_MINUTES,
    )
    answered = view.contacts.select("src_host", "dst_host", "dst_port", "protocol", "minute", "handshakes").filter(
        view.array(pl.col("connections") > failed + pl.col("unknown")) & view.is_among(signals["src_host"])
    )
    found = (
        answered.with_columns(dst_ip=view.hosts.listed["ip"].gather(answered["dst_host"]))
        .join(spans.explode(shared), on=["src_host", shared])
        .filter(
            pl.col("minute").is_between("begin", "end"),
            (pl.col("protocol") == pl.col("probed_protocol")).fill_null(True),
        )
        .group_by("signal")
        .agg(pl.col(varied).unique().sort().alias(name), pl.sum("handshakes").cast(pl.Int64))
    )
    every = spans.select("signal").join(found, on="signal", how="left", maintain_order="left")
    return signals.with_columns(every[name], every["handshakes"].fill_null(0))
