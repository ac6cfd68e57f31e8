"""What watch needs to go on where it stopped: input positions and notes, and what to do if they are damaged."""

import json
import sqlite3
from collections.abc import Callable, Mapping
from typing import Any

from flowwarden.state.database import State, StateError

_NOTE_TYPES: dict[str, Any] = {"sensor": dict, "counts": dict, "clock_us": int, "learned_until_hour": int | None}
_NOTE_TYPES |= {"unjudged_days": list, "unpaired_periods": list, "paired_counts": dict, "glanced_sources": list}
_NOTE_TYPES |= {"history_days": dict}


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


def renew_if_damaged(state: State, table: str) -> bool:
    """A table whose pages SQLite cannot follow begins empty."""
    if _is_intact(state, table):
        return False
    definitions = state.rows("SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL", table)
    # DROP TABLE would have to follow those pages. They stay in the file, unused.
    with state.transaction():
        state.rows("PRAGMA writable_schema = ON")
        state.rows("DELETE FROM sqlite_master WHERE tbl_name = ?", table)
        state.rows("PRAGMA writable_schema = RESET")
        for (definition,) in definitions:
            state.rows(definition)
    return True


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


def save_positions(state: State, changed: Mapping[str, Any]) -> None:
    """A position of None is forgotten."""
    for name, position in changed.items():
        if position is None:
            state.rows("DELETE FROM positions WHERE name = ?", name)
        else:
            state.insert("positions", name=name, position=json.dumps(position))
