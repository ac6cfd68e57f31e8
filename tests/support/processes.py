"""Running flowwarden as users do, and waiting for what it does."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from threading import Event, Thread

import flowwarden
from flowwarden.state.database import State
from flowwarden.state.findings import stored_findings
from flowwarden.state.health import problems_of

FLOWWARDEN = [sys.executable, "-m", "flowwarden"]
# Root may open anything, unless it gives that up.
BOUND_BY_PERMISSIONS = [] if os.geteuid() else ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"]


def eventually(condition, within_s=30):
    deadline = time.monotonic() + within_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


@contextmanager
def running(*arguments, until=None, **options):
    """`until` is what it says on standard error once it is ready."""
    with subprocess.Popen(list(map(str, arguments)), stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            said = []
            while until and (not said or until not in said[-1]):
                said.append(process.stderr.readline())
                assert said[-1], said
            process.said = said[-1:]
            yield process
        finally:
            process.kill()


@contextmanager
def watching(source, state, **options):
    """In a thread of this process. It has flushed when the block is over."""
    stopping, results = Event(), []
    thread = Thread(target=lambda: results.append(flowwarden.watch(source, state, stopping=stopping, **options)))
    thread.start()
    try:
        eventually(lambda: (state / "state.db").exists() and note(state, "sensor"))
        yield results
    finally:
        stopping.set()
        thread.join()


def note(folder, name):
    with State(folder) as state:
        return state.note(name)


def problems(folder):
    with State(folder) as state:
        return problems_of(state, time.time())


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def records_stored(folder):
    return (note(folder, "counts") or {}).get("records", 0)


def stored(folder):
    with State(folder) as state:
        return stored_findings(state)


def essence(findings):
    return sorted(
        (f.kind, f.severity, f.source or "", f.target or "", f.port or 0, f.flows, f.summary) for f in findings
    )
