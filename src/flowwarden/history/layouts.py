"""How each table's rows are ordered and written, so that they take little room. It is part of the format.

A column that mostly follows from another is written as an offset from it, or as null where it does follow.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from flowwarden.history.tables import Table
from flowwarden.model.contact import MINUTE_US
from flowwarden.model.flow import TIME

FINGERPRINT_HASH_BITS = 32
_SECOND_US = 10**6


@dataclass(frozen=True)
class Coded:
    """A column that the files hold in another form."""

    # The files' columns, from those in memory.
    encoded: Mapping[str, pl.Expr]
    # The reverse.
    decoded: pl.Expr


@dataclass(frozen=True)
class Layout:
    # Those of them that the rows have.
    order: tuple[str, ...] = ("bucket", "src_ip")
    # By their names in memory.
    coded: Mapping[str, Coded] = field(default_factory=dict)

    def encoded(self, frame: pl.DataFrame) -> pl.DataFrame:
        columns: dict[str, pl.Expr] = {}
        for name in frame.columns:
            columns |= self.coded[name].encoded if name in self.coded else {name: pl.col(name)}
        return frame.select(**columns)

    def decoded(self, stored_names: list[str]) -> dict[str, pl.Expr]:
        """The columns in memory, by name."""
        coded = {stored: (name, one.decoded.alias(name)) for name, one in self.coded.items() for stored in one.encoded}
        return dict(coded.get(name, (name, pl.col(name))) for name in stored_names)


def _null_if_usual(name: str, usual: pl.Expr, stored_usual: pl.Expr | None = None) -> Coded:
    """`stored_usual` is the same value from the files' columns, where those differ."""
    restored = pl.col(name).fill_null(usual if stored_usual is None else stored_usual)
    return Coded({name: pl.when(pl.col(name) != usual).then(name)}, restored)


def _contacts() -> Layout:
    c = pl.col
    minute_us, stored_minute_us = c("minute").cast(pl.Int64) * MINUTE_US, c("minute").dt.epoch("us")
    first_offset_us = (c("first_us") - minute_us).cast(pl.Int32)
    last_offset_us = (c("last_us") - c("first_us")).cast(pl.Int32)
    first_us = stored_minute_us + c("first_offset_us")
    last_us = first_us + c("last_offset_us")

    def first_second(offset_us: pl.Expr) -> pl.Expr:
        bits = pl.lit(pl.Series([1 << second for second in range(60)], dtype=pl.UInt64))
        return bits.gather(offset_us // _SECOND_US)

    def held_s(offset_us: pl.Expr) -> pl.Expr:
        return (offset_us // _SECOND_US).cast(pl.Int32, wrap_numerical=True)

    return Layout(
        ("bucket", "src_ip", "dst_ip", "dst_port", "first_us"),
        {
            "minute": Coded({"minute": minute_us.cast(TIME)}, (stored_minute_us // MINUTE_US).cast(pl.UInt32)),
            "first_us": Coded({"first_offset_us": first_offset_us}, first_us),
            "last_us": Coded({"last_offset_us": last_offset_us}, last_us),
            "end_us": Coded({"end_offset_us": c("end_us") - c("last_us")}, last_us + c("end_offset_us")),
            "last_src_port": _null_if_usual("last_src_port", c("first_src_port")),
            "seconds": _null_if_usual("seconds", first_second(first_offset_us), first_second(c("first_offset_us"))),
            "held_s": _null_if_usual("held_s", held_s(c("end_us") - c("last_us")), held_s(c("end_offset_us"))),
            "largest_reply_bytes": _null_if_usual("largest_reply_bytes", c("received_bytes")),
        },
    )


def _records() -> Layout:
    """`end` is kept only where there is no start to count from."""
    start, end = pl.col("start"), pl.col("end")
    duration_us = end.dt.epoch("us") - start.dt.epoch("us")
    encoded = {"duration_us": duration_us, "end": pl.when(start.is_null()).then(end)}
    decoded = end.fill_null((start.dt.epoch("us") + pl.col("duration_us")).cast(TIME))
    return Layout(("bucket", "src_ip", "dst_ip"), {"end": Coded(encoded, decoded)})


def _fingerprints() -> Layout:
    """Seconds are steps from the row before. They begin anew in each bucket, which can so be read alone."""
    second, hashed = pl.col("fingerprint") // 2**FINGERPRINT_HASH_BITS, pl.col("fingerprint") % 2**FINGERPRINT_HASH_BITS
    encoded = {"step_s": second.diff().fill_null(second).over("bucket"), "hash": hashed.cast(pl.UInt32)}
    decoded = pl.col("step_s").cum_sum().over("bucket") * 2**FINGERPRINT_HASH_BITS + pl.col("hash")
    return Layout(("fingerprint",), {"fingerprint": Coded(encoded, decoded)})


def _edge_days() -> Layout:
    last_seen = _null_if_usual("last_seen", pl.col("first_seen"))
    return Layout(("bucket", "src_ip", "dst_ip", "dst_port"), {"last_seen": last_seen})


_LAYOUTS = {
    Table.CONTACTS: _contacts(),
    Table.FLAGGED: _contacts(),
    Table.RECORDS: _records(),
    Table.FINGERPRINTS: _fingerprints(),
    Table.EDGE_DAYS: _edge_days(),
    Table.HOST_HOURS: Layout(("ip", "hour")),
}


def layout_of(table: Table) -> Layout:
    return _LAYOUTS.get(table, Layout())
