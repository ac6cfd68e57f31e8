"""The stored suppressions, and which stored findings they hide. They never delete, so each can be taken back."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from flowwarden.model.finding import Finding, Severity
from flowwarden.state.database import State
from flowwarden.state.finding_rows import CURRENT, as_finding
from flowwarden.triage.suppression import ExactSuppression, Suppression, Suppressions

_PLAIN_FIELDS = ("kind", "source", "target", "port", "reason")


def suppressions(state: State, condition: str = "1") -> dict[int, Suppression]:
    """By number. No number is ever used twice."""
    return {
        row["id"]: (Suppression if row["configured"] else ExactSuppression)(
            **{name: row[name] for name in _PLAIN_FIELDS},
            max_severity=row["max_severity"] and Severity(row["max_severity"]),
            expires=None if row["expires_s"] is None else datetime.fromtimestamp(row["expires_s"], UTC),
        )
        for row in state.rows(f"SELECT * FROM suppressions WHERE {condition} ORDER BY id")
    }


def in_force(state: State, now_s: float) -> Suppressions:
    return Suppressions(suppressions(state).values(), now_s)


def would_hide(state: State, rule: ExactSuppression) -> list[str]:
    """The findings that are shown now, and that this rule would hide."""
    condition = f"{CURRENT} AND kind = ? AND source IS ? AND target IS ?"
    shown = _findings(state, condition, rule.kind, rule.source, rule.target)
    return [finding.id for finding in shown if rule.hides(finding)]


def add_suppression(state: State, rule: ExactSuppression, actor: str, now_s: float) -> None:
    """A rule that would hide nothing more, as after a second click, is not added."""
    with state.transaction():
        if hidden := would_hide(state, rule):
            number = state.insert("suppressions", configured=False, **_columns(rule))
            state.audit(now_s, actor, "suppress", f"rule {number}", str(rule))
            for finding_id in hidden:
                state.update("findings", finding_id, suppressed=True)


def remove_suppression(state: State, number: int, actor: str, now_s: float) -> bool:
    """False if there is no such rule. Those of the configuration are removed there."""
    with state.transaction():
        if rule := suppressions(state, "NOT configured").get(number):
            state.rows("DELETE FROM suppressions WHERE id = ?", number)
            state.audit(now_s, actor, "unsuppress", f"rule {number}", str(rule))
            _hide_anew(state, now_s, "suppressed")
    return rule is not None


def set_configured(state: State, rules: Sequence[Suppression], now_s: float) -> None:
    """The configuration's rules apply to what was stored before them too."""
    wanted = [_columns(rule) for rule in rules if rule.expires_s is None or rule.expires_s > now_s]
    with state.transaction():
        bring_up_to_date(state, now_s)
        if wanted != [_columns(rule) for rule in suppressions(state, "configured").values()]:
            state.rows("DELETE FROM suppressions WHERE configured")
            for columns in wanted:
                state.insert("suppressions", configured=True, **columns)
            _hide_anew(state, now_s, "1")


def bring_up_to_date(state: State, now_s: float) -> None:
    """Show again what no rule hides any more. Whoever shows or acts on stored findings calls this first."""
    has_expired = state.value("SELECT 1 FROM suppressions WHERE expires_s <= ?", now_s)
    if not (has_expired or state.note("suppressions_changed")):
        return
    with state.transaction():
        for number, rule in suppressions(state, "expires_s IS NOT NULL").items():
            if rule.expires_s is not None and rule.expires_s <= now_s:
                state.rows("DELETE FROM suppressions WHERE id = ?", number)
                state.audit(rule.expires_s, "policy", "expired", f"rule {number}", str(rule))
        _hide_anew(state, now_s, "suppressed")
        state.set_note("suppressions_changed", False)


def _columns(rule: Suppression) -> dict[str, Any]:
    return {name: getattr(rule, name) for name in (*_PLAIN_FIELDS, "max_severity", "expires_s")}


def _hide_anew(state: State, now_s: float, condition: str) -> None:
    rules = in_force(state, now_s)
    for finding in _findings(state, condition):
        statement = "UPDATE findings SET suppressed = ?1 WHERE id = ?2 AND suppressed != ?1"
        state.rows(statement, rules.hides(finding), finding.id)


def _findings(state: State, condition: str, *values: Any) -> list[Finding]:
    """With only as much of the evidence as a rule looks at."""
    possible_login = "SELECT json_extract(document, '$.possible_login') FROM evidence WHERE evidence.id = findings.id"
    statement = f"SELECT *, iif(kind = 'brute_force', ({possible_login}), 0) AS possible_login FROM findings"
    rows = state.rows(f"{statement} WHERE {condition}", *values)
    return [as_finding(row, {"possible_login": row["possible_login"]}) for row in rows]
