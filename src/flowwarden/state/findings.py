"""Stored findings. Judging the same incident again updates it, and its id stays."""

import json
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from flowwarden.model.finding import Finding, moment_of, time_us_of
from flowwarden.state import verdicts
from flowwarden.state.database import State
from flowwarden.state.finding_rows import SEVERITIES, as_columns, as_finding
from flowwarden.state.suppressions import in_force
from flowwarden.triage.ranking import campaign_of

# What lists show unless asked otherwise.
CURRENT = "superseded_by IS NULL AND NOT suppressed"
WORST_FIRST = "level DESC, weight DESC, id"


@dataclass(frozen=True)
class Alert:
    """A finding that is new or has become more severe."""

    finding: Finding
    stored_s: float
    updated_s: float

    @property
    def is_new(self) -> bool:
        return self.stored_s == self.updated_s


def store_findings(state: State, findings: Iterable[Finding], now_s: float, may_lower: bool = True) -> list[Alert]:
    """Without `may_lower`, severities only rise: the judge did not see everything that could have raised them."""
    changed, kept = [], {}
    with state.transaction():
        rules = in_force(state, now_s)
        was_empty = state.value("SELECT 1 FROM findings LIMIT 1") is None
        for finding in findings:
            stored = None if was_empty else _same_incident(state, finding)
            if stored is not None:
                finding = _continued(stored, finding, may_lower)
            kept[finding.id] = finding
            if stored is None or _differs(stored, finding):
                changed.append(_store(state, finding, stored, rules.hides(finding), now_s))
        if not was_empty:
            for finding in kept.values():
                _supersede_parts(state, finding, kept)
        alerts = [alert for alert in changed if _mark_sent(state, alert.finding)]
        named = {key for key in {campaign_of(alert.finding) for alert in changed} if _name_campaign(state, key)}
    for alert in alerts:
        alert.finding.campaign = key if (key := campaign_of(alert.finding)) in named else None
    return alerts


def _store(state: State, finding: Finding, stored: sqlite3.Row | None, is_hidden: bool, now_s: float) -> Alert:
    columns = as_columns(finding) | {"suppressed": is_hidden}
    state.insert("evidence", id=finding.id, document=json.dumps(finding.evidence))
    if stored is None:
        state.insert("findings", id=finding.id, stored_s=now_s, updated_s=now_s, **columns)
        return Alert(finding, now_s, now_s)
    # Security Hub ignores an update unless it is strictly later.
    updated_s = max(now_s, stored["updated_s"] + 0.001)
    state.update("findings", finding.id, updated_s=updated_s, superseded_by=None, **columns)
    if verdicts.reopen_if_worse(state, stored, finding, now_s):
        state.update("findings", finding.id, sent_level=None)
    return Alert(finding, stored["stored_s"], updated_s)


def _mark_sent(state: State, finding: Finding) -> bool:
    """True if it is shown, and has not been told of at this severity."""
    unsent = "NOT suppressed AND verdict IS NOT 'dismissed' AND (sent_level IS NULL OR sent_level < level)"
    return bool(state.change(f"UPDATE findings SET sent_level = level WHERE id = ? AND {unsent}", finding.id))


def _same_incident(state: State, finding: Finding) -> sqlite3.Row | None:
    rows = state.rows(
        "SELECT * FROM findings WHERE id = ? OR key = ? AND first_us <= ? AND last_us >= ? "
        "ORDER BY superseded_by IS NOT NULL, stored_s, rowid",
        finding.id,
        finding.key,
        time_us_of(finding.last_seen),
        time_us_of(finding.first_seen),
    )
    return rows[0] if rows else None


def _continued(stored: sqlite3.Row, finding: Finding, may_lower: bool) -> Finding:
    """The judge may have forgotten how the incident began."""
    is_whole = finding.flows >= stored["flows"]
    if not is_whole and time_us_of(finding.last_seen) == stored["last_us"]:
        return replace(as_finding(stored, {}), key=finding.key)
    severity = finding.severity if is_whole and may_lower else SEVERITIES[max(finding.severity.level, stored["level"])]
    times: list[datetime] = [time for time in (finding.first_seen, moment_of(stored["first_us"])) if time]
    first_seen = finding.first_seen if is_whole else min(times, default=None)
    flows = max(finding.flows, stored["flows"])
    return replace(finding, id=stored["id"], severity=severity, first_seen=first_seen, flows=flows)


def _differs(stored: sqlite3.Row, finding: Finding) -> bool:
    now = finding.severity.level, finding.flows, time_us_of(finding.last_seen), finding.summary, None
    is_older = (time_us_of(finding.last_seen) or 0) < (stored["last_us"] or 0) and finding.flows <= stored["flows"]
    before = tuple(stored[name] for name in ("level", "flows", "last_us", "summary", "superseded_by"))
    return bool(finding.evidence) and now != before and not is_older


def _supersede_parts(state: State, whole: Finding, kept: dict[str, Finding]) -> None:
    """Late records can join two incidents, and a sweep of one port can grow into a sweep of many."""
    is_broad = whole.kind == "host_sweep" and whole.port is None
    parts = state.rows(
        "SELECT id FROM findings WHERE (key = ? OR source = ?) AND kind = ? AND +first_us >= ? AND +last_us <= ? "
        "AND +superseded_by IS NULL",
        whole.key,
        whole.source if is_broad else None,
        whole.kind,
        time_us_of(whole.first_seen),
        time_us_of(whole.last_seen),
    )
    for (part,) in parts:
        if part not in kept:
            state.rows("UPDATE findings SET superseded_by = ? WHERE id = ?2 OR superseded_by = ?2", whole.id, part)
            verdicts.inherit(state, whole, part)


def _name_campaign(state: State, key: str) -> bool:
    sources = state.rows("SELECT DISTINCT source FROM findings WHERE campaign_key = ? LIMIT 2", key)
    if len(sources) > 1:
        state.rows("UPDATE findings SET campaign = ?1 WHERE campaign_key = ?1 AND campaign IS NULL", key)
    return len(sources) > 1


def stored_findings(state: State, condition: str = CURRENT, *values: Any) -> list[Finding]:
    """Worst first."""
    statement = f"SELECT * FROM findings JOIN evidence USING (id) WHERE {condition} ORDER BY {WORST_FIRST}"
    return [as_finding(row, json.loads(row["document"])) for row in state.rows(statement, *values)]
