"""How each table's rows are ordered and written, so that they take little room. It is part of the format.

A column that mostly follows from another is written as an offset from it, or as null where it does follow.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from flowwarden.history.tables import Table
from flowwarden.model.contact import MINUTE_US
from flowwarden.model.flow import TIME

FINGERPRINT_HASH_BITS = 40


@dataclass(frozen=True)
class Coded:
    """A column that the files hold in another form."""

    name: str  # in the files
    encoded: pl.Expr  # from the columns in memory
    decoded: pl.Expr  # from the columns in the files


@dataclass(frozen=True)
class Layout:
    order: tuple[str, ...] = ("bucket", "src_ip")
    # By their names in memory.
    coded: Mapping[str, Coded] = field(default_factory=dict)

    def encoded(self, frame: pl.DataFrame) -> pl.DataFrame:
        if order := [name for name in self.order if name in frame.columns]:
            frame = frame.sort(order, maintain_order=True)
        coded = self.coded
        return frame.select(
            coded[name].encoded.alias(coded[name].name) if name in coded else name for name in frame.columns
        )

    def decoded(self, stored_names: list[str]) -> dict[str, pl.Expr]:
        """The columns in memory, by name."""
        coded = {one.name: (name, one.decoded.alias(name)) for name, one in self.coded.items()}
        return dict(coded.get(name, (name, pl.col(name))) for name in stored_names)


def _unless_equal(value: pl.Expr, usual: pl.Expr) -> pl.Expr:
    return pl.when(value != usual).then(value)


def _contacts() -> Layout:
    c = pl.col
    minute_us = c("minute").cast(pl.Int64) * MINUTE_US
    stored_minute_us = c("minute").dt.epoch("us")
    first_us = stored_minute_us + c("first_offset_us")
    last_us = first_us + c("last_offset_us")
    return Layout(
        ("bucket", "src_ip", "dst_ip", "dst_port", "protocol", "minute"),
        {
            "minute": Coded("minute", minute_us.cast(TIME), (stored_minute_us // MINUTE_US).cast(pl.UInt32)),
            "first_us": Coded("first_offset_us", c("first_us") - minute_us, first_us),
            "last_us": Coded("last_offset_us", c("last_us") - c("first_us"), last_us),
            "end_us": Coded("end_offset_us", c("end_us") - c("last_us"), last_us + c("end_offset_us")),
            "last_src_port": Coded(
                "last_src_port",
                _unless_equal(c("last_src_port"), c("first_src_port")),
                pl.coalesce("last_src_port", "first_src_port"),
            ),
        },
    )


_LAYOUTS = {Table.CONTACTS: _contacts(), Table.FLAGGED: _contacts()}


def layout_of(table: Table) -> Layout:
    return _LAYOUTS.get(table, Layout())
