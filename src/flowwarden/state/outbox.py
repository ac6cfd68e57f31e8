"""Findings that wait for a destination. They enter with the finding's own transaction, and leave once delivered."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from flowwarden.findings.finding import Finding
from flowwarden.state.database import State
from flowwarden.state.findings import News

_LONGEST_WAIT_S = 300


def post(state: State, destination: str, news: News) -> None:
    finding = json.dumps(news.finding.to_json())
    state.insert("outbox", destination=destination, finding=finding, stored_s=news.stored_s, updated_s=news.updated_s)


def due(state: State, destination: str, now_s: float, most: int) -> dict[int, News]:
    statement = "SELECT * FROM outbox WHERE destination = ? AND due_s <= ? ORDER BY due_s, id LIMIT ?"
    return {
        row["id"]: News(Finding.from_json(json.loads(row["finding"])), row["stored_s"], row["updated_s"])
        for row in state.rows(statement, destination, now_s, most)
    }


def settle(state: State, tried: Sequence[int], errors: Mapping[int, str], now_s: float) -> None:
    """What failed is tried again later, for ever, and does not hold up the rest."""
    with state.transaction():
        for number in tried:
            if number not in errors:
                state.rows("DELETE FROM outbox WHERE id = ?", number)
                continue
            state.rows(
                "UPDATE outbox SET attempts = attempts + 1, error = ?, due_s = ? + min(1 << min(attempts, 20), ?) "
                "WHERE id = ?",
                *(errors[number], now_s, _LONGEST_WAIT_S, number),
            )


def backlog(state: State) -> dict[str, dict[str, Any]]:
    rows = state.rows("SELECT destination, count(*), max(error) FROM outbox GROUP BY destination")
    return {destination: {"waiting": waiting, "error": error} for destination, waiting, error in rows}
