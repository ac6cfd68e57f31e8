from pathlib import Path

import pytest

import flowwarden
from tests.support import traffic as t
from tests.support.renderers import zeek
from tests.support.tables import detect, source
from tests.support.traffic import OUTSIDER, SERVER, Connection

TOMORROW_S = 86400
AGENT = t.periodic(SERVER, "203.0.113.60", 10051, period_s=600, calls=140)
TRAINING = t.browsing(0, 3000, 24) + AGENT
NEXT_DAY = t.later(t.browsing(1, 3000, 24) + AGENT, TOMORROW_S)
DEPARTURES = {
    "new service": [Connection(0, OUTSIDER, SERVER, 2375, sent=900, received=4000)],
    "new destination port": [Connection(0, SERVER, "10.0.0.77", 445, sent=900, received=4000)],
    "upload": [Connection(0, SERVER, "192.0.2.1", 443, sent=3_000_000, received=4000)],
}


@pytest.fixture(scope="module")
def baseline():
    return flowwarden.learn_baseline(source(zeek(TRAINING)))


def serious(connections, model):
    return [
        finding
        for finding in detect(NEXT_DAY + t.later(connections, TOMORROW_S + 9000), models=[model])
        if finding.severity != "low"
    ]


def test_another_ordinary_day_is_quiet_and_what_was_always_there_is_demoted(baseline):
    assert [(finding.kind, finding.severity) for finding in detect(NEXT_DAY)] == [("beacon", "medium")]
    assert [(finding.kind, finding.severity) for finding in detect(NEXT_DAY, models=[baseline])] == [("beacon", "low")]


@pytest.mark.parametrize("name", DEPARTURES)
def test_a_departure_says_what_was_usual_and_what_was_seen(baseline, name):
    (finding,) = serious(DEPARTURES[name], baseline)
    assert (finding.kind, finding.evidence["departure"]) == ("unusual_activity", name)
    assert finding.evidence["usual"] and finding.evidence["seen"]


def test_an_odd_hour_has_a_high_novelty_score(baseline):
    crowd = [Connection(n / 3, f"198.18.{n % 9}.{n % 250}", SERVER, 443, sent=900, received=9000) for n in range(3000)]
    (finding,) = [
        f for f in detect(NEXT_DAY + t.later(crowd, TOMORROW_S), models=[baseline]) if f.kind == "unusual_activity"
    ]
    assert finding.evidence["departure"] == "novelty" and finding.evidence["seen"]["connections taken"] > 3000


def test_a_timer_to_a_new_peer_is_raised(baseline):
    assert [finding.kind for finding in serious(t.periodic(SERVER, "198.18.0.1"), baseline)] == ["beacon"]


def test_attacks_in_the_training_are_not_learned():
    attacks = t.sweep(SERVER) + DEPARTURES["upload"]
    tainted = flowwarden.learn_baseline(source(zeek(TRAINING + attacks)))
    assert {finding.evidence.get("departure") or finding.kind for finding in serious(attacks, tainted)} == {
        "host_sweep",
        "new destination port",
        "upload",
    }


def test_the_commands(command, tmp_path):
    (tmp_path / "a.log").write_bytes(zeek(TRAINING))
    (tmp_path / "b.log").write_bytes(zeek(DEPARTURES["new service"]))
    assert "1 host and 1 service" in command("baseline", tmp_path / "a.log", "-o", tmp_path / "m").err
    assert "port 2375" in command("detect", tmp_path / "b.log", "--model", tmp_path / "m").out
    assert (
        "use it with detect"
        in command("score", tmp_path / "b.log", "--model", tmp_path / "m", "-o", tmp_path / "o.csv").err
    )
    assert command("baseline", tmp_path / "a.log", "-o", tmp_path / "m", "--local", "172.16.0.0/12").status == 2


def test_a_baseline_of_format_1_opens():
    """The file was learned from `TRAINING`, and must never be made anew."""
    (finding,) = serious(DEPARTURES["upload"], Path(__file__).parents[1] / "stored/format-1.baseline")
    assert finding.evidence["departure"] == "upload"
