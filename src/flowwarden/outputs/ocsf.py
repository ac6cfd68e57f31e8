"""Findings as OCSF Detection Findings."""

from typing import Any

from flowwarden.model.finding import Finding, time_us_of
from flowwarden.model.kinds import KINDS, Analytic

SCHEMA_VERSION = "1.8.0"
_CATEGORY, _CLASS, _CREATE, _UPDATE, _NEW, _LOW = 2, 2004, 1, 2, 1, 2
_DIRECTIONS = {"inbound": 1, "outbound": 2, "internal": 3}
_ANALYTICS = {Analytic.RULE: 1, Analytic.BEHAVIOURAL: 2, Analytic.STATISTICAL: 3, Analytic.LEARNING: 4}


def as_ocsf(finding: Finding, now_s: float, is_new: bool = True) -> dict[str, Any]:
    activity, evidence = _CREATE if is_new else _UPDATE, finding.evidence
    first_ms, last_ms = (time_us_of(time) // 1000 if time else None for time in (finding.first_seen, finding.last_seen))  # type: ignore[operator]
    technique, resource = evidence.get("attack", {}), evidence.get("resource", {})
    event = {
        "category_uid": _CATEGORY,
        "class_uid": _CLASS,
        "activity_id": activity,
        "type_uid": _CLASS * 100 + activity,
        "time": last_ms or round(now_s * 1000),
        "start_time": first_ms,
        "end_time": last_ms,
        "severity_id": _LOW + finding.severity.level,
        "severity": finding.severity.title(),
        "status_id": _NEW,
        "count": finding.flows,
        "message": finding.summary,
        "metadata": {
            "version": SCHEMA_VERSION,
            "product": {"name": "flowwarden", "vendor_name": "flowwarden"},
            "correlation_uid": finding.campaign,
        },
        "finding_info": {
            "uid": finding.id,
            "title": finding.title,
            "desc": finding.summary,
            "types": [finding.kind],
            "first_seen_time": first_ms,
            "last_seen_time": last_ms,
            "analytic": {"name": finding.kind, "type_id": _ANALYTICS[KINDS[finding.kind].analytic]},
            "attacks": [{"technique": {"uid": technique["id"], "name": technique["name"]}}]
            if technique.get("id")
            else [],
        },
        "evidences": [
            {
                "src_endpoint": {"ip": finding.source},
                "dst_endpoint": finding.target and {"ip": finding.target, "port": finding.port},
                "connection_info": {"direction_id": _DIRECTIONS.get(evidence.get("direction", ""), 0)},
            }
        ],
        "resources": [
            {"uid": value, "type": name.removesuffix("_id")} for name, value in resource.items() if name.endswith("_id")
        ],
    }
    return _without_unknowns(event) | {"unmapped": {"evidence": evidence}}


def _without_unknowns(value: Any) -> Any:
    """OCSF leaves out what it does not know."""
    if isinstance(value, list):
        return [_without_unknowns(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: kept for key, item in value.items() if (kept := _without_unknowns(item)) not in (None, {}, [])}
