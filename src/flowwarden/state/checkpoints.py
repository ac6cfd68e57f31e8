"""What watch needs to go on where it stopped: input positions, and tables such as its windows."""

import io
import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from flowwarden.flows.addresses import ADDRESS, literal
from flowwarden.state.database import State

_HIGH, _LOW = " high", " low"


def positions(state: State) -> dict[str, Any]:
    return {name: json.loads(position) for name, position in state.rows("SELECT name, position FROM positions")}


def save_positions(state: State, changed: Mapping[str, Any]) -> None:
    """A position of None is forgotten."""
    for name, position in changed.items():
        if position is None:
            state.rows("DELETE FROM positions WHERE name = ?", name)
        else:
            state.insert("positions", name=name, position=json.dumps(position))


def frame_names(state: State) -> list[str]:
    return [name for (name,) in state.rows("SELECT DISTINCT name FROM frames")]


def load_frames(state: State, name: str) -> list[pl.DataFrame]:
    frames = []
    for (number,) in state.rows("SELECT id FROM frames WHERE name = ? ORDER BY id", name):
        frame = pl.read_parquet(state.value("SELECT parquet FROM frames WHERE id = ?", number))
        frames.append(frame.select(_whole(name) for name in frame.columns if not name.endswith(_LOW)))
    return frames


def _whole(name: str) -> pl.Expr:
    if not name.endswith(_HIGH):
        return pl.col(name)
    address = name.removesuffix(_HIGH)
    return (pl.col(name).cast(ADDRESS) * literal(2**64) + pl.col(address + _LOW).cast(ADDRESS)).alias(address)


def save_frame(state: State, name: str, frame: pl.DataFrame, append: bool = False) -> None:
    if not append:
        state.rows("DELETE FROM frames WHERE name = ?", name)
    if len(frame):
        # Parquet has no 128-bit integers, and the file must outlast any one library's way of storing them.
        frame.select(part for column in frame for part in _halves(column)).write_parquet(
            buffer := io.BytesIO(), compression="lz4", statistics=False
        )
        state.insert("frames", name=name, parquet=buffer.getbuffer())


def _halves(column: pl.Series) -> list[pl.Expr]:
    value = pl.col(column.name)
    if column.dtype != ADDRESS:
        return [value]
    halves = {_HIGH: value // literal(2**64), _LOW: value & literal(2**64 - 1)}
    return [half.cast(pl.UInt64).alias(column.name + suffix) for suffix, half in halves.items()]
