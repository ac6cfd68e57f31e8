"""The findings are the same however the input is divided between runs.

They are compared whole, except for the id. That is made from a finding's first minute as it was first known, and stays.
"""

import json
import random
import shutil
import subprocess
import time
from collections import Counter, defaultdict
from dataclasses import replace

import polars as pl
import pytest

import flowwarden
from flowwarden.config import Config, Watching
from tests.support import renderers
from tests.support import traffic as t
from tests.support.packets import UDP
from tests.support.processes import FLOWWARDEN, records_stored, running, stored

HOURS, MIDNIGHT_S, HOUR_S = 40, 12 * 3600, 3600
# A baseline that `watch` learns is a model that `detect` does not have.
NOT_LEARNING = "[watch]\nlearning_hours = 0\n"


def connections(chance):
    """Most of the attacks cross a midnight or the edge of a period."""

    def across(edge_s, attack):
        times = [one.time_s for one in attack]
        return t.later(attack, edge_s - chance.uniform(min(times), max(times)))

    attacks = [
        t.periodic(period_s=300, calls=11 * HOURS, port=4444),
        t.later(t.periodic("10.0.0.30", "203.0.113.51", calls=200), 30 * HOUR_S),
        across(MIDNIGHT_S, t.scan(ports=40, gap_s=400)),
        across(MIDNIGHT_S, t.sweep()),
        across(MIDNIGHT_S + 86400, t.flood(attempts=3000)),
        across(6 * HOUR_S, t.guessing(sessions=120, gap_s=40)),
        across(MIDNIGHT_S + 86400, t.guessing("203.0.113.20", sessions=60, gap_s=200)),
        across(
            MIDNIGHT_S,
            [one for n in range(40) for one in t.later(t.guessing(f"192.0.2.{n + 20}", "10.0.0.6", 2), 20 * n)],
        ),
        [
            t.Connection(
                MIDNIGHT_S - 900, "10.0.0.40", "203.0.113.60", 443, sent=200_000_000, received=900, duration_s=1800
            )
        ],
        # Served, so no sweep, though the requests alone look like one.
        across(
            18 * HOUR_S,
            [replace(one, protocol=UDP, state="SF", sent=90, received=400) for one in t.sweep("10.0.0.31", port=161)],
        ),
    ]
    every = t.browsing(chance.randrange(100), flows=1500, hours=HOURS) + [one for attack in attacks for one in attack]
    return [replace(one, src_port=33000 + number % 27000) for number, one in enumerate(every)]


def by_hour(items, logged_s):
    hours = defaultdict(list)
    for item in items:
        hours[int(logged_s(item) // HOUR_S)].append(item)
    return [hours[hour] for hour in sorted(hours)]


def made_logs(form, folder):
    """A VPC record is delivered up to ten minutes late, so its reply may be in another file."""
    every = connections(chance := random.Random(form))
    if form == "zeek":
        texts = map(renderers.zeek, by_hour(every, lambda one: one.end_s))
    else:
        hours = by_hour(renderers.aws_records(every), lambda record: record["end"] + chance.uniform(0, 600))
        texts = (renderers.lines([" ".join(renderers.AWS_FIELDS), *renderers.aws_lines(hour)]) for hour in hours)
    for hour, text in enumerate(texts):
        (folder / f"{hour:02}.log").write_bytes(text)
    return [[path] for path in sorted(folder.iterdir())]


def real_zeek_logs(data):
    """The connections and the logins of each hour."""
    hours = defaultdict(list)
    for path in sorted((data / "flows/rita-cloud-vm").rglob("*.gz")):
        hours[path.parent.name, path.name.partition(".")[2]].append(path)
    return [hours[hour] for hour in sorted(hours)]


def real_vpc_logs(data, folder):
    days = sorted((data / "flows/rita-cloud-vm-as-vpc").iterdir())
    records = pl.concat(pl.read_csv(path, separator=" ") for path in days)
    for (hour,), of_hour in records.group_by(hour=pl.col("end") // HOUR_S):
        of_hour.write_csv(folder / f"{hour}.log", separator=" ")
    return [[path] for path in sorted(folder.iterdir())]


class Logs:
    def __init__(self, hours):
        self.hours = hours
        self.whole = flowwarden.detect(self.between(0, None))

    def between(self, first, end):
        return [path for hour in self.hours[first:end] for path in hour]

    def windows(self, hours, step):
        return [self.between(first, first + hours) for first in range(0, len(self.hours), step)]


@pytest.fixture(scope="module", params=["zeek", "vpc"])
def made(request, tmp_path_factory):
    logs = Logs(made_logs(request.param, tmp_path_factory.mktemp("logs")))
    assert {"beacon", "port_scan", "host_sweep", "flood", "brute_force", "exfiltration"} <= {
        one.kind for one in logs.whole
    }
    return logs


@pytest.fixture(scope="module", params=["zeek", "vpc"])
def real(request, data, tmp_path_factory):
    return Logs(real_zeek_logs(data) if request.param == "zeek" else real_vpc_logs(data, tmp_path_factory.mktemp("vm")))


def compared(findings):
    documents = [json.loads(json.dumps(finding.to_json() | {"id": None})) for finding in findings]
    return sorted(
        documents, key=lambda one: [str(one[name]) for name in ("kind", "source", "target", "port", "first_seen")]
    )


DIVISIONS = {
    "daily": lambda logs: logs.windows(24, 24),
    "hourly": lambda logs: logs.windows(1, 1),
    "overlapping": lambda logs: logs.windows(11, 7),
    "out of order": lambda logs: random.Random(0).sample(runs := logs.windows(5, 5), len(runs)),
}


@pytest.mark.parametrize("division", DIVISIONS)
def test_runs_of_detect_give_what_one_gives(made, division, tmp_path):
    flows = sum(flowwarden.detect(files, state=tmp_path).stats.flows for files in DIVISIONS[division](made))
    assert compared(stored(tmp_path)) == compared(made.whole)
    assert flows == made.whole.stats.flows or division == "overlapping"


def test_a_repeated_run_gives_the_same_and_changes_nothing(made, tmp_path):
    first, second = (flowwarden.detect(made.between(0, None), state=tmp_path) for _ in range(2))
    assert list(first) == list(second) == stored(tmp_path) == list(made.whole)
    assert (first.stats.known, second.stats.known) == (0, made.whole.stats.records)


def test_watch_with_restarts_and_kills_gives_what_detect_gives(made, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    (config := tmp_path / "c.toml").write_text(NOT_LEARNING)
    state, chance = tmp_path / "state", random.Random(0)
    arguments = [*FLOWWARDEN, "watch", folder, "--state", state, "--config", config]
    for number, files in enumerate(made.windows(7, 7)):
        if number % 2:
            with running(*arguments, until="Watching", stdout=subprocess.DEVNULL):
                for path in files:
                    shutil.copy(path, folder)
                    time.sleep(chance.uniform(0, 0.4))
        else:
            for path in files:
                shutil.copy(path, folder)
            flowwarden.watch(folder, state, config=config, once=True)
    flowwarden.watch(folder, state, config=config, once=True)
    assert compared(stored(state)) == compared(made.whole) and records_stored(state) == made.whole.stats.records


def test_hourly_runs_on_the_cloud_vm_differ_in_nothing_and_tell_of_each_finding_once(real, tmp_path):
    (config := tmp_path / "c.toml").write_text(f"[[outputs.file]]\npath = '{tmp_path}/sent'\nformat = 'json'")
    for files in real.windows(1, 1):
        flowwarden.detect(files, state=tmp_path / "state", config=config)
    assert compared(found := stored(tmp_path / "state")) == compared(real.whole)
    sent = Counter(
        (one["id"], one["severity"]) for one in map(json.loads, (tmp_path / "sent").read_text().splitlines())
    )
    assert set(sent.values()) == {1} and {one.id for one in found if one.severity != "low"} <= {one for one, _ in sent}


def test_watch_on_the_cloud_vm_differs_in_nothing(real, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    config, flows = Config(watch=Watching(learning_hours=0)), 0
    for number, files in enumerate(real.windows(17, 17)):
        for place, path in enumerate(files):
            shutil.copy(path, folder / f"{number}-{place}-{path.name}")
        flows += flowwarden.watch(folder, tmp_path / "state", config=config, once=True).flows
    assert compared(stored(tmp_path / "state")) == compared(real.whole) and flows == real.whole.stats.flows
