"""Argus records, as its `ra` client prints them.

Argus reports on an open connection every few seconds, so its records are stitched like those of NetFlow. A table with
labels is a data set, whose rows are its examples; there each row stays a flow.
"""

import re
import socket
from dataclasses import replace
from typing import Any

import polars as pl

from flowwarden.ingest.stitching import CONTINUATION_GAP_S
from flowwarden.inputs.cells import protocol_number
from flowwarden.inputs.format import REPAIR, SKIP, Cell, Format, after, by_symbol, field_or_null, has_all
from flowwarden.model.flow import TCP
from flowwarden.model.outcome import (
    ACK,
    FIN,
    PSH,
    RST,
    SYN,
    carries_payload,
    header_bytes,
    ip_header_bytes,
    outcome_from_flags,
    ports_without_icmp_codes,
    without_ethernet,
)
from flowwarden.tables.keys import hash_of

_FIELDS = {
    **dict.fromkeys(["StartTime", "LastTime"], Cell.TIME),
    "Dur": Cell.NUMBER,
    **dict.fromkeys(["SrcAddr", "DstAddr"], Cell.ADDRESS),
    **dict.fromkeys(["Proto", "Sport", "Dport", "Dir", "State", "Label"], Cell.SYMBOL),
    **dict.fromkeys(["TotPkts", "SrcPkts", "DstPkts", "TotBytes", "SrcBytes", "DstBytes"], Cell.COUNT),
}
_NOT_IP = ["man", "arp", "rarp", "llc", "ipx/spx", "lldp", "decr", "loop", "eapol", "isis", "well", "unkn"]
# Argus names these for what rides on UDP.
_ON_UDP = {"rtp": 17, "rtcp": 17, "udt": 17}
_LETTERS = {"F": FIN, "S": SYN, "R": RST, "P": PSH, "A": ACK}
# Without `-Z b`, the state is a word. These are the flags that each implies.
_WORDS = {
    "REQ": "S_",
    "INT": "S_",
    "ACC": "S_SA",
    "CON": "SA_SA",
    "FIN": "FSA_FSA",
    "CLO": "FSA_FSA",
    "RST": "S_R",
}
_OPEN_STATES = ("ACC", "CON")


def _port(text: str) -> int | None:
    try:
        port = int(re.sub(r"\.0$|[,.'\s](?=\d{3}$)", "", text), 16 if text.lower().startswith("0x") else 10)
    except ValueError:
        try:
            port = socket.getservbyname(text)
        except (OSError, ValueError):
            return None
    return port if 0 <= port < 2**16 else None


def _flags(state: str) -> int | None:
    sent, underscore, received = _WORDS.get(state.upper(), state.upper()).partition("_")
    one_way = [sum(_LETTERS.get(letter, 0) for letter in set(letters)) for letters in (sent, received)]
    return one_way[0] | one_way[1] << 8 if underscore else None


def _reports(frame: pl.DataFrame) -> pl.DataFrame:
    """Each row as if it were a whole flow."""
    field = field_or_null(frame, _FIELDS)
    symbols = frame.select(field(name).alias(name) for name in ("Proto", "Sport", "Dport", "State", "Dir"))
    not_ip = by_symbol(symbols["Proto"], lambda name: name.lower() in _NOT_IP, pl.Boolean())
    sent_bytes, total_packets = field("SrcBytes"), field("TotPkts")
    received_bytes = pl.coalesce(field("DstBytes"), field("TotBytes") - sent_bytes)
    sent = pl.coalesce(
        field("SrcPkts"), total_packets - field("DstPkts"), pl.when(received_bytes == 0).then(total_packets)
    )
    received = pl.coalesce(field("DstPkts"), total_packets - sent)
    flows = frame.select(
        pl.when(not_ip).then(pl.lit("Argus records that are not IP")).alias(SKIP),
        start="StartTime",
        end=pl.coalesce(field("LastTime"), after(pl.col("StartTime"), field("Dur"))),
        src_ip="SrcAddr",
        dst_ip="DstAddr",
        src_port=by_symbol(symbols["Sport"], _port, pl.UInt16()),
        dst_port=by_symbol(symbols["Dport"], _port, pl.UInt16()),
        protocol=by_symbol(symbols["Proto"], lambda name: _ON_UDP.get(name.lower(), protocol_number(name)), pl.UInt8()),
        src_packets=sent,
        dst_packets=received,
        src_bytes=sent_bytes,
        dst_bytes=received_bytes,
        total_packets=total_packets,
        flags=by_symbol(symbols["State"], _flags, pl.UInt16()),
        worded=by_symbol(symbols["State"], lambda state: "_" not in state, pl.Boolean()),
        unsure=by_symbol(symbols["Dir"], lambda arrow: "?" in arrow, pl.Boolean()),
        is_open=by_symbol(symbols["State"], lambda state: state.upper() in _OPEN_STATES, pl.Boolean()),
    )
    # Without `-n`, ra prints names from its own machine's tables.
    names = {"src_port": "Sport", "dst_port": "Dport", "protocol": "Proto"}
    is_unknown = pl.any_horizontal(pl.col(ours).is_null() & symbols[ra].is_not_null() for ours, ra in names.items())
    note = pl.when(is_unknown).then(pl.lit("ports or protocols of unknown name, left empty; ra -nn prints numbers"))
    return (
        flows.with_columns(note.alias(REPAIR), **_sizes(), outcome=_outcome())
        .with_columns(ports_without_icmp_codes)
        .drop("total_packets")
    )


def _convert_labelled(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    flows = _reports(frame).with_columns(label=frame["Label"])
    # Flags show which rows continue a connection. A word does not, but the row before it does.
    is_open = pl.col("is_open") & (pl.col("protocol") == TCP)
    if flows.select(is_open.any()).item():
        connection = hash_of(["src_ip", "src_port", "dst_ip", "dst_port", "protocol"])
        silence_s = (pl.col("start") - pl.col("end").shift()).dt.total_seconds()
        continues = (is_open.shift() & (silence_s <= CONTINUATION_GAP_S)).over(connection, order_by="start")
        flows = flows.with_columns(first=~continues.fill_null(False))
    return flows.drop("flags", "worded", "unsure", "is_open")


def _convert_records(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    sizes = {
        f"{prefix}{name}": f"{side}_{name}"
        for prefix, side in [("", "src"), ("reverse_", "dst")]
        for name in ("packets", "bytes", "payload_bytes")
    }
    has_no_syn = pl.col("flags") & SYN == 0
    return _reports(frame).select(
        SKIP, REPAIR, "start", "end", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "outcome", **sizes,
        opens=True,
        continues=pl.when(pl.col("protocol") == TCP, ~pl.col("worded")).then(has_no_syn),
    )  # fmt: skip


def _sizes() -> dict[str, pl.Expr]:
    """Argus counts whole frames. Where it gives only the total of packets, each side is taken to have half."""
    sizes = {}
    for side in ("src", "dst"):
        packets = pl.coalesce(f"{side}_packets", pl.col("total_packets") // 2)
        ip_bytes = without_ethernet(pl.col(f"{side}_bytes"), packets)
        sizes[f"{side}_bytes"] = ip_bytes
        ip_header = ip_header_bytes(pl.col("src_ip"))
        payload_bytes = (ip_bytes - header_bytes(packets, ip_header)).clip(0)
        pushed = (pl.col("flags") // (1 if side == "src" else 256)) & PSH != 0
        spoke = pl.when(~pl.col("worded")).then(pushed).otherwise(carries_payload(packets, ip_bytes, ip_header))
        silent = (pl.col("protocol") == TCP) & ~spoke
        sizes[f"{side}_payload_bytes"] = pl.when(silent).then(0).otherwise(payload_bytes)
    return sizes


def _outcome() -> pl.Expr:
    replied = pl.coalesce(pl.col("dst_bytes") > 0, pl.col("dst_packets") > 0)
    # The word RST stands for a refusal, and also for a session that ended in a reset.
    long_session = pl.col("worded") & (pl.col("total_packets") > 6) & replied
    sent: Any = pl.when(pl.col("worded") & pl.col("unsure")).then(ACK).when(long_session).then(SYN | ACK)
    sent = sent.otherwise(pl.col("flags") % 256)
    # For ICMP the source port holds the code and, in its low byte, the type.
    seen = outcome_from_flags(sent, pl.col("flags") // 256, replied, icmp_type=pl.col("src_port") % 256)
    return pl.when((pl.col("protocol") != TCP) | pl.col("flags").is_not_null()).then(seen)


def _is_argus(fields: set[str]) -> bool:
    is_telling = not fields.isdisjoint(["Dir", "State", "Sport", "Dport", "TotPkts", "TotBytes", "SrcPkts"])
    return has_all("StartTime", "Proto", "SrcAddr", "DstAddr")(fields) and is_telling


def _lacks(fields: set[str]) -> set[str]:
    needed = {"ports": {"Sport", "Dport"}, "sizes": {"SrcBytes"}}
    return {fact for fact, names in needed.items() if not names <= fields}


ARGUS = Format(
    name="argus",
    fields=_FIELDS,
    recognises=_is_argus,
    convert=_convert_records,
    one_way=True,
    local_time="StartTime",
    lacks=_lacks,
)
LABELLED = replace(
    ARGUS, recognises=lambda fields: "Label" in fields and _is_argus(fields), convert=_convert_labelled, one_way=False
)
