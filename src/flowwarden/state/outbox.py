"""Findings that wait for a destination. They enter with the finding's own transaction, and leave once delivered."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from flowwarden.model.finding import Finding
from flowwarden.state.database import State
from flowwarden.state.findings import Alert

_NOTE = "delivery to "
_REFUSED_WAIT_S = 60
# So that health tells within a minute of a send that hangs, or of a run that was killed.
_STALLED_AFTER_S = 45


@dataclass
class Standing:
    """How delivery to one destination is going."""

    # When a run last began with it, and when it last took an alert.
    started_s: float = 0
    sent_s: float = 0
    # Why the last try failed, how many have failed in a row, and when the next may be made.
    cause: str | None = None
    failures: int = 0
    resume_s: float = 0
    # Whether the receiver itself asked for the pause.
    is_rate_limited: bool = False
    # The causes that have been logged since its alerts began to pile up.
    told: Sequence[str] = ()
    # When a run first began without it.
    absent_since_s: float | None = None


def standing(state: State, destination: str) -> Standing:
    return Standing(**state.note(_NOTE + destination, {}))


def set_standing(state: State, destination: str, latest: Standing) -> None:
    state.set_note(_NOTE + destination, asdict(latest))


def known_destinations(state: State) -> set[str]:
    noted = state.rows("SELECT name FROM notes WHERE name GLOB ?", f"{_NOTE}*")
    awaited = state.rows("SELECT DISTINCT destination FROM outbox")
    return {name.removeprefix(_NOTE) for (name,) in noted} | {name for (name,) in awaited}


def forget(state: State, destination: str) -> None:
    state.rows("DELETE FROM outbox WHERE destination = ?", destination)
    state.rows("DELETE FROM notes WHERE name = ?", _NOTE + destination)


def post(state: State, destination: str, alert: Alert) -> None:
    finding = json.dumps(alert.finding.to_json())
    state.insert("outbox", destination=destination, finding=finding, stored_s=alert.stored_s, updated_s=alert.updated_s)


def due(state: State, destination: str, now_s: float, most: int) -> dict[int, Alert]:
    statement = "SELECT * FROM outbox WHERE destination = ? AND due_s <= ? ORDER BY due_s, attempts, id LIMIT ?"
    return {
        row["id"]: Alert(Finding.from_json(json.loads(row["finding"])), row["stored_s"], row["updated_s"])
        for row in state.rows(statement, destination, now_s, most)
    }


def waiting(state: State, destination: str) -> int:
    return state.value("SELECT count(*) FROM outbox WHERE destination = ?", destination)


def make_due(state: State, destination: str, now_s: float) -> None:
    state.rows("UPDATE outbox SET due_s = ? WHERE destination = ? AND due_s > ?", now_s, destination, now_s)


def put_last(state: State, numbers: Sequence[int], now_s: float) -> None:
    for number in numbers:
        state.update("outbox", number, due_s=now_s)


def remove(state: State, numbers: Sequence[int]) -> None:
    for number in numbers:
        state.rows("DELETE FROM outbox WHERE id = ?", number)


def refuse(state: State, destination: str, causes: Mapping[int, str], now_s: float) -> dict[int, int]:
    """Set aside alerts that were refused for their content, and return how often each has been.

    When one is refused again, all that were refused wait, and another has the next turn. So a receiver that refuses
    everything gets one retry a minute, and not one for each alert.
    """
    due_s = now_s + _REFUSED_WAIT_S
    refusals = {number: state.value("SELECT attempts + 1 FROM outbox WHERE id = ?", number) or 1 for number in causes}
    for number, cause in causes.items():
        state.update("outbox", number, attempts=refusals[number], error=cause, due_s=due_s)
    if any(count > 1 for count in refusals.values()):
        state.rows("UPDATE outbox SET due_s = ? WHERE destination = ? AND attempts > 0", due_s, destination)
    return refusals


def backlog(state: State) -> dict[str, dict[str, Any]]:
    """For each destination, how many alerts wait, and the `error` that holds them, if any.

    Those of a destination that is no longer configured are kept, but are no error.
    """
    entries = {}
    statement = "SELECT destination, count(*), max(error), min(updated_s) FROM outbox GROUP BY destination"
    for destination, count, refusal, oldest_s in state.rows(statement):
        latest = standing(state, destination)
        error = latest.cause or refusal
        still_s = time.time() - max(oldest_s, latest.started_s, latest.sent_s)
        if not error and latest.started_s and still_s > _STALLED_AFTER_S:
            error = f"nothing has gone out for over {_STALLED_AFTER_S} s"
        entries[destination] = {"waiting": count, "error": None if latest.absent_since_s else error}
    return entries
