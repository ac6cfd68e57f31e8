"""How the sensor is doing: what it last said of itself, and what the state shows."""

import fcntl
import shutil
from contextlib import AbstractContextManager
from typing import Any

from flowwarden.model.finding import Severity
from flowwarden.model.ingest_stats import DROPPED
from flowwarden.model.wording import duration
from flowwarden.state import outbox
from flowwarden.state.database import State
from flowwarden.state.finding_rows import CURRENT, STANDING

SILENT_AFTER_S = 60
_LEAST_FREE_BYTES = 2**22
_ALIVE = "alive"
# The pauses between the latest runs of --once show its timer's period. Until there are enough, it may be a day.
_KEPT_PAUSES, _ASSUMED_PAUSE_S = 10, 86400


def alive(state: State) -> AbstractContextManager[None]:
    """Held by a running watch. The kernel lets go of it however the process ends."""
    return state.lock(_ALIVE)


def _has_died(state: State) -> bool:
    try:
        with (state.folder / f".{_ALIVE}.lock").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            # Asked again under the lock, since watch may have ended properly a moment ago.
            return state.note("sensor", {}).get("mode") == "watching"
    except OSError:
        return False


def pauses_so_far(state: State, now_s: float) -> list[float]:
    """For the sensor's note of a run of --once that begins now."""
    last = state.note("sensor", {})
    if "pauses_s" not in last:
        return [_ASSUMED_PAUSE_S]
    return [*last["pauses_s"], round(now_s - last["updated_s"])][-_KEPT_PAUSES:]


def note_failed_start(state: State, cause: str) -> None:
    """Or a timer whose source has gone would look as well as its last good run."""
    state.set_note("sensor", state.note("sensor", {}) | {"problems": [f"watch could not start: {cause}"]})


def _not_running(state: State, now_s: float, sensor: dict[str, Any]) -> str | None:
    """One run of detect is complete in itself, so its age is no problem."""
    mode, silent_s = sensor.get("mode"), now_s - sensor.get("updated_s", now_s)
    if mode == "stopped":
        return "watch has stopped"
    if mode == "watching" and _has_died(state):
        return "watch is down: it was killed, or crashed"
    if mode == "watching" and silent_s > SILENT_AFTER_S:
        return f"watch has stored nothing for {silent_s:,.0f} s: it is down or stuck"
    if mode == "once" and silent_s > 2 * max(sensor["pauses_s"]) + SILENT_AFTER_S:
        return f"watch --once has not run for {duration(silent_s)}, which is longer than usual"
    return None


def problems_of(state: State, now_s: float, sensor: dict[str, Any] | None = None) -> list[str]:
    sensor = sensor or state.note("sensor", {})
    problems = list(sensor.get("problems", []))
    if absence := _not_running(state, now_s, sensor):
        problems.insert(0, absence)
    if shutil.disk_usage(state.folder).free < _LEAST_FREE_BYTES:
        problems.append("the disk that holds the state is full")
    if failed := state.value("SELECT count(*) FROM blocks WHERE expires_s > ? AND status = 'failed'", now_s):
        problems.append(f"{failed:,} of the blocks failed; blocks list says why")
    stuck = {name: entry for name, entry in outbox.backlog(state).items() if entry["error"]}
    return problems + [f"{name}: {entry['waiting']:,} waiting: {entry['error']}" for name, entry in stuck.items()]


def health(state: State, now_s: float, sensor: dict[str, Any] | None = None) -> dict[str, Any]:
    """`sensor` is what a running watch says of itself. It is fresher than the stored one if the disk is full."""
    sensor = sensor or state.note("sensor", {})
    counts, problems = sensor.get("counts", {}), problems_of(state, now_s, sensor)
    blocks = state.pairs("SELECT status, count(*) FROM blocks WHERE expires_s > ? GROUP BY status", now_s)
    levels = state.pairs(f"SELECT level, count(*) FROM findings WHERE {CURRENT} GROUP BY level")
    is_live = sensor.get("mode") == "watching" and sensor.get("clock_us")
    return {
        "healthy": not problems,
        "problems": problems,
        **{name: sensor.get(name) for name in ("mode", "updated_s", "sources", "local", "learning", "contacts")},
        "lag_s": max(round(now_s - sensor["clock_us"] / 1e6, 1), 0) if is_live else None,
        **{name: counts.get(name, 0) for name in ("packets", "records", "flows")},
        "dropped_packets": counts.get("skipped", {}).get(DROPPED, 0),
        **{name: counts.get(name, {}) for name in ("skipped", "bad_rows")},
        **{name: sensor.get(name, []) for name in ("unreadable", "lacking")},
        "suppressed": state.value(f"SELECT count(*) FROM findings WHERE suppressed AND {STANDING}"),
        "findings": {severity.value: levels.get(severity.level, 0) for severity in Severity},
        "blocks": blocks,
        "outbox": {name: entry["waiting"] for name, entry in outbox.backlog(state).items()},
    }
