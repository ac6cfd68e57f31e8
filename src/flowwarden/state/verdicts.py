"""What people made of findings. Each verdict and comment is kept in the finding's history, and none is overwritten."""

import sqlite3
from enum import StrEnum

from flowwarden.model.finding import Finding, iso_wall_time
from flowwarden.state.database import State
from flowwarden.state.finding_rows import as_finding

_AUTOMATIC = "flowwarden"
# More of the same is no worse. This many times the pace is.
_FASTER_FACTOR = 10


class Action(StrEnum):
    CONFIRM = "confirmed"
    DISMISS = "dismissed"
    REOPEN = "reopened"
    COMMENT = "commented"


class Change(StrEnum):
    """What later records did to a finding."""

    WITHDRAW = "withdrawn"
    REINSTATE = "reinstated"


def review(state: State, finding_id: str, action: Action, comment: str, actor: str, now_s: float) -> None:
    """If the finding has since become part of a larger one, that is the one reviewed."""
    with state.transaction():
        row = _row(state, finding_id)
        if row["superseded_by"]:
            row = _row(state, row["superseded_by"])
        if action != Action.COMMENT:
            verdict = None if action == Action.REOPEN else action
            state.update(
                "findings",
                row["id"],
                verdict=verdict,
                verdict_level=row["level"],
                verdict_flows_per_minute=_pace(as_finding(row, {})),
            )
        if comment:
            state.update("findings", row["id"], comment=comment)
        if comment or action != Action.COMMENT:
            _record(state, row["id"], action, comment, actor, now_s)


def reopen_if_worse(state: State, before: sqlite3.Row, finding: Finding, now_s: float) -> bool:
    """A dismissal is of the finding as it then was."""
    if before["verdict"] != Action.DISMISS or not (change := _worsening(before, finding)):
        return False
    state.update("findings", finding.id, verdict=None)
    _record(state, finding.id, Action.REOPEN, f"{change} since it was dismissed.", _AUTOMATIC, now_s)
    return True


def withdraw(state: State, finding_id: str, now_s: float) -> None:
    """It keeps its verdict and its comments."""
    state.update("findings", finding_id, withdrawn_s=now_s)
    _record(state, finding_id, Change.WITHDRAW, "Later records have cleared it.", _AUTOMATIC, now_s)


def reinstate(state: State, finding_id: str, now_s: float) -> None:
    state.update("findings", finding_id, withdrawn_s=None)
    _record(state, finding_id, Change.REINSTATE, "It has been found again.", _AUTOMATIC, now_s)


def inherit(state: State, whole_id: str, part_id: str) -> None:
    """When findings are joined, a confirmation outranks a dismissal, which holds only if the whole is no worse."""
    ours, theirs = _row(state, whole_id), _row(state, part_id)
    whole = as_finding(ours, {})
    if theirs["verdict"] == Action.CONFIRM:
        is_taken = ours["verdict"] != Action.CONFIRM
    else:
        is_taken = theirs["verdict"] == Action.DISMISS and not ours["verdict"] and not _worsening(theirs, whole)
    first, second = (theirs, ours) if is_taken else (ours, theirs)
    verdict = {name: first[name] for name in ("verdict", "verdict_level", "verdict_flows_per_minute")}
    state.update("findings", whole.id, comment=first["comment"] or second["comment"], **verdict)


def history(state: State, finding_id: str) -> list[dict[str, str]]:
    """The earliest first, with that of the findings that became part of this one."""
    rows = state.rows(
        "SELECT time_s AS time, actor, action, comment FROM reviews WHERE finding_id = ?1 "
        "OR finding_id IN (SELECT id FROM findings WHERE superseded_by = ?1) ORDER BY id",
        finding_id,
    )
    return [{**row, "time": iso_wall_time(row["time"])} for row in rows]


def _worsening(dismissed: sqlite3.Row, finding: Finding) -> str | None:
    if finding.severity.level > dismissed["verdict_level"]:
        return f"It has become {finding.severity}"
    if _pace(finding) >= _FASTER_FACTOR * dismissed["verdict_flows_per_minute"]:
        return "Its pace has grown tenfold"
    for name in ("source", "target"):
        if dismissed[name] != getattr(finding, name):
            return f"It has spread to more {name}s"
    return None if dismissed["port"] == finding.port else "It has spread to more ports"


def _pace(finding: Finding) -> float:
    """Flows a minute."""
    return max(finding.flows, 1) / max(finding.span_s / 60, 1)


def _row(state: State, finding_id: str) -> sqlite3.Row:
    return state.rows("SELECT * FROM findings WHERE id = ?", finding_id)[0]


def _record(state: State, finding_id: str, action: str, comment: str, actor: str, now_s: float) -> None:
    state.insert("reviews", finding_id=finding_id, time_s=now_s, actor=actor, action=action, comment=comment)
    state.audit(now_s, actor, action, f"finding {finding_id}", comment)
