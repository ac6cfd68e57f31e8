"""Suppressions on stored findings. They hide, and never delete, so each can be taken back."""

from collections.abc import Sequence
from dataclasses import asdict, fields

from flowwarden.findings.ranking import Suppression, within
from flowwarden.state.database import State


def suppressions(state: State) -> dict[int, Suppression]:
    names = [field.name for field in fields(Suppression)]
    rows = state.rows("SELECT * FROM suppressions")
    return {row["id"]: Suppression(**{name: row[name] for name in names}) for row in rows}


def add_suppression(state: State, rule: Suppression, actor: str, now_s: float) -> None:
    with state.transaction():
        number = state.insert("suppressions", configured=False, **asdict(rule))
        state.audit(now_s, actor, "suppress", f"rule {number}", str(rule))
        _hide(state, rule)


def remove_suppression(state: State, number: int, actor: str, now_s: float) -> bool:
    with state.transaction():
        if rule := suppressions(state).get(number):
            state.rows("DELETE FROM suppressions WHERE id = ?", number)
            state.audit(now_s, actor, "unsuppress", f"rule {number}", str(rule))
            _hide_anew(state)
    return rule is not None


def set_configured(state: State, rules: Sequence[Suppression]) -> None:
    """The configuration's rules apply to what was stored before them too."""
    with state.transaction():
        numbers = [number for (number,) in state.rows("SELECT id FROM suppressions WHERE configured")]
        known = suppressions(state)
        if [known[number] for number in numbers] != list(rules):
            state.rows("DELETE FROM suppressions WHERE configured")
            for rule in rules:
                state.insert("suppressions", configured=True, **asdict(rule))
            _hide_anew(state)


def _hide_anew(state: State) -> None:
    state.rows("UPDATE findings SET suppressed = 0 WHERE suppressed")
    for rule in suppressions(state).values():
        _hide(state, rule)


def _hide(state: State, rule: Suppression) -> None:
    exact = {name: value for name, value in asdict(rule).items() if value is not None and name != "reason"}
    exact = {name: value for name, value in exact.items() if name in ("kind", "port") or not set(value) & set("/:")}
    conditions = " AND ".join(["NOT suppressed", *(f"{name} = ?" for name in exact)])
    for row in state.rows(f"SELECT id, source, target FROM findings WHERE {conditions}", *exact.values()):
        if within(row["source"], rule.source) and within(row["target"], rule.target):
            state.update("findings", row["id"], suppressed=True)
