"""Findings to and from the rows of their table."""

import json
import sqlite3
from typing import Any

from flowwarden.model.evidence import Evidence
from flowwarden.model.finding import Finding, Severity, moment_of, time_us_of
from flowwarden.state.database import State
from flowwarden.triage.ranking import campaign_of, weight_of

# Neither part of a larger finding, nor cleared by later records.
STANDING = "superseded_by IS NULL AND withdrawn_s IS NULL"
# What lists show unless asked otherwise.
CURRENT = f"{STANDING} AND NOT suppressed"
WITHDRAWN = "superseded_by IS NULL AND withdrawn_s IS NOT NULL"
SEVERITIES = list(Severity)
_PLAIN_FIELDS = ("key", "kind", "scope", "source", "target", "port", "flows", "summary")


def as_columns(finding: Finding) -> dict[str, Any]:
    return {
        **{name: getattr(finding, name) for name in _PLAIN_FIELDS},
        "level": finding.severity.level,
        "weight": weight_of(finding),
        "local_host": finding.local_host,
        "direction": finding.direction,
        "campaign_key": campaign_of(finding),
        "campaign": None,
        "first_us": time_us_of(finding.first_seen),
        "last_us": time_us_of(finding.last_seen),
    }


def as_finding(row: sqlite3.Row, evidence: Evidence) -> Finding:
    return Finding(
        **{name: row[name] for name in ("id", *_PLAIN_FIELDS)},
        severity=SEVERITIES[row["level"]],
        first_seen=moment_of(row["first_us"]),
        last_seen=moment_of(row["last_us"]),
        evidence=evidence,
        campaign=row["campaign"],
    )


def with_evidence(state: State, row: sqlite3.Row) -> Finding:
    return as_finding(row, json.loads(state.value("SELECT document FROM evidence WHERE id = ?", row["id"])))
