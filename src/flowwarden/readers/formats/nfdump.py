"""NetFlow and IPFIX, as nfdump prints them in CSV or JSON."""

import polars as pl

from flowwarden.flows.outcome import SYN, is_icmp
from flowwarden.flows.schema import TCP
from flowwarden.readers.format import Cell, Format, after, by_symbol, field_or_null

_FIELDS = {
    **dict.fromkeys(["first", "last"], Cell.TIME),
    "duration": Cell.NUMBER,
    **dict.fromkeys(["src4_addr", "dst4_addr", "src6_addr", "dst6_addr", "ip4_router"], Cell.ADDRESS),
    **dict.fromkeys(["src_port", "dst_port"], Cell.NUMBER),  # for ICMP, CSV has "type.code" here
    "proto": Cell.PROTOCOL,
    "tcp_flags": Cell.SYMBOL,
    **dict.fromkeys(["in_packets", "in_bytes", "out_packets", "out_bytes"], Cell.COUNT),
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
}
_FLAG_LETTERS = "FSRPAUEC"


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
    has_reverse = field("out_packets") > 0
    records = frame.select(
        start="first",
        end=pl.coalesce(field("last"), after(pl.col("first"), field("duration"))),
        src_ip=pl.coalesce(field("src4_addr"), field("src6_addr")),
        dst_ip=pl.coalesce(field("dst4_addr"), field("dst6_addr")),
        src_port=field("src_port").cast(pl.UInt16, strict=False),
        dst_port=field("dst_port").cast(pl.UInt16, strict=False),
        protocol=field("proto"),
        packets=field("in_packets"),
        bytes=field("in_bytes"),
        reverse_packets=pl.when(has_reverse).then(field("out_packets")),
        reverse_bytes=pl.when(has_reverse).then(field("out_bytes")),
        flags=pl.when(~has_reverse.fill_null(False)).then(flags),
        continues=(field("proto") == TCP) & (flags & SYN == 0),
        observer=field("ip4_router").hash().cast(pl.String).cast(pl.Categorical),
    )
    return records.with_columns(pl.when(is_icmp).then(0).otherwise(pl.col("src_port", "dst_port")).name.keep())


def _is_nfdump(fields: set[str]) -> bool:
    return {"first", "proto", "in_packets"} <= fields and bool(fields & {"src4_addr", "src6_addr"})


NFDUMP = Format(
    name="nfdump",
    fields=_FIELDS,
    recognises=_is_nfdump,
    convert=_convert,
    aliases={spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()},
    sparse_fields=["src4_addr", "dst4_addr", "src6_addr", "dst6_addr", "src_port", "dst_port", "tcp_flags"],
    footer=r"^(Summary|No (matching|matched) flows|flows\Wbytes\W.*|\d+([,;\t|]\d+){5})[,;\t|]*$",
    one_way=True,
    lacks=lambda fields: set() if "tcp_flags" in fields else {"flags"},
)
