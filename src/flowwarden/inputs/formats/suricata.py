"""The flow events in Suricata's EVE log, or its one-way netflow events where it has only those."""

import re

import polars as pl

from flowwarden.inputs.format import SKIP, Cell, Format, JsonStart, by_symbol, field_or_null
from flowwarden.model.flow import TCP
from flowwarden.model.outcome import (
    completed_handshake,
    continues_connection,
    outcome,
    outcome_from_flags,
    ports_without_icmp_codes,
    without_ethernet,
)

_COUNTERS = [f"flow/{unit}_{way}" for unit in ("pkts", "bytes") for way in ("toserver", "toclient")]
_EVENT_FIELDS = {
    "timestamp": Cell.TEXT,
    "event_type": Cell.SYMBOL,
    **dict.fromkeys(["src_ip", "dest_ip"], Cell.ADDRESS),
    **dict.fromkeys(["src_port", "dest_port", "icmp_type"], Cell.PORT),
    "proto": Cell.PROTOCOL,
}
_FIELDS = {
    **_EVENT_FIELDS,
    **dict.fromkeys(["app_proto", "flow/action", "tcp/tcp_flags_ts", "tcp/tcp_flags_tc"], Cell.SYMBOL),
    **dict.fromkeys(["flow/start", "flow/end"], Cell.TIME),
    **dict.fromkeys(_COUNTERS, Cell.COUNT),
}
_NETFLOW_FIELDS = {
    **_EVENT_FIELDS,
    "tcp/tcp_flags": Cell.SYMBOL,
    **dict.fromkeys(["netflow/start", "netflow/end"], Cell.TIME),
    **dict.fromkeys(["netflow/pkts", "netflow/bytes"], Cell.COUNT),
}
_ENDPOINTS = {
    "src_ip": "src_ip",
    "dst_ip": "dest_ip",
    "src_port": "src_port",
    "dst_port": "dest_port",
    "protocol": "proto",
}
_SIGNS = ("flow_id", "stats/uptime", "netflow/pkts")
_FLOW_EVENT, _NETFLOW_EVENT = (re.compile(rb'"event_type"\s*:\s*"%s"' % kind) for kind in (b"flow", b"netflow"))
_NOT_FLOWS = "Suricata events that are not flows"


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
        sizes[f"{side}_bytes"] = without_ethernet(field(f"flow/bytes_{way}"), packets)
    flows = frame.select(
        pl.when(pl.col("event_type") == "netflow")
        .then(pl.lit("Suricata netflow events, which repeat its flow events"))
        .when(pl.col("event_type") != "flow")
        .then(pl.lit(_NOT_FLOWS))
        .alias(SKIP),
        start=field("flow/start"),
        end=pl.coalesce(field("flow/end"), field("flow/start")),
        **{ours: field(theirs) for ours, theirs in _ENDPOINTS.items()},
        **sizes,
        service=pl.when(field("app_proto") != "failed").then(field("app_proto")),
        icmp_type=field("icmp_type"),
        dropped=field("flow/action") == "drop",
    )
    replied = pl.col("dst_packets") > 0
    seen = outcome_from_flags(pl.lit(sent), pl.lit(received), replied, pl.col("icmp_type"))
    return flows.with_columns(
        ports_without_icmp_codes,
        outcome=pl.when(pl.col("dropped") & ~replied)
        .then(outcome("blocked"))
        .when((pl.col("protocol") != TCP) | pl.lit(sent).is_not_null())
        .then(seen),
        handshake=completed_handshake(pl.lit(sent), pl.lit(received)),
    ).drop("icmp_type", "dropped")


def _convert_netflow(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    field = field_or_null(frame, _NETFLOW_FIELDS)
    flags = pl.lit(by_symbol(frame.select(field("tcp/tcp_flags")).to_series(), _hexadecimal, pl.UInt8()))
    # Suricata notes no flags for a connection that it does not track.
    flags = pl.when(flags > 0).then(flags)
    records = frame.select(
        pl.when(pl.col("event_type") != "netflow").then(pl.lit(_NOT_FLOWS)).alias(SKIP),
        start=field("netflow/start"),
        end=pl.coalesce(field("netflow/end"), field("netflow/start")),
        **{ours: field(theirs) for ours, theirs in _ENDPOINTS.items()},
        packets=field("netflow/pkts"),
        bytes=without_ethernet(field("netflow/bytes"), field("netflow/pkts")),
        flags=flags,
        continues=continues_connection(field("proto"), flags),
    )
    return records.with_columns(ports_without_icmp_codes)


def _is_eve(fields: set[str]) -> bool:
    """Many programs log a timestamp and an event type."""
    is_telling = not fields.isdisjoint([*_SIGNS, *_COUNTERS]) or {"src_ip", "dest_ip", "proto"} <= fields
    return {"timestamp", "event_type"} <= fields and is_telling


def _has_only_netflow(fields: set[str]) -> bool:
    return {"event_type", "netflow/pkts"} <= fields and "flow/end" not in fields


def _is_netflow_stream(start: JsonStart) -> bool:
    is_eve = any("event_type" in record for record in start.sample)
    return is_eve and not _FLOW_EVENT.search(start.block) and bool(_NETFLOW_EVENT.search(start.block))


SURICATA = Format(
    name="suricata",
    fields=_FIELDS,
    recognises=_is_eve,
    convert=_convert,
    signs=_SIGNS,
    sparse_fields=list(_FIELDS),
)
SURICATA_NETFLOW = Format(
    name="suricata",
    fields=_NETFLOW_FIELDS,
    recognises=_has_only_netflow,
    convert=_convert_netflow,
    signs=["flow/end"],
    is_in_stream=_is_netflow_stream,
    sparse_fields=list(_NETFLOW_FIELDS),
    one_way=True,
)
