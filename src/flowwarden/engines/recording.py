"""Results into a state folder, and the blocking settings that the folder remembers."""

import json
import os
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flowwarden.config import Config
from flowwarden.flows.tally import Tally
from flowwarden.outputs.courier import deliver, post_news
from flowwarden.response.responder import Responder
from flowwarden.response.settings import Response
from flowwarden.state.database import State
from flowwarden.state.findings import store_findings
from flowwarden.state.suppressions import set_configured

if TYPE_CHECKING:
    from flowwarden.engines.analysis import Detection

_DELIVERY_S = 120
MOST_NAMED_FILES = 20


def record(
    result: "Detection", hosts: dict[str, dict[str, Any]], folder: str | os.PathLike[str], config: Config
) -> None:
    """Store what `detect` found, and send the news. What cannot be sent waits for the next run."""
    destinations = config.destinations()
    with State(folder, create=True) as state, state.lock("watch", "watch is running on this state; use another folder"):
        with state.transaction():
            set_configured(state, config.suppress)
            post_news(state, destinations, store_findings(state, result.findings, time.time()))
            store_hosts(state, hosts)
            state.set_note("sensor", sensor_note("batch", result.tally, result.local.description, result.suppressed))
            remember(state, config.response, result.local.networks)
        for destination in destinations:
            deliver(state, destination, time.time() + _DELIVERY_S)


def write_report(result: "Detection", hosts: dict[str, dict[str, Any]], path: Path) -> None:
    """The report shows the console's views, so it is made from a state too."""
    from flowwarden.views.report import report_html

    with tempfile.TemporaryDirectory(prefix="flowwarden-") as folder:
        record(result, hosts, folder, Config())
        with State(folder) as state:
            path.write_text(report_html(state), "utf-8")


def store_hosts(state: State, profiles: dict[str, dict[str, Any]]) -> None:
    for address, profile in profiles.items():
        state.insert("hosts", address=address, profile=json.dumps(profile))


def sensor_note(mode: str, tally: Tally, local: str, suppressed: int) -> dict[str, Any]:
    return {
        "mode": mode,
        "updated_s": time.time(),
        "counts": tally.counts(),
        "unreadable": [*tally.bad_row_places, *tally.unreadable][-MOST_NAMED_FILES:],
        "lacking": sorted(tally.lacking),
        "local": local,
        "suppressed": suppressed,
    }


def remember(state: State, settings: Response, local: list[str]) -> None:
    """So that a block can be lifted in a hurry, without the configuration."""
    state.set_note("local", local)
    if settings != Response():
        state.set_note("response", asdict(settings))


def responder_for(state: State, config: Config | None, enforcer: str | None, is_adding: bool = True) -> Responder:
    """What is not given is as `watch` or `detect` last had it."""
    from pydantic import TypeAdapter

    stated = config is not None and config.response != Response()
    settings = (
        config.response if config and stated else TypeAdapter(Response).validate_python(state.note("response", {}))
    )
    if enforcer and is_adding:
        settings.enforcer(enforcer).prepare()
        # Whoever removes these blocks later will need the same firewall.
        state.set_note("response", asdict(settings))
    local = (config and config.local) or state.note("local", [])
    return Responder(state, settings, local, enforcer or state.note("enforcer"))
