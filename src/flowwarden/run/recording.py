"""Results into a state folder."""

import json
import os
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flowwarden.config import Config
from flowwarden.errors import UnsentAlertsWarning
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.outputs.delivery import enqueue_alerts, finish_delivery, start_delivery
from flowwarden.run.remembered import remember_networks, remember_response, response_for
from flowwarden.state.database import State
from flowwarden.state.findings import store_findings
from flowwarden.state.suppressions import in_force, set_configured

if TYPE_CHECKING:
    from flowwarden.run.analysis import Detection

MOST_NAMED_FILES = 20


def record(
    result: "Detection", hosts: dict[str, dict[str, Any]], folder: str | os.PathLike[str], config: Config
) -> "Detection":
    """Store what `detect` found, and send the alerts. The result is without what the state's suppressions hide."""
    destinations, now_s = config.destinations(), time.time()
    with State(folder, create=True) as state, state.lock("watch", "watch is running on this state; use another folder"):
        with state.transaction():
            start_delivery(state, destinations)
            set_configured(state, config.suppress, now_s)
            enqueue_alerts(state, destinations, store_findings(state, [*result.findings, *result.hidden], now_s))
            result = result.without(in_force(state, now_s))
            store_hosts(state, hosts)
            problems = {"problems": result.stats.unreadable[-MOST_NAMED_FILES:]}
            state.set_note("sensor", sensor_note("batch", result.stats, result.local.description) | problems)
            remember_networks(state, "detect", result.local)
            if config.states_response:
                remember_response(state, response_for(state, config), config)
        return replace(result, unsent=finish_delivery(state, destinations))


def warn_if_unsent(unsent: list[str]) -> None:
    """What the exit status tells a shell, this tells a Python caller."""
    for line in unsent:
        warnings.warn(line, UnsentAlertsWarning, stacklevel=3)


def write_report(result: "Detection", hosts: dict[str, dict[str, Any]], path: Path) -> None:
    """The report shows the console's views, so it is made from a state too."""
    from flowwarden.views.report import report_html

    with tempfile.TemporaryDirectory(prefix="flowwarden-") as folder:
        record(replace(result, hidden=[]), hosts, folder, Config())
        with State(folder) as state:
            path.write_text(report_html(state, result.suppressed), "utf-8")


def store_hosts(state: State, profiles: dict[str, dict[str, Any]]) -> None:
    for address, profile in profiles.items():
        state.insert("hosts", address=address, profile=json.dumps(profile))


def sensor_note(mode: str, stats: IngestStats, local: str) -> dict[str, Any]:
    return {
        "mode": mode,
        "updated_s": time.time(),
        "counts": stats.counts(),
        "unreadable": [*stats.bad_row_places, *stats.unreadable][-MOST_NAMED_FILES:],
        "lacking": sorted(stats.lacking),
        "local": local,
    }
