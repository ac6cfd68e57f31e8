"""CICFlowMeter tables, in the spellings of every release."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from flowwarden.inputs.format import Cell, Format, after, field_or_null, plain_name
from flowwarden.model.flow import TCP, TIME, UDP
from flowwarden.model.outcome import (
    connectionless_outcome,
    ip_header_bytes,
    looks_like_reply,
    outcome,
    without_ethernet,
)
from flowwarden.model.statistics import CORRECTED, ORIGINAL, PYPI, STATISTIC_UNITS, VERSION_4

_FIELDS = {
    **dict.fromkeys(["src_ip", "dst_ip"], Cell.ADDRESS),
    **dict.fromkeys(["src_port", "dst_port"], Cell.PORT),
    "protocol": Cell.PROTOCOL,
    "timestamp": Cell.TIME,
    "label": Cell.SYMBOL,
    "attempted_category": Cell.NUMBER,
    **dict.fromkeys(STATISTIC_UNITS, Cell.NUMBER),
}
# Each word's spellings, reduced to one.
_WORDS = {
    "packets?|pkts?": "pkt", "bytes|byts": "byt", "length": "len", "total": "tot", "backward": "bwd",
    "forward": "fwd", "count|cnt": "n", "average": "avg", "segment": "seg", "variance": "var",
    "source": "src", "destination": "dst", "blk": "bulk", "per": "", "cwe": "cwr",
}  # fmt: skip
_WORD = re.compile("|".join(f"({spellings})" for spellings in _WORDS))
_SHORT_WORDS = list(_WORDS.values())
_ONE_WAY_ALIASES = {
    "total length of {} packets": "total_{}_length",
    "totlen {} pkts": "total_{}_length",
    "{} packets length total": "total_{}_length",
    "avg {} segment size": "{}_segment_size_avg",
    "init {} win bytes": "{}_init_win_bytes",
    "init win bytes {}": "{}_init_win_bytes",
    "{} avg bulk rate": "{}_bulk_rate_avg",
    **{
        spelling.replace("UNIT", unit): f"{{}}_{unit}_per_bulk"
        for spelling in ("{} UNIT/bulk avg", "{} avg UNIT/bulk", "{} UNIT/b avg")
        for unit in ("bytes", "packets")
    },
}
_ALIASES = {
    **{key.format(way): name.format(way) for key, name in _ONE_WAY_ALIASES.items() for way in ("fwd", "bwd")},
    "min packet length": "packet_length_min",
    "max packet length": "packet_length_max",
    "pkt size avg": "average_packet_size",
    "act data pkt fwd": "fwd_act_data_packets",
    "min seg size forward": "fwd_segment_size_min",
    "class": "label",
}
_CORRECTED_ONLY = {
    "fwdrstflags",
    "bwdrstflags",
    "totaltcpflowtime",
    "totalconnectionflowtime",
    "attemptedcategory",
}
_VERSION_4_ONLY = {"totalfwdpacket", "totallengthoffwdpacket", "fwdinitwinbytes", "fwdsegmentsizeavg"}
_FEWEST_STATISTICS = 2
# Any table of flows may have these, in any unit.
_EVERYDAY_STATISTICS = {"flow_duration", "flow_bytes_per_s", "flow_packets_per_s", "average_packet_size"}
# Other meters share some of the names, and measure them otherwise.
_LEAST_KNOWN_SHARE = 0.5
# The original meter counts a short frame's padding as payload.
_PADDING_BYTES = 6
_FIRST_WORKING_HOUR = 8


def _name_key(name: str) -> str:
    return _WORD.sub(lambda match: _SHORT_WORDS[(match.lastindex or 1) - 1], plain_name(name))


def _meter(header: Sequence[str]) -> str:
    names = [plain_name(name) for name in header]
    if _CORRECTED_ONLY & set(names):
        return CORRECTED
    if _VERSION_4_ONLY & set(names):
        return VERSION_4
    # The Python package spells its columns like the 2018 data, but puts the rates first.
    if {"flowbytss", "totfwdpkts"} <= set(names) and names.index("flowbytss") < names.index("totfwdpkts"):
        return PYPI
    return ORIGINAL


def _start(field_start: pl.Expr, meter: str) -> pl.Expr:
    if meter != ORIGINAL:
        return field_start
    # Both data sets were recorded in office hours, on a 12-hour clock with no AM or PM.
    in_afternoon = field_start.dt.year().is_in([2017, 2018]) & field_start.dt.hour().is_between(
        1, _FIRST_WORKING_HOUR - 1
    )
    return after(field_start, in_afternoon.cast(pl.Float64) * 12 * 3600).cast(TIME)


def _convert(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    field = field_or_null(frame, _FIELDS)

    def count(name: str) -> pl.Expr:
        return pl.when(field(name) >= 0).then(field(name)).cast(pl.Int64, strict=False)

    sizes = {}
    for side, way in [("src", "fwd"), ("dst", "bwd")]:
        packets, length = count(f"total_{way}_packets"), count(f"total_{way}_length")
        headers = count(f"{way}_header_length") + packets * ip_header_bytes(field("src_ip"))
        sizes[f"{side}_packets"] = packets
        if meter == PYPI:  # whole Ethernet frames
            sizes[f"{side}_bytes"] = without_ethernet(length, packets)
            continue
        padding = (length <= _PADDING_BYTES * packets) & (field("protocol") == TCP) & (meter == ORIGINAL)
        sizes[f"{side}_payload_bytes"] = pl.when(padding).then(0).otherwise(length)
        sizes[f"{side}_bytes"] = length + headers
    start = _start(field("timestamp"), meter)
    flows = frame.select(
        pl.col([name for name in frame.columns if name in STATISTIC_UNITS]),
        *(field(name).alias(name) for name in ("src_ip", "src_port", "dst_ip", "dst_port", "protocol")),
        start=start,
        end=after(start, field("flow_duration") / (1 if meter == PYPI else 1e6)),
        **sizes,
        **({"label": _label(frame)} if "label" in frame.columns else {}),
    )
    return flows.with_columns(outcome=_outcome(flows, meter))


def _label(frame: pl.DataFrame) -> pl.Expr:
    label = pl.col("label").cast(pl.String)
    if "attempted_category" not in frame.columns:
        return label
    unmarked = (pl.col("attempted_category") >= 0) & ~label.str.contains("(?i)attempted")
    return pl.when(unmarked).then(label + " - Attempted").otherwise(label)


def _outcome(flows: pl.DataFrame, meter: str) -> pl.Expr:
    field, replied = field_or_null(flows, _FIELDS), pl.col("dst_packets") > 0
    # The original meter writes the first packet's SYN bit under the name of PSH.
    opens = field("psh_flag_count" if meter == ORIGINAL else "syn_flag_count") > 0
    has_payload = "src_payload_bytes" in flows.columns
    spoke = pl.col("src_payload_bytes") + pl.col("dst_payload_bytes") > 0 if has_payload else pl.lit(False)
    accepted = field("bwd_init_win_bytes") > 0 if meter == ORIGINAL else field("syn_flag_count") > pl.col("src_packets")
    tcp = (
        pl.when(~pl.coalesce(opens, ~looks_like_reply()))
        .then(outcome("midstream"))
        .when(~replied)
        .then(outcome("unanswered"))
        .when(spoke | accepted | (field("bwd_init_win_bytes") > 0) | (pl.col("src_packets") > pl.col("dst_packets")))
        .then(outcome("answered"))
        .when(replied)
        .then(outcome("refused"))
    )
    other = pl.when((pl.col("protocol") == UDP) | replied).then(connectionless_outcome(replied))
    return pl.when(pl.col("protocol") == TCP).then(tcp).when(pl.col("protocol").is_not_null()).then(other)


def _is_cic(fields: set[str]) -> bool:
    statistics = fields & set(STATISTIC_UNITS)
    return len(statistics) >= _FEWEST_STATISTICS and not statistics <= _EVERYDAY_STATISTICS


CIC = Format(
    name="cic",
    fields=_FIELDS,
    recognises=_is_cic,
    least_known_share=_LEAST_KNOWN_SHARE,
    convert=_convert,
    aliases=_ALIASES,
    name_key=_name_key,
    meter=_meter,
    needs=(),
    expendable=("src_ip", "dst_ip", "src_port", "dst_port", "protocol", "timestamp"),
    day_first=True,
    lacks=lambda fields: set() if {"src_ip", "dst_ip", "timestamp"} <= fields else {"addresses"},
)


def from_meter(meter: str) -> Format:
    """For a table that has lost the columns which show its meter."""
    return replace(CIC, name=meter, meter=lambda header: meter)
