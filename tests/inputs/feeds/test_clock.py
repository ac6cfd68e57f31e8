import time

import polars as pl
import pytest

from flowwarden.inputs.feeds.clock import ClockCheck
from flowwarden.inputs.feeds.feed import Delivery
from flowwarden.model.flow import TIME
from flowwarden.model.ingest_stats import IngestStats
from tests.support import renderers, traffic
from tests.support.processes import append, eventually, problems, watching

HOUR_S = 3600


def problems_after(sightings):
    """Each is the seconds since the first, and how far the records then lie behind the clock."""
    stored, begin_s = {}, time.time()
    for elapsed_s, lag_s in sightings:
        records = pl.DataFrame({"end": [round((begin_s + elapsed_s - lag_s) * 1e6)]}).cast(TIME)
        # Each in a run of its own, as on a timer.
        check = ClockCheck("logs", stored)
        check.observe(Delivery("logs", [records], stats=IngestStats.of({"files": {"nfdump": 1}})), begin_s + elapsed_s)
        stored = check.to_json()
    return check.problems()


@pytest.mark.parametrize(
    ("hours", "words"), [(5, "5 h behind"), (-1, "1 h ahead of"), (-5.5, "5.5 h ahead of"), (-5.75, "6 h ahead of")]
)
def test_a_live_source_in_another_zone_is_a_problem(hours, words):
    (problem,) = problems_after([(0, hours * HOUR_S + 20), (300, hours * HOUR_S + 70)])
    assert f"nfdump records are about {words} the clock" in problem


HARMLESS = {
    "on time": [(0, 5), (300, 5)],
    "delivered late, as by AWS": [(0, 900), (600, 1100)],
    "one old file": [(0, 2 * HOUR_S)],
    "old files of one hour, copied in one by one": [(0, 2 * HOUR_S), (60, 2 * HOUR_S + 60)],
    "a quick replay": [(second, 2 * HOUR_S + 1000 - 30 * second) for second in range(30)],
    "last week's, replayed at its own pace": [(0, 168 * HOUR_S), (60, 168 * HOUR_S)],
    "put right": [(0, HOUR_S), (60, HOUR_S), (120, 3)],
}


@pytest.mark.parametrize("name", HARMLESS)
def test_late_and_replayed_logs_are_no_problem(name):
    assert not problems_after(HARMLESS[name])


def test_watch_shows_it_in_health_until_the_times_are_right(tmp_path, monkeypatch):
    def write_one(offset_s):
        flow = traffic.Connection(time.time() + offset_s - traffic.NOON_S, traffic.CLIENT, traffic.SERVER, 80)
        append(log, renderers.zeek_json([flow]))
        time.sleep(0.1)
        return problems(tmp_path / "state")

    monkeypatch.setattr("flowwarden.inputs.feeds.clock._STEADY_FOR_S", 1)
    (log := tmp_path / "conn.log").touch()
    with watching(log, tmp_path / "state"):
        assert "2 h ahead of the clock" in eventually(lambda: write_one(2 * HOUR_S), within_s=10)[0]
        eventually(lambda: not write_one(0), within_s=10)
