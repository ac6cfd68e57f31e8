"""Zeek's conn log."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import polars as pl

from flowwarden.inputs.format import (
    SKIP,
    Cell,
    Format,
    JsonStart,
    after,
    by_symbol,
    column_or_nulls,
    field_or_null,
    first_known,
    has_all,
)
from flowwarden.inputs.interim import INTERIM
from flowwarden.model.addresses import is_ipv4
from flowwarden.model.flow import ICMP, ICMPV6, TCP
from flowwarden.model.ingest_stats import OTHER_ZEEK_LOGS
from flowwarden.model.outcome import (
    ACK,
    FIN,
    PSH,
    RST,
    SYN,
    completed_handshake,
    connectionless_outcome,
    ports_without_icmp_codes,
    tcp_outcome,
)

# IoT-23 sets its labels off with spaces, which leaves them inside the last cell.
_JOINED_LABELS = "tunnel_parents label detailed-label"
_FIELDS = {
    "_path": Cell.SYMBOL,
    "ts": Cell.TIME,
    "id.orig_h": Cell.ADDRESS,
    "id.orig_p": Cell.PORT,
    "id.resp_h": Cell.ADDRESS,
    "id.resp_p": Cell.PORT,
    "proto": Cell.SYMBOL,
    "ip_proto": Cell.COUNT,
    "service": Cell.SYMBOL,
    "duration": Cell.NUMBER,
    **dict.fromkeys(["orig_bytes", "resp_bytes", "orig_pkts", "resp_pkts"], Cell.COUNT),
    **dict.fromkeys(["orig_ip_bytes", "resp_ip_bytes"], Cell.COUNT),
    "conn_state": Cell.SYMBOL,
    "history": Cell.SYMBOL,
    "local_orig": Cell.BOOLEAN,
    "local_resp": Cell.BOOLEAN,
    **dict.fromkeys(["label", "detailedlabel", _JOINED_LABELS], Cell.SYMBOL),
}
# Zeek's other logs share the addresses, and quic.log has a history. None has these.
_ONLY_IN_CONN = ("conn_state", "orig_pkts", "resp_pkts", "orig_ip_bytes", "resp_ip_bytes")
# The logs of the packages that report on connections while they are open.
_INTERIM_LOGS = ("conn_long", "open_conn", "conn_interim")
_PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17, "1": 1, "6": 6, "17": 17}
_FLAGS = {"s": SYN, "h": SYN | ACK, "a": ACK, "d": PSH | ACK, "f": FIN, "r": RST, "q": SYN}
# A history gives no flag above ACK.
_FLAG_SETS = 2 * ACK << 8
# A history that each state implies, for logs that leave the history out.
_STATE_HISTORIES = {
    "S0": "S", "REJ": "Sr", "S1": "ShA", "SF": "ShAFf", "S2": "ShAF", "S3": "ShAf", "RSTO": "ShAR",
    "RSTR": "ShAr", "RSTOS0": "SR", "RSTRH": "hr", "SH": "SF", "SHR": "hf", "OTH": "A",
}  # fmt: skip


@lru_cache(maxsize=2**12)
def _flags_of(history: str) -> int:
    """The originator's flags in the low byte, and the responder's above."""
    # A packet with a bad checksum is not analysed. Offloading makes a host's own packets look so.
    if history.startswith("C") and not set(history) & set("SHADFR"):
        history = ("SA" if "h" in history else "S" if not set(history) & set("ad") else "A") + history
    # Payload with no acknowledgement from either side came in the SYN, or was sent blindly.
    if history.startswith("S") and set(history) <= set("SDTW"):
        return SYN
    flags = 0
    for letter in history:
        flags |= _FLAGS.get(letter.lower(), 0) << (8 if letter.islower() else 0)
    return flags


def _flags_of_state(state: str) -> int:
    return _flags_of(_STATE_HISTORIES.get(state.upper(), ""))


def _convert(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    field = column_or_nulls(frame, _FIELDS)
    flags = by_symbol(field("history"), _flags_of, pl.UInt16())
    if flags.has_nulls():
        unknown = flags.is_null().arg_true()
        flags = flags.scatter(unknown, by_symbol(field("conn_state").gather(unknown), _flags_of_state, pl.UInt16()))
    named_protocol = by_symbol(field("proto"), lambda name: _PROTOCOLS.get(name.lower()), pl.UInt8())
    flows = frame.select(
        start="ts",
        end=after(pl.col("ts"), pl.lit(field("duration"))),
        src_ip="id.orig_h",
        src_port=field("id.orig_p"),
        dst_ip="id.resp_h",
        dst_port=field("id.resp_p"),
        protocol=first_known(field("ip_proto").cast(pl.UInt8, strict=False), named_protocol),
        src_packets=field("orig_pkts"),
        dst_packets=field("resp_pkts"),
        src_bytes=field("orig_ip_bytes"),
        dst_bytes=field("resp_ip_bytes"),
        # Zeek deduces TCP payload from sequence numbers, and can get more than was sent.
        src_payload_bytes=_at_most(field("orig_bytes"), field("orig_ip_bytes")),
        dst_payload_bytes=_at_most(field("resp_bytes"), field("resp_ip_bytes")),
        service=field("service"),
        src_local=field("local_orig"),
        dst_local=field("local_resp"),
        flags=flags,
        **_label(frame),
        **_other_logs(frame),
    )
    return flows.with_columns(_from_flags()).drop("flags")


@cache
def _from_flags() -> list[pl.Expr]:
    sent, received = _sides(flags := pl.col("flags"))
    replied = pl.coalesce(pl.col("dst_packets") > 0, pl.col("dst_payload_bytes") > 0, False) | (received > 0)
    protocol = pl.col("protocol")
    is_v6_icmp = (protocol == ICMP) & ~is_ipv4(pl.col("src_ip"))
    # TCP's outcome is worked out once for every set of flags, without a reply and with one.
    every = _sides(pl.int_range(_FLAG_SETS, dtype=pl.UInt16))
    outcomes = pl.concat([pl.select(tcp_outcome(*every, pl.lit(reply))).to_series() for reply in (False, True)])
    tcp = pl.lit(outcomes.rechunk()).gather(pl.when(replied).then(flags + _FLAG_SETS).otherwise(flags))
    is_known = (protocol != TCP) | flags.is_not_null()
    others = connectionless_outcome(replied, icmp_type=pl.col("src_port"))
    return [
        # For ICMP, the ports hold the type and the code.
        ports_without_icmp_codes,
        completed_handshake(sent, received).alias("handshake"),
        pl.when(is_v6_icmp).then(ICMPV6).otherwise(protocol).alias("protocol"),
        pl.when(protocol == TCP).then(tcp).when(is_known).then(others).alias("outcome"),
    ]


def _sides(flags: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    return flags % 256, flags // 256


def _other_logs(frame: pl.DataFrame) -> dict[str, pl.Expr | pl.Series]:
    """Marks for the rows of a stream that are not from conn.log itself."""
    marks: dict[str, pl.Expr | pl.Series] = {}
    telling = [name for name in _ONLY_IN_CONN if name in frame.columns]
    if telling and all(frame[name].has_nulls() for name in telling):
        # A row with no time is damaged, and not another log's.
        is_other = pl.all_horizontal(pl.col(telling).is_null()) & pl.col("ts").is_not_null()
        marks[SKIP] = pl.when(is_other).then(pl.lit(OTHER_ZEEK_LOGS))
    if "_path" in frame.columns and any(name in _INTERIM_LOGS for name in frame["_path"].unique()):
        marks[INTERIM] = pl.when(pl.col("_path").is_in(_INTERIM_LOGS)).then("_path")
    return marks


def _at_most(payload_bytes: pl.Series, ip_bytes: pl.Series) -> pl.Series | pl.Expr:
    is_more = payload_bytes > ip_bytes
    return pl.when(is_more).then(ip_bytes).otherwise(payload_bytes) if is_more.any() else payload_bytes


def _label(frame: pl.DataFrame) -> dict[str, pl.Expr]:
    """The verdict, and for attacks the detail that names the family."""
    filled = [name for name in (_JOINED_LABELS, "label") if name in frame.columns and frame[name].count()]
    if _JOINED_LABELS in filled:
        words = pl.col(_JOINED_LABELS).cast(pl.String).str.extract_groups(r"^\S+\s+(\S+)\s*(.*)$")
        verdict, detail = words.struct[0], words.struct[1]
    elif "label" in filled:
        field = field_or_null(frame, _FIELDS)
        verdict, detail = pl.col("label").cast(pl.String), field("detailedlabel").cast(pl.String)
    else:
        return {}
    detailed = (verdict.str.to_lowercase() == "malicious") & detail.str.contains("[A-Z]")
    return {"label": pl.when(detailed).then(verdict + " " + detail).otherwise(verdict)}


def _has_conn_fields(fields: set[str]) -> bool:
    return not fields.isdisjoint(_ONLY_IN_CONN) or ("proto" in fields and bool(fields & {"history", "orig_bytes"}))


def _is_conn_log(fields: set[str]) -> bool:
    return has_all("ts", "id.orig_h", "id.resp_h")(fields) and _has_conn_fields(fields)


def _is_zeek_record(record: Mapping[str, Any]) -> bool:
    return "ts" in record and ("_path" in record or "id.orig_h" in record or "fuid" in record)


def _is_in_stream(start: JsonStart) -> bool | None:
    """Whether conn records may be among those of other logs. A file of one other log is passed over whole."""
    if not any(map(_is_zeek_record, start.sample)):
        return None
    if any(_has_conn_fields(set(ZEEK.fields_of(list(record)))) for record in start.sample):
        return None
    logs = {str(record.get("_path")) for record in start.sample}
    return start.is_later_piece or len(logs) > 1 or b'"conn_state"' in start.block


ZEEK = Format(
    name="zeek",
    fields=_FIELDS,
    recognises=_is_conn_log,
    convert=_convert,
    is_in_stream=_is_in_stream,
    in_path={INTERIM: rf"(?:^|[/_])({'|'.join(_INTERIM_LOGS)})[._-][^/]*$"},
    has_interim_reports=True,
    sparse_fields=("service", "duration", "orig_bytes", "resp_bytes", "history", "local_orig", "local_resp"),
)
