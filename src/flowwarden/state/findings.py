"""Stored findings. Judging the same behaviour again updates it, and its id stays."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from flowwarden.model.contact import DAY_US
from flowwarden.model.finding import Finding, moment_of
from flowwarden.state import verdicts
from flowwarden.state.database import State
from flowwarden.state.finding_matches import Match, matched
from flowwarden.state.finding_rows import CURRENT, SEVERITIES, STANDING, as_columns, as_finding
from flowwarden.state.suppressions import in_force

WORST_FIRST = "level DESC, weight DESC, id"
_LISTED = "(SELECT value FROM json_each(?))"


@dataclass(frozen=True)
class Alert:
    """A finding that is new or has become more severe."""

    finding: Finding
    stored_s: float
    updated_s: float

    @property
    def is_new(self) -> bool:
        return self.stored_s == self.updated_s


@dataclass(frozen=True)
class Judged:
    """These UTC days, counted from 1970, were judged in full for these kinds: for these sources, and for many together."""

    days: Collection[int]
    kinds: Collection[str]
    sources: Collection[str]


def store_findings(
    state: State,
    findings: Iterable[Finding],
    now_s: float,
    may_lower: bool = True,
    forgotten_days: Collection[int] = (),
) -> list[Alert]:
    """Each is given the id of the stored finding that it continues.

    Without `may_lower`, severities only rise: the judge did not see everything that could have raised them.
    A finding keeps what it had on `forgotten_days`, which the judge could not see either.
    """
    with state.transaction():
        matches = matched(state, list(findings))
        revised = [
            (match, finding) for match in matches if (finding := _revised(state, match, may_lower, forgotten_days))
        ]
        changed, campaigns = _store(state, revised, now_s)
        kept = {match.id for match in matches}
        for match in matches:
            match.finding.id = match.id
            _supersede_parts(state, match, kept)
        unsent = _mark_sent(state, [alert.finding.id for alert in changed])
        # A finding that has spread has left the campaign that it was in.
        left = {row["campaign_key"] for match, _ in revised for row in match.candidates}
        named = {key for key in left.union(campaigns) if _name_campaign(state, key)}
    for alert, key in zip(changed, campaigns, strict=True):
        alert.finding.campaign = key if key in named else None
    return [alert for alert in changed if alert.finding.id in unsent]


def _revised(state: State, match: Match, may_lower: bool, forgotten_days: Collection[int]) -> Finding | None:
    """The finding as it is to be stored, or None if the stored one stays as it is."""
    finding, stored = match.finding, match.stored
    if stored is None:
        # Logs of a forgotten day, given again, show a piece of a finding that no longer has them to join.
        is_piece = match.first_us is not None and match.first_us // DAY_US in forgotten_days
        return None if is_piece and any(map(match.lies_within, match.candidates)) else finding
    level, flows, first_us = finding.severity.level, finding.flows, match.first_us
    # Where the history lacks the beginning of a finding, a judge only adds its end.
    is_forgotten = stored["first_us"] is not None and stored["first_us"] // DAY_US in forgotten_days
    if is_forgotten or (stored["is_migrated"] and flows < stored["flows"]):
        if first_us is None or (flows <= stored["flows"] and (match.last_us or 0) <= stored["last_us"]):
            return None
        may_lower, flows, first_us = False, max(flows, stored["flows"]), min(first_us, stored["first_us"])
    if not may_lower:
        level = max(level, stored["level"])
    now = {
        "scope": finding.scope,
        "source": finding.source,
        "target": finding.target,
        "port": finding.port,
        "level": level,
        "flows": flows,
        "first_us": first_us,
        "last_us": match.last_us,
        "summary": finding.summary,
        "superseded_by": None,
        "withdrawn_s": None,
    }
    is_same = all(stored[name] == value for name, value in now.items())
    if is_same and not (may_lower and _has_new_evidence(state, match)):
        return None
    return replace(finding, id=stored["id"], severity=SEVERITIES[level], flows=flows, first_seen=moment_of(first_us))


def _has_new_evidence(state: State, match: Match) -> bool:
    return state.value("SELECT document FROM evidence WHERE id = ?", match.id) != json.dumps(match.finding.evidence)


def _store(state: State, revised: list[tuple[Match, Finding]], now_s: float) -> tuple[list[Alert], list[str]]:
    """Returns what an alert of each would say, and the key of its campaign."""
    rules = in_force(state, now_s)
    rows: list[dict[str, Any]] = [as_columns(finding) | {"suppressed": rules.hides(finding)} for _, finding in revised]
    _name_evident_campaigns(rows)
    alerts, new_rows = [], []
    for (match, finding), columns in zip(revised, rows, strict=True):
        if match.stored:
            alerts.append(_update(state, finding, columns, now_s))
        else:
            alerts.append(Alert(finding, now_s, now_s))
            new_rows.append(columns | {"id": finding.id, "stored_s": now_s, "updated_s": now_s})
    state.insert_many("findings", new_rows)
    state.insert_many("evidence", [{"id": one.id, "document": json.dumps(one.evidence)} for _, one in revised])
    return alerts, [columns["campaign_key"] for columns in rows]


def _name_evident_campaigns(rows: list[dict[str, Any]]) -> None:
    """Before they are stored, since changing many rows afterwards would take as long again."""
    sources: defaultdict[str, set[str | None]] = defaultdict(set)
    for columns in rows:
        sources[columns["campaign_key"]].add(columns["source"])
    for columns in rows:
        if len(sources[columns["campaign_key"]]) > 1:
            columns["campaign"] = columns["campaign_key"]


def _update(state: State, finding: Finding, columns: dict[str, Any], now_s: float) -> Alert:
    (before,) = state.rows("SELECT * FROM findings WHERE id = ?", finding.id)
    # Security Hub ignores an update unless it is strictly later.
    updated_s = max(now_s, before["updated_s"] + 0.001)
    state.update("findings", finding.id, updated_s=updated_s, superseded_by=None, **columns)
    if before["withdrawn_s"] is not None:
        verdicts.reinstate(state, finding.id, now_s)
    if verdicts.reopen_if_worse(state, before, finding, now_s):
        state.update("findings", finding.id, sent_level=None)
    return Alert(finding, before["stored_s"], updated_s)


def _mark_sent(state: State, ids: list[str]) -> set[str]:
    """Returns those that are shown, and have not been told of at their severity."""
    is_unsent = "NOT suppressed AND verdict IS NOT 'dismissed' AND (sent_level IS NULL OR sent_level < level)"
    unsent = [
        one for (one,) in state.rows(f"SELECT id FROM findings WHERE id IN {_LISTED} AND {is_unsent}", json.dumps(ids))
    ]
    state.rows(f"UPDATE findings SET sent_level = level WHERE id IN {_LISTED}", json.dumps(unsent))
    return set(unsent)


def _supersede_parts(state: State, whole: Match, kept: set[str]) -> None:
    """Late records can join two findings, and a sweep of one port can grow into a sweep of many."""
    candidates: list[sqlite3.Row] = whole.candidates
    if whole.finding.kind == "host_sweep" and whole.finding.port is None:
        sweeps = "SELECT * FROM findings WHERE (key = ? OR source = ?) AND kind = 'host_sweep'"
        candidates = state.rows(sweeps, whole.finding.key, whole.finding.source)
    for part in candidates:
        if part["id"] not in kept and part["superseded_by"] is None and whole.covers(part):
            joining = "UPDATE findings SET superseded_by = ? WHERE id = ?2 OR superseded_by = ?2"
            state.rows(joining, whole.id, part["id"])
            verdicts.inherit(state, whole.id, part["id"])


def withdraw_others(state: State, kept: Collection[str], judged: Judged, now_s: float) -> list[Finding]:
    """Withdraws the findings that lie wholly within what was judged and whose ids are not `kept`, and returns them."""
    within = (
        "SELECT * FROM findings INDEXED BY findings_by_time WHERE last_us >= ?1 AND last_us < ?2 AND first_us >= ?1 "
        f"AND {STANDING} AND NOT is_migrated AND kind IN {_LISTED}"
    )
    kinds = json.dumps(list(judged.kinds))
    with state.transaction():
        cleared = [
            row
            for days in _stretches(judged.days)
            for row in state.rows(within, days.start * DAY_US, days.stop * DAY_US, kinds)
            if row["id"] not in kept and (row["source"] is None or row["source"] in judged.sources)
        ]
        for row in cleared:
            verdicts.withdraw(state, row["id"], now_s)
        for key in {row["campaign_key"] for row in cleared}:
            _name_campaign(state, key)
    return [as_finding(row, {}) for row in cleared if not row["suppressed"]]


def _stretches(days: Collection[int]) -> Iterator[range]:
    """The runs of days without a gap."""
    known = set(days)
    firsts, lasts = (sorted(day for day in known if day + step not in known) for step in (-1, 1))
    return (range(first, last + 1) for first, last in zip(firsts, lasts, strict=True))


def _name_campaign(state: State, key: str) -> bool:
    sources = state.rows(f"SELECT DISTINCT source FROM findings WHERE campaign_key = ? AND {STANDING} LIMIT 2", key)
    if len(sources) > 1:
        state.rows("UPDATE findings SET campaign = ?1 WHERE campaign_key = ?1 AND campaign IS NULL", key)
    else:
        state.rows("UPDATE findings SET campaign = NULL WHERE campaign_key = ?1 AND campaign = ?1", key)
    return len(sources) > 1


def stored_findings(state: State, condition: str = CURRENT, *values: Any) -> list[Finding]:
    """Worst first."""
    statement = f"SELECT * FROM findings JOIN evidence USING (id) WHERE {condition} ORDER BY {WORST_FIRST}"
    return [as_finding(row, json.loads(row["document"])) for row in state.rows(statement, *values)]
