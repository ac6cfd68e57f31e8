"""Stored findings. Judging the same incident again updates it, and its id stays."""

import json
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from flowwarden.findings.finding import Finding, Severity, moment_of, time_us_of
from flowwarden.findings.ranking import campaign_of, weight_of
from flowwarden.state.database import State
from flowwarden.state.suppressions import suppressions

# What lists show unless asked otherwise.
CURRENT = "superseded_by IS NULL AND NOT suppressed"
WORST_FIRST = "level DESC, weight DESC, id"
_SEVERITIES = list(Severity)


@dataclass(frozen=True)
class News:
    """A finding that is new or has become more severe."""

    finding: Finding
    stored_s: float
    updated_s: float

    @property
    def is_new(self) -> bool:
        return self.stored_s == self.updated_s


def store_findings(state: State, findings: Iterable[Finding], now_s: float, may_lower: bool = True) -> list[News]:
    """Without `may_lower`, severities only rise: the judge did not see everything that could have raised them."""
    news, kept, campaigns = [], {}, set()
    rules = list(suppressions(state).values())
    with state.transaction():
        was_empty = state.value("SELECT 1 FROM findings LIMIT 1") is None
        for finding in findings:
            stored = None if was_empty else _same_incident(state, finding)
            if stored is not None:
                finding = _continued(stored, finding, may_lower)
            kept[finding.id] = finding
            if stored is not None and not _differs(stored, finding):
                continue
            columns = _columns(finding) | {"suppressed": any(rule.matches(finding) for rule in rules)}
            stored_s = stored["stored_s"] if stored else now_s
            # Security Hub ignores an update unless it is strictly later.
            updated_s = max(now_s, stored["updated_s"] + 0.001) if stored else now_s
            if stored is None:
                state.insert("findings", id=finding.id, stored_s=stored_s, updated_s=updated_s, **columns)
            else:
                state.update("findings", finding.id, updated_s=updated_s, superseded_by=None, **columns)
            state.insert("evidence", id=finding.id, document=json.dumps(finding.evidence))
            campaigns.add(str(columns["campaign_key"]))
            is_news = stored is None or (finding.severity.level > stored["level"] and stored["verdict"] != "dismissed")
            if is_news and not columns["suppressed"]:
                news.append(News(finding, stored_s, updated_s))
        for finding in () if was_empty else kept.values():
            _supersede_parts(state, finding, kept)
        named = {key for key in campaigns if _name_campaign(state, key)}
    for entry in news:
        entry.finding.campaign = key if (key := campaign_of(entry.finding)) in named else None
    return news


def _same_incident(state: State, finding: Finding) -> sqlite3.Row | None:
    rows = state.rows(
        "SELECT * FROM findings WHERE id = ? OR key = ? AND first_us <= ? AND last_us >= ? ORDER BY stored_s, rowid",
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
    severity = finding.severity if is_whole and may_lower else _SEVERITIES[max(finding.severity.level, stored["level"])]
    times: list[datetime] = [time for time in (finding.first_seen, moment_of(stored["first_us"])) if time]
    first_seen = finding.first_seen if is_whole else min(times, default=None)
    flows = max(finding.flows, stored["flows"])
    return replace(finding, id=stored["id"], severity=severity, first_seen=first_seen, flows=flows)


def _differs(stored: sqlite3.Row, finding: Finding) -> bool:
    now = finding.severity.level, finding.flows, time_us_of(finding.last_seen), finding.summary, None
    is_older = (time_us_of(finding.last_seen) or 0) < (stored["last_us"] or 0) and finding.flows <= stored["flows"]
    before = tuple(stored[name] for name in ("level", "flows", "last_us", "summary", "superseded_by"))
    return bool(finding.evidence) and now != before and not is_older


def _columns(finding: Finding) -> dict[str, Any]:
    return {
        **{name: getattr(finding, name) for name in ("key", "kind", "source", "target", "port", "flows", "summary")},
        "level": finding.severity.level,
        "weight": weight_of(finding),
        "local_host": finding.local_host,
        "direction": finding.evidence.get("direction"),
        "campaign_key": campaign_of(finding),
        "campaign": None,
        "first_us": time_us_of(finding.first_seen),
        "last_us": time_us_of(finding.last_seen),
    }


def _supersede_parts(state: State, whole: Finding, kept: dict[str, Finding]) -> None:
    """Late records can join two incidents, and a sweep of one port can grow into a sweep of many."""
    is_broad = whole.kind == "host_sweep" and whole.port is None
    parts = state.rows(
        "SELECT id FROM findings WHERE (key = ? OR source = ?) AND kind = ? AND +first_us >= ? AND +last_us <= ?",
        whole.key,
        whole.source if is_broad else None,
        whole.kind,
        time_us_of(whole.first_seen),
        time_us_of(whole.last_seen),
    )
    for (part,) in parts:
        if part not in kept:
            state.update("findings", part, superseded_by=whole.id)


def _name_campaign(state: State, key: str) -> bool:
    sources = state.rows("SELECT DISTINCT source FROM findings WHERE campaign_key = ? LIMIT 2", key)
    if len(sources) > 1:
        state.rows("UPDATE findings SET campaign = ?1 WHERE campaign_key = ?1 AND campaign IS NULL", key)
    return len(sources) > 1


def as_finding(row: sqlite3.Row, evidence: dict[str, Any]) -> Finding:
    return Finding(
        **{name: row[name] for name in ("id", "key", "kind", "source", "target", "port", "flows", "summary")},
        severity=_SEVERITIES[row["level"]],
        first_seen=moment_of(row["first_us"]),
        last_seen=moment_of(row["last_us"]),
        evidence=evidence,
        campaign=row["campaign"],
    )


def with_evidence(state: State, row: sqlite3.Row) -> Finding:
    return as_finding(row, json.loads(state.value("SELECT document FROM evidence WHERE id = ?", row["id"])))


def stored_findings(state: State, condition: str = CURRENT, *values: Any) -> list[Finding]:
    """Worst first."""
    statement = f"SELECT * FROM findings JOIN evidence USING (id) WHERE {condition} ORDER BY {WORST_FIRST}"
    return [as_finding(row, json.loads(row["document"])) for row in state.rows(statement, *values)]


def set_verdict(state: State, finding_id: str, verdict: str | None, comment: str, actor: str, now_s: float) -> None:
    with state.transaction():
        state.update("findings", finding_id, verdict=verdict, comment=comment or None)
        state.audit(now_s, actor, verdict or "reopened", f"finding {finding_id}", comment)
