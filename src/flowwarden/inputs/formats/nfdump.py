"""NetFlow and IPFIX, as nfdump prints them in CSV or JSON."""

import polars as pl

from flowwarden.inputs.format import LACKS, REPAIR, Cell, Format, after, by_symbol, field_or_null
from flowwarden.inputs.times import is_unset
from flowwarden.inputs.translation import inside_destinations
from flowwarden.model.addresses import IPV4_BASE, literal
from flowwarden.model.flow import PROBLEM
from flowwarden.model.locality import PRIVATE
from flowwarden.model.outcome import continues_connection, is_icmp, ports_without_icmp_codes

_FIELDS = {
    **dict.fromkeys(["first", "last"], Cell.TIME),
    "duration": Cell.NUMBER,
    **dict.fromkeys(["src4_addr", "dst4_addr", "src6_addr", "dst6_addr", "ip4_router"], Cell.ADDRESS),
    **dict.fromkeys(["src_port", "dst_port"], Cell.NUMBER),  # for ICMP, CSV has "type.code" here
    "proto": Cell.PROTOCOL,
    "tcp_flags": Cell.SYMBOL,
    **dict.fromkeys(["in_packets", "in_bytes", "out_packets", "out_bytes"], Cell.COUNT),
    **dict.fromkeys(["sampled", "direction", "fwd_status"], Cell.SYMBOL),
    **dict.fromkeys(["t_event", "received"], Cell.TEXT),
    # Of firewalls and NAT gateways. Only JSON has these.
    "event_id": Cell.SYMBOL,
    **dict.fromkeys(["dst4_xlt_ip", "dst6_xlt_ip"], Cell.ADDRESS),
    "dst_xlt_port": Cell.PORT,
}
_SPELLINGS = {
    "first": "ts t_first firstSeen",
    "last": "te t_last lastSeen",
    "duration": "td",
    "src4_addr": "sa srcAddr",
    "dst4_addr": "da dstAddr",
    "ip4_router": "ra routerIP",
    "src_port": "sp",
    "dst_port": "dp",
    "proto": "pr",
    "tcp_flags": "flg flags",
    "in_packets": "ipkt packets",
    "in_bytes": "ibyt bytes",
    "out_packets": "opkt",
    "out_bytes": "obyt",
    "direction": "dir",
    "fwd_status": "fwd",
    "received": "tr",
}
_FLAG_LETTERS = "FSRPAUEC"
# IPFIX's firewall events, and the forwarding statuses that mean "dropped".
_DELETED, _DENIED = "2", "3"
_DROPPED = [str(status) for status in range(128, 192)]
# Pings and time requests are as large as their replies, but are not nearly all of an exporter's records.
_NEARLY_ALL = 0.9
# Fewer sizes than these may all be multiples of the smallest by chance.
_FEWEST_SIZES_TO_SHOW_SAMPLING = 12


def _flags(text: str) -> int | None:
    if text.lower().startswith("0x") or text.isdigit():
        try:
            return int(text, 0) & 0xFF
        except ValueError:
            return None
    return sum(1 << bit for bit, letter in enumerate(_FLAG_LETTERS) if letter in text.upper())


def _convert(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    field = field_or_null(frame, _FIELDS)
    letters = frame.select(field("tcp_flags")).to_series()
    # Some exporters send no flags, which nfdump prints as none set.
    flags = pl.lit(by_symbol(letters, lambda text: _flags(text) or None, pl.UInt8()))
    has_reverse = pl.lit(_has_reverse(frame))
    records = frame.select(
        **_times(frame),
        src_ip=pl.coalesce(field("src4_addr"), field("src6_addr")),
        src_port=field("src_port").cast(pl.UInt16, strict=False),
        **_destination(frame),
        protocol=field("proto"),
        packets=field("in_packets"),
        bytes=field("in_bytes"),
        reverse_packets=pl.when(has_reverse).then(field("out_packets")),
        reverse_bytes=pl.when(has_reverse).then(field("out_bytes")),
        flags=pl.when(~has_reverse).then(flags),
        continues=continues_connection(field("proto"), flags),
        # A router may meter a packet on its way in, and again on its way out, and need not say which.
        cached=True,
        observer=(field("ip4_router").hash() ^ field("direction").eq_missing("1").cast(pl.UInt64))
        .cast(pl.String)
        .cast(pl.Categorical),
    )
    if all(frame[name].null_count() == len(frame) for name in ("dst4_xlt_ip", "dst6_xlt_ip") if name in frame.columns):
        records = _with_inferred_translations(records)
    ports = [field(name) for name in ("src_port", "dst_port")]
    is_odd = ~is_icmp & pl.any_horizontal(port != port.cast(pl.UInt16, strict=False).fill_null(0) for port in ports)
    if (odd := frame.with_columns(protocol=field("proto")).select(is_odd).to_series()).any():
        records = records.with_columns(pl.when(odd).then(pl.lit("a port that is no port number")).alias(PROBLEM))
    blocked = frame.select(field("event_id").eq_missing(_DENIED) | field("fwd_status").is_in(_DROPPED)).to_series()
    if blocked.any():
        records = records.with_columns(blocked=blocked.fill_null(False))
    if _is_sampled(frame):
        records = records.with_columns(pl.lit("every packet").alias(LACKS))
    if (records["packets"] == 0).any():
        records = _with_firewall_events(records, frame.select(field("event_id")).to_series())
    return records.with_columns(ports_without_icmp_codes)


def _times(frame: pl.DataFrame) -> dict[str, pl.Expr]:
    """nfdump prints zero for a time that the exporter left out, or gave in a form that nfdump does not know."""
    field = field_or_null(frame, _FIELDS)
    start, end = pl.col("first"), pl.coalesce(field("last"), after(pl.col("first"), field("duration")))
    if not (unset := is_unset(frame["first"])).any():
        return {"start": start, "end": end}
    others = [frame[name] for name in ("last", *NFDUMP.spare_times) if name in frame.columns]
    spare = pl.coalesce(*(times.set(is_unset(times), None) for times in others), pl.lit(None, frame["first"].dtype))
    # An exporter whose clock was never set has times that are wrong, but in order.
    is_zero = pl.lit(unset) & (start == start.dt.truncate("15m"))
    return {
        "start": pl.when(is_zero).then(spare).otherwise(start),
        "end": pl.when(is_zero).then(spare).otherwise(end),
        REPAIR: pl.when(is_zero).then(pl.lit("records with no start, dated by their end, event or arrival")),
    }


def _destination(frame: pl.DataFrame) -> dict[str, pl.Expr]:
    """After NAT. With the source as it was before, both directions then name the inside host."""
    field = field_or_null(frame, _FIELDS)
    address = pl.coalesce(field("dst4_addr"), field("dst6_addr"))
    port = field("dst_port").cast(pl.UInt16, strict=False)
    if "dst4_xlt_ip" not in frame.columns and "dst6_xlt_ip" not in frame.columns:
        return {"dst_ip": address, "dst_port": port}
    translated = pl.when(field("dst4_addr").is_not_null()).then(field("dst4_xlt_ip")).otherwise(field("dst6_xlt_ip"))
    is_set = (translated != literal(IPV4_BASE)) & (translated != literal(0))
    # Cisco's events name the inside host already, and give its public address as the translation.
    is_inside = field("event_id").is_not_null() & PRIVATE.holds(address) & ~PRIVATE.holds(translated)
    applies = is_set & ~is_inside
    return {
        "dst_ip": pl.when(applies).then(translated).otherwise(address),
        "dst_port": pl.when(applies, field("dst_xlt_port") > 0).then(field("dst_xlt_port")).otherwise(port),
    }


def _with_inferred_translations(records: pl.DataFrame) -> pl.DataFrame:
    if (inside := inside_destinations(records)).null_count() == len(inside):
        return records
    earlier = [REPAIR] if REPAIR in records.columns else []
    note = pl.when(inside.is_not_null()).then(pl.lit("records to a NAT gateway, matched to the inside host by port"))
    return records.with_columns(pl.coalesce(*earlier, note).alias(REPAIR), dst_ip=pl.coalesce(inside, "dst_ip"))


def _has_reverse(frame: pl.DataFrame) -> pl.Series:
    """Whether the "out" counters are of the way back. FortiGate's count the same packets again, as they leave."""
    field = field_or_null(frame, _FIELDS)
    counted = frame.select((field("out_packets") > 0) | (field("out_bytes") > 0)).to_series().fill_null(False)
    if not counted.any():
        return counted
    is_same = (field("out_packets") == field("in_packets")) & (field("out_bytes") == field("in_bytes"))
    rows = frame.select(counted=counted, same=is_same.fill_null(False), exporter=field("ip4_router"))
    copies = pl.col("same") & (pl.col("same").filter("counted").mean().over("exporter") >= _NEARLY_ALL)
    return rows.select(pl.col("counted") & ~copies).to_series()


def _is_sampled(frame: pl.DataFrame) -> bool:
    """nfcapd has multiplied such counts by the rate already. CSV does not say so, but the multiples show it."""
    if "sampled" in frame.columns:
        return (frame["sampled"] == "1").any()
    if "in_bytes" not in frame.columns or (rate := frame.select(pl.min("in_packets")).item() or 0) <= 1:
        return False
    is_multiple = (frame["in_packets"] % rate == 0) & (frame["in_bytes"] % rate == 0)
    return is_multiple.all() and frame["in_bytes"].n_unique() >= _FEWEST_SIZES_TO_SHOW_SAMPLING


def _with_firewall_events(records: pl.DataFrame, events: pl.Series) -> pl.DataFrame:
    """Cisco's ASA and NAT gateways log connections, from their opener. They count no packets, and only payload."""
    is_event = (pl.col("packets") == 0) & (pl.col("reverse_packets").fill_null(0) == 0)
    # Only the event that ends a connection means it when it says that nothing was sent.
    is_sized = (pl.col("bytes") > 0) | (pl.col("reverse_bytes") > 0).fill_null(False) | events.eq_missing(_DELETED)
    payload_bytes = pl.when(is_event, is_sized).then("bytes")
    return records.with_columns(
        pl.when(~is_event).then(pl.col("packets", "reverse_packets")).name.keep(),
        bytes=pl.when(is_event).then(payload_bytes).otherwise("bytes"),
        payload_bytes=payload_bytes,
        reverse_payload_bytes=pl.when(is_event).then("reverse_bytes"),
        opens=is_event,
    )


def _is_nfdump(fields: set[str]) -> bool:
    return {"first", "proto", "in_packets"} <= fields and any(
        {f"src{version}_addr", f"dst{version}_addr"} <= fields for version in "46"
    )


NFDUMP = Format(
    name="nfdump",
    fields=_FIELDS,
    recognises=_is_nfdump,
    convert=_convert,
    aliases={spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()},
    sparse_fields=[
        "src4_addr", "dst4_addr", "src6_addr", "dst6_addr", "src_port", "dst_port", "out_packets", "out_bytes",
        "tcp_flags", "direction", "fwd_status", "t_event", "event_id", "dst4_xlt_ip", "dst6_xlt_ip", "dst_xlt_port",
    ],
    local_time="first",
    spare_times=["t_event", "received"],
    footer=r"^(Summary|No (matching|matched) flows|flows\Wbytes\W.*|\d+([,;\t|]\d+){5})[,;\t|]*$",
    one_way=True,
    lacks=lambda fields: set() if "tcp_flags" in fields else {"flags"},
)  # fmt: skip
