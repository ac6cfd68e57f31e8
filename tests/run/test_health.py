"""Whether a sensor that is not running is healthy, and that the command's status agrees with its JSON."""

import json
import shutil
import socket
import time
import urllib.error
import urllib.request

import pytest

import flowwarden
from flowwarden.outputs.metrics import serving_health
from flowwarden.state.database import StateError
from tests.support import traffic
from tests.support.processes import FLOWWARDEN, running, watching
from tests.support.renderers import zeek


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/conn.log").write_bytes(zeek(traffic.browsing(flows=20)))
    return tmp_path / "logs"


@pytest.fixture
def problems(command, tmp_path):
    def ask():
        result = command("health", "--state", tmp_path / "state")
        report = json.loads(result.out)
        assert (result.status, report["healthy"]) == ((1, False) if report["problems"] else (0, True))
        return report["problems"]

    return ask


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on."""

    def move(seconds):
        monkeypatch.setattr(time, "time", lambda earlier=time.time: earlier() + seconds)

    return move


def test_a_watch_that_has_stopped_is_not_healthy(logs, tmp_path, problems):
    with watching(logs, tmp_path / "state"):
        assert problems() == []
    assert problems() == ["watch has stopped"]


def test_a_watch_that_was_killed_is_not_healthy_from_that_moment(logs, tmp_path, problems):
    with running(*FLOWWARDEN, "watch", logs, "--state", tmp_path / "state", until="Local networks"):
        assert problems() == []
    assert problems() == ["watch is down: it was killed, or crashed"]


def test_runs_on_a_timer_are_healthy_until_two_are_missed(logs, tmp_path, problems, wait):
    for _ in range(11):
        flowwarden.watch(logs, tmp_path / "state", once=True)
        wait(600)
        assert problems() == []
    wait(700)
    assert "has not run" in problems()[0]


def test_a_run_on_a_timer_that_cannot_start_is_not_healthy(logs, tmp_path, problems, command):
    flowwarden.watch(logs, tmp_path / "state", once=True)
    shutil.rmtree(logs)
    assert command("watch", logs, "--state", tmp_path / "state", "--once").status == 2
    assert "no such file or folder" in problems()[0]


def test_one_run_of_detect_stays_healthy(logs, tmp_path, problems, wait):
    flowwarden.detect(logs, state=tmp_path / "state")
    wait(30 * 86400)
    assert problems() == []


def test_the_health_page_answers_when_the_state_cannot_be_read():
    def unreadable():
        raise StateError("state.db: database disk image is malformed")

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with serving_health(str(port), unreadable):
        assert "flowwarden_healthy 0" in urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        with pytest.raises(urllib.error.HTTPError, match="503") as refusal:
            urllib.request.urlopen(f"http://127.0.0.1:{port}/health")
        assert "malformed" in json.load(refusal.value)["problems"][0]
