"""The flow events in Suricata's EVE log."""

import polars as pl

from flowwarden.flows.outcome import completed_handshake, is_icmp, outcome, outcome_from_flags
from flowwarden.flows.schema import TCP
from flowwarden.readers.format import SKIP, Cell, Format, by_symbol, field_or_null, has_all

_COUNTERS = [f"flow/{unit}_{way}" for unit in ("pkts", "bytes") for way in ("toserver", "toclient")]
_FIELDS = {
    "timestamp": Cell.TEXT,
    "event_type": Cell.SYMBOL,
    **dict.fromkeys(["src_ip", "dest_ip"], Cell.ADDRESS),
    **dict.fromkeys(["src_port", "dest_port", "icmp_type"], Cell.PORT),
    "proto": Cell.PROTOCOL,
    **dict.fromkeys(["app_proto", "flow/action", "tcp/tcp_flags_ts", "tcp/tcp_flags_tc"], Cell.SYMBOL),
    **dict.fromkeys(["flow/start", "flow/end"], Cell.TIME),
    **dict.fromkeys(_COUNTERS, Cell.COUNT),
}
_ETHERNET_HEADER_BYTES = 14


def _hexadecimal(text: str) -> int | None:
    try:
        return int(text, 16) & 0xFF
    except ValueError:
        return None


def _convert(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    field = field_or_null(frame, _FIELDS)
    sent, received = (
        by_symbol(flags, _hexadecimal, pl.UInt8())
        for flags in frame.select(ts=field("tcp/tcp_flags_ts"), tc=field("tcp/tcp_flags_tc"))
    )
    sizes = {}
    for side, way in [("src", "toserver"), ("dst", "toclient")]:
        packets = field(f"flow/pkts_{way}")
        sizes[f"{side}_packets"] = packets
        sizes[f"{side}_bytes"] = (field(f"flow/bytes_{way}") - _ETHERNET_HEADER_BYTES * packets).clip(0)
    flows = frame.select(
        pl.when(pl.col("event_type") != "flow").then(pl.lit("Suricata events that are not flows")).alias(SKIP),
        start=field("flow/start"),
        end=pl.coalesce(field("flow/end"), field("flow/start")),
        src_ip=field("src_ip"),
        dst_ip=field("dest_ip"),
        src_port=field("src_port"),
        dst_port=field("dest_port"),
        protocol=field("proto"),
        **sizes,
        service=pl.when(field("app_proto") != "failed").then(field("app_proto")),
        icmp_type=field("icmp_type"),
        dropped=field("flow/action") == "drop",
    )
    replied = pl.col("dst_packets") > 0
    seen = outcome_from_flags(pl.lit(sent), pl.lit(received), replied, pl.col("icmp_type"))
    return flows.with_columns(
        pl.when(is_icmp).then(0).otherwise(pl.col("src_port", "dst_port")).name.keep(),
        outcome=pl.when(pl.col("dropped") & ~replied)
        .then(outcome("blocked"))
        .when((pl.col("protocol") != TCP) | pl.lit(sent).is_not_null())
        .then(seen),
        handshake=completed_handshake(pl.lit(sent), pl.lit(received)),
    ).drop("icmp_type", "dropped")


SURICATA = Format(
    name="suricata",
    fields=_FIELDS,
    recognises=has_all("timestamp", "event_type"),
    convert=_convert,
    sparse_fields=list(_FIELDS),
)
