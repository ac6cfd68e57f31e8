"""What an analyst can do, whether through a page or through the API."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.exceptions import HTTPException

from flowwarden.config import Config
from flowwarden.errors import FlowwardenError
from flowwarden.model.finding import Severity
from flowwarden.model.wording import parse_duration
from flowwarden.response.responder import Responder
from flowwarden.run.remembered import responder_for
from flowwarden.state.blocks import Block, blocks_where
from flowwarden.state.database import State, StateError
from flowwarden.state.finding_rows import as_finding
from flowwarden.state.suppressions import add_suppression, bring_up_to_date
from flowwarden.state.verdicts import Action, review
from flowwarden.triage.suppression import ExactSuppression

if TYPE_CHECKING:
    from flowwarden.methods.model import Classifier


@dataclass(frozen=True)
class Desk:
    folder: Path
    config: Config
    enforcer: str | None
    model: "Classifier | None"

    def open(self) -> State:
        state = State(self.folder, mapped=True)
        # On a full disk the pages must still be there, to say so.
        with suppress(StateError):
            bring_up_to_date(state, time.time())
        return state

    def review(self, finding_id: str, action: Action, comment: str, actor: str, seen: Severity | None = None) -> None:
        """`seen` is the severity that the analyst had before them."""
        with self.open() as state:
            row = finding_row(state, finding_id)
            if action == Action.DISMISS:
                _check_no_worse(row, seen)
            review(state, row["id"], action, comment.strip(), actor, time.time())
            self._lift_dismissed(state)

    def suppress(self, finding_id: str, reason: str, length: str, actor: str, seen: Severity | None = None) -> None:
        """Hide this finding, and others like it between the same parties that are no worse. No `length` is for good."""
        if not reason.strip():
            raise FlowwardenError("give a reason, for whoever wonders later why this is hidden")
        expires = (
            datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=parse_duration(length)) if length else None
        )
        with self.open() as state:
            row = finding_row(state, finding_id)
            if not (row["source"] or row["target"]):
                raise FlowwardenError("it has no one source or target for a rule to name; dismiss it instead")
            _check_no_worse(row, seen)
            add_suppression(state, ExactSuppression.of(as_finding(row, {}), reason, expires), actor, time.time())
            self._lift_dismissed(state)

    def _lift_dismissed(self, state: State) -> None:
        responder = responder_for(state, self.config, self.enforcer, is_adding=False)
        if responder.lift_dismissed(time.time()):
            _reconcile(responder)

    def block(self, address: str, length: str, reason: str, finding_id: str | None, actor: str) -> Block:
        with self.open() as state:
            reason = reason or (finding_row(state, finding_id)["summary"] if finding_id else "Added by hand.")
            responder = responder_for(state, self.config, self.enforcer)
            block = responder.block(address, parse_duration(length), reason, actor, time.time(), finding_id)
            responder.reconcile(time.time())
            return blocks_where(state, "id = ?", block.id)[0]

    def unblock(self, is_chosen: Callable[[Block], bool], actor: str) -> list[Block]:
        with self.open() as state:
            responder = responder_for(state, self.config, self.enforcer, is_adding=False)
            ended = responder.unblock(is_chosen, actor, time.time())
            _reconcile(responder)
            return [lifted for block in ended for lifted in blocks_where(state, "id = ?", block.id)]


def _reconcile(responder: Responder) -> None:
    responder.reconcile(time.time())
    if responder.errors:
        raise HTTPException(502, f"{'; '.join(responder.errors.values())}. It is stored, and watch will try again")


def _check_no_worse(row: sqlite3.Row, seen: Severity | None) -> None:
    if seen and row["level"] > seen.level:
        raise HTTPException(409, "this finding has become more severe since its page was loaded; look at it again")


def finding_row(state: State, finding_id: str) -> sqlite3.Row:
    if not (rows := state.rows("SELECT * FROM findings WHERE id = ?", finding_id)):
        raise HTTPException(404, "there is no such finding")
    return rows[0]
