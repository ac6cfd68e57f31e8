"""The facts on each page."""

import json
from typing import Any

from flowwarden.context.services import ACCOUNT_SERVICES, LOGIN_SERVICES
from flowwarden.model import wording
from flowwarden.model.addresses import parse_network
from flowwarden.model.finding import Severity, moment_of
from flowwarden.response.policy import lack_of_grounds, offender
from flowwarden.state.blocks import Block, active_blocks
from flowwarden.state.database import State
from flowwarden.state.finding_rows import with_evidence
from flowwarden.state.health import health
from flowwarden.state.suppressions import would_hide
from flowwarden.state.verdicts import history
from flowwarden.triage.suppression import ExactSuppression
from flowwarden.views.advice import next_steps
from flowwarden.views.charts import Bars, picture_of, when
from flowwarden.views.listing import ACTIVE, Query, count_findings, list_findings

_ROWS, _HOST_FINDINGS, _MOST_STEPS = 6, 25, 60
_CANDIDATES = 500
_STEPS_S = (60, 300, 900, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400)
_HOUR_US = 3600 * 10**6


def overview(state: State, now_s: float) -> dict[str, Any]:
    hosts = state.rows(
        "SELECT local_host AS address, max(level) AS level, count(*) AS findings, group_concat(DISTINCT kind) AS kinds "
        f"FROM findings WHERE local_host IS NOT NULL AND {ACTIVE} GROUP BY local_host ORDER BY 2 DESC, 3 DESC, 1 LIMIT ?",
        _ROWS,
    )
    # Adding up every source would take too long, so the candidates are those of the largest findings.
    from_outside = f"direction IN ('inbound', 'external') AND {ACTIVE}"
    attackers = state.rows(
        "SELECT source AS address, max(level) AS level, count(*) AS findings, sum(flows) AS flows FROM findings "
        f"WHERE {from_outside} AND source IN (SELECT source FROM findings WHERE rowid IN "
        f"(SELECT rowid FROM findings WHERE {from_outside} ORDER BY level DESC, flows DESC LIMIT {_CANDIDATES})) "
        "GROUP BY source ORDER BY 2 DESC, 4 DESC, 1 LIMIT ?",
        _ROWS,
    )
    chart, levels = _findings_over_time(state, ACTIVE)
    return {
        "counts": {severity: levels.get(severity.level, 0) for severity in reversed(Severity)},
        "chart": chart,
        "worst": list_findings(state, Query(), _ROWS),
        "hosts": hosts,
        "attackers": attackers,
        "health": (sensor := health(state, now_s)),
        "suppressed": sensor["suppressed"],
    }


def _findings_over_time(state: State, condition: str, *values: Any) -> tuple[Bars | None, dict[int, int]]:
    """Also the number of findings at each level."""
    first_us, last_us = (state.value(f"SELECT {edge}(first_us) FROM findings") or 0 for edge in ("min", "max"))
    step_us = _step_us(first_us, last_us)
    # One number to group by sorts faster than two.
    cells = state.pairs(
        f"SELECT coalesce(first_us / {step_us}, -1) * 4 + level, count(*) FROM findings WHERE {condition} GROUP BY 1",
        *values,
    )
    levels = {
        severity.level: sum(count for cell, count in cells.items() if cell % 4 == severity.level)
        for severity in Severity
    }
    if max(cells, default=-1) < 0:
        return None, levels
    steps = range(first_us // step_us, last_us // step_us + 1)
    series = {
        severity.value: [cells.get(4 * step + severity.level, 0) for step in steps] for severity in reversed(Severity)
    }
    return _over_time(f"Findings begun in each {_length(step_us)}", series, steps, step_us), levels


def _step_us(first_us: int, last_us: int) -> int:
    least_s = (last_us - first_us) / 1e6 / _MOST_STEPS
    return 10**6 * next((step_s for step_s in _STEPS_S if step_s >= least_s), round(least_s))


def _length(step_us: int) -> str:
    return {60: "minute", 3600: "hour", 86400: "day"}.get(step_us // 10**6) or wording.duration(step_us / 1e6)


def _over_time(title: str, series: dict[str, list[int]], steps: range, step_us: int) -> Bars:
    labels = [when(step * step_us) for step in steps]
    return Bars(title, series, labels[0], when(steps.stop * step_us), labels=labels)


def finding(state: State, finding_id: str, now_s: float) -> dict[str, Any] | None:
    if not (rows := state.rows("SELECT * FROM findings WHERE id = ?", finding_id)):
        return None
    found = with_evidence(state, rows[0])
    members = count_findings(state, Query(campaign=found.campaign)) if found.campaign else 0
    return {
        "finding": found,
        "row": rows[0],
        "withdrawn": rows[0]["withdrawn_s"] and moment_of(round(rows[0]["withdrawn_s"] * 1e6)),
        "picture": picture_of(found),
        "steps": next_steps(found),
        "offender": (address := offender(found)),
        "blocks": _blocks_of(state, address, now_s) if address else [],
        "lack_of_grounds": lack_of_grounds(found),
        "members": members,
        "history": history(state, finding_id),
        "would_hide": len(would_hide(state, ExactSuppression.of(found))),
    }


def _blocks_of(state: State, address: str, now_s: float) -> list[Block]:
    network = parse_network(address)
    near = [block for block in active_blocks(state, now_s) if block.address == address or "/" in block.address]
    return [block for block in near if block.covers(network)]


def host(state: State, address: str, now_s: float) -> dict[str, Any]:
    profile = json.loads(state.value("SELECT profile FROM hosts WHERE address = ?", address) or "{}")
    query = Query(host=address)
    condition, values = query.condition()
    peers = profile.get("peers") or state.rows(
        "SELECT iif(source = ?1, target, source) AS peer, sum(flows) AS flows, sum(flows * (source IS ?1)) AS made "
        f"FROM findings WHERE {condition} GROUP BY 1 HAVING peer IS NOT NULL ORDER BY 2 DESC LIMIT 12",
        *values,
    )
    for service in profile.get("services", []):
        service["name"] = (LOGIN_SERVICES | ACCOUNT_SERVICES).get(service["port"]) if service["protocol"] == 6 else None
    chart, levels = _findings_over_time(state, condition, *values)
    return {
        "address": address,
        "is_local": bool(profile),
        "traffic": _traffic(profile["hours"]) if profile.get("hours") else None,
        "chart": chart,
        "services": profile.get("services", []),
        "peers": peers,
        "findings": list_findings(state, query, _HOST_FINDINGS),
        "total": sum(levels.values()),
        "blocks": _blocks_of(state, address, now_s),
    }


def _traffic(hours: list[dict[str, int]]) -> Bars:
    first_us, last_us = (edge(row["hour"] for row in hours) * _HOUR_US for edge in (min, max))
    step_us = max(_step_us(first_us, last_us), _HOUR_US)
    steps = range(first_us // step_us, last_us // step_us + 1)
    series = {"inbound": [0] * len(steps), "outbound": [0] * len(steps)}
    for row in hours:
        at = row["hour"] * _HOUR_US // step_us - steps.start
        series["inbound"][at] += row["flows"] - row["made"]
        series["outbound"][at] += row["made"]
    return _over_time(f"Flows in each {_length(step_us)}", series, steps, step_us)
