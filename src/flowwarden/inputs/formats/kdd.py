"""KDD Cup 99 and NSL-KDD."""

import re

import polars as pl

from flowwarden.inputs.format import Cell, Format, by_symbol
from flowwarden.model.flow import PROTOCOL_NUMBERS
from flowwarden.model.kdd import KDD, KDD_COLUMNS, KDD_SYMBOLS

_FIELDS = {name: Cell.SYMBOL if name in KDD_SYMBOLS else Cell.NUMBER for name in KDD_COLUMNS} | {"label": Cell.SYMBOL}
_EVERYDAY_NAMES = {"duration", "service", "flag", "src_bytes", "dst_bytes", "count"}
_ONLY_IN_KDD = set(KDD_COLUMNS) - _EVERYDAY_NAMES - {"protocol_type", "land", "urgent", "hot", "logged_in"}
_FLAGS = "OTH REJ RSTO RSTOS0 RSTR S0 S1 S2 S3 SF SH".split()
_NUMBER = re.compile(r"[-+\d.,' eE]*")
_FEWEST_NAMES = 3


def _is_kdd(fields: set[str]) -> bool:
    return len(fields - _EVERYDAY_NAMES - {"label"}) >= _FEWEST_NAMES and bool(fields & _ONLY_IN_KDD)


def _layout(cells: list[str]) -> list[str] | None:
    """The 41 columns; perhaps a row number before them, and the label and the difficulty after."""
    kinds = [cell.lower() in ("tcp", "udp", "icmp") for cell in cells[1:3]]
    if not any(kinds):
        return None
    names = ["row"] * kinds.index(True) + list(KDD_COLUMNS)
    extra = cells[len(names) :]
    if len(cells) < len(names) or len([cell for cell in extra if cell]) > 2:
        return None
    # Other data sets begin with a duration and a protocol too.
    flag, *numbers = cells[names.index("flag") : len(names)]
    if flag.upper() not in _FLAGS or not all(map(_NUMBER.fullmatch, numbers)):
        return None
    only_difficulty = len(extra) == 1 and extra[0].isdigit() and int(extra[0][:4]) > 1
    return names + (["difficulty"] if only_difficulty else ["label", "difficulty"][: len([c for c in extra if c])])


def _convert(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    flows = frame.clone()
    flows.columns = [KDD_COLUMNS.get(name, name) for name in frame.columns]
    if "protocol_type" not in frame.columns:
        return flows
    numbers = by_symbol(frame["protocol_type"], lambda name: PROTOCOL_NUMBERS.get(name.lower()), pl.UInt8())
    return flows.hstack([numbers.alias("protocol")])


KDD_TABLE = Format(
    name="kdd",
    fields=_FIELDS,
    recognises=_is_kdd,
    convert=_convert,
    aliases={
        **dict.fromkeys(["class", "attack", "attack type", "labels", "outcome", "target", "xattack"], "label"),
        **{ours: theirs for theirs, ours in KDD_COLUMNS.items()},
    },
    headerless=_layout,
    meter=lambda header: KDD,
    needs=(),
    lacks=lambda fields: {"addresses"},
)
