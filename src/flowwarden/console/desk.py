"""What an analyst can do, whether through a page or through the API."""

import sqlite3
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.exceptions import HTTPException

from flowwarden.config import Config
from flowwarden.engines.recording import responder_for
from flowwarden.errors import FlowwardenError
from flowwarden.findings.ranking import Suppression
from flowwarden.findings.wording import parse_duration
from flowwarden.state.blocks import Block, blocks_where
from flowwarden.state.database import State
from flowwarden.state.findings import set_verdict
from flowwarden.state.suppressions import add_suppression

if TYPE_CHECKING:
    from flowwarden.methods.model import Classifier


@dataclass(frozen=True)
class Desk:
    folder: Path
    config: Config
    enforcer: str | None
    model: "Classifier | None"

    def open(self) -> State:
        return State(self.folder, mapped=True)

    def judge(self, finding_id: str, verdict: str | None, comment: str, actor: str) -> None:
        if verdict not in (None, "confirmed", "dismissed"):
            raise FlowwardenError("a verdict is confirmed or dismissed")
        with self.open() as state:
            set_verdict(state, finding_row(state, finding_id)["id"], verdict, comment, actor, time.time())

    def suppress(self, finding_id: str, reason: str, actor: str) -> None:
        """Hide this finding, and later ones of its kind between the same parties."""
        if not reason.strip():
            raise FlowwardenError("give a reason, for whoever wonders later why this is hidden")
        with self.open() as state:
            row = finding_row(state, finding_id)
            if not (row["source"] or row["target"]):
                raise FlowwardenError("it has no one source or target, so this would hide every finding of its kind")
            rule = Suppression(row["kind"], row["source"], row["target"], row["port"], reason)
            add_suppression(state, rule, actor, time.time())

    def block(self, address: str, length: str, reason: str, finding_id: str | None, actor: str) -> Block:
        with self.open() as state:
            reason = reason or (finding_row(state, finding_id)["summary"] if finding_id else "Added by hand.")
            responder = responder_for(state, self.config, self.enforcer)
            block = responder.block(address, parse_duration(length), reason, actor, time.time(), finding_id)
            responder.reconcile(time.time())
            return blocks_where(state, "id = ?", block.id)[0]

    def unblock(self, address: str, actor: str) -> list[Block]:
        with self.open() as state:
            responder = responder_for(state, self.config, self.enforcer, is_adding=False)
            ended = responder.unblock(address, actor, time.time())
            responder.reconcile(time.time())
            if responder.errors:
                raise HTTPException(
                    502, f"{'; '.join(responder.errors.values())}. It is stored, and watch will try again"
                )
            return [lifted for block in ended for lifted in blocks_where(state, "id = ?", block.id)]


def finding_row(state: State, finding_id: str) -> sqlite3.Row:
    if not (rows := state.rows("SELECT * FROM findings WHERE id = ?", finding_id)):
        raise HTTPException(404, "there is no such finding")
    return rows[0]
