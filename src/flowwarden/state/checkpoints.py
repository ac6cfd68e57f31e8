"""What watch needs to go on where it stopped: input positions, and tables such as its windows."""

import io
import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from flowwarden.model.addresses import ADDRESS, literal
from flowwarden.state.database import State, StateError

_HIGH, _LOW = " high", " low"
_NOTE_TYPES: dict[str, Any] = {"sensor": dict, "counts": dict, "clock_us": int, "learned_until_hour": int | None}


def positions(state: State, is_sound: Callable[[str, bytes], bool]) -> tuple[dict[str, Any], list[str]]:
    """The sound ones, and the names of the others."""
    sound, damaged = {}, []
    for name, text in state.rows("SELECT name, CAST(position AS BLOB) FROM positions"):
        if is_sound(name, text):
            sound[name] = json.loads(text)
        else:
            damaged.append(name)
    return sound, damaged


def _holds(text: bytes, kind: Any) -> bool:
    try:
        return isinstance(json.loads(text), kind)
    except ValueError:
        return False


def renew_damaged_tables(state: State) -> list[str]:
    """Those of the checkpoint's two tables whose pages SQLite cannot follow begin empty. Returns their names."""
    tables = [table for table in ("positions", "frames") if state.has_table(table)]
    damaged = [table for table in tables if not _is_intact(state, table)]
    for table in damaged:
        definitions = state.rows("SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL", table)
        # DROP TABLE would have to follow those pages. They stay in the file, unused.
        with state.transaction():
            state.rows("PRAGMA writable_schema = ON")
            state.rows("DELETE FROM sqlite_master WHERE tbl_name = ?", table)
            state.rows("PRAGMA writable_schema = RESET")
            for (definition,) in definitions:
                state.rows(definition)
    return damaged


def _is_intact(state: State, table: str) -> bool:
    try:
        return state.value(f"PRAGMA quick_check({table})") == "ok"
    except StateError as error:
        if isinstance(cause := error.__cause__, sqlite3.Error) and cause.sqlite_errorcode == sqlite3.SQLITE_CORRUPT:
            return False
        raise


def discard_damaged_notes(state: State) -> list[str]:
    """Only among those that watch can do without. Returns their names."""
    discarded = []
    for name, text in state.rows("SELECT name, CAST(value AS BLOB) FROM notes"):
        if name in _NOTE_TYPES and not _holds(text, _NOTE_TYPES[name]):
            state.rows("DELETE FROM notes WHERE name = ?", name)
            discarded.append(name)
    return discarded


def discard_damaged_frames(state: State) -> Counter[str]:
    """Returns how many pieces each table lost."""
    lost: Counter[str] = Counter()
    for number, name in state.rows("SELECT id, name FROM frames"):
        try:
            _load(state, number)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            state.rows("DELETE FROM frames WHERE id = ?", number)
            lost[name] += 1
    return lost


def discard_frames(state: State) -> None:
    state.rows("DELETE FROM frames")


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
    return [_load(state, number) for (number,) in state.rows("SELECT id FROM frames WHERE name = ? ORDER BY id", name)]


def _load(state: State, number: int) -> pl.DataFrame:
    frame = pl.read_parquet(state.value("SELECT CAST(parquet AS BLOB) FROM frames WHERE id = ?", number))
    return frame.select(_whole(name) for name in frame.columns if not name.endswith(_LOW))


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
