"""What one run makes of what another left: replies, final records, withdrawals, and days that have expired."""

import json
import shutil
import time
from dataclasses import replace

import polars as pl
import pytest

import flowwarden
from flowwarden.config import Config, Watching
from flowwarden.errors import FlowwardenError
from flowwarden.history.history import History
from flowwarden.history.tables import HistorySettings, Table
from flowwarden.inputs.feeds.feed import Delivery
from flowwarden.inputs.reader import FlowReader
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.response.blocked_traffic import OWN_BLOCK
from flowwarden.response.responder import Responder
from flowwarden.response.settings import Response
from flowwarden.run.analysis import Analysis
from flowwarden.run.live import LiveAnalysis
from flowwarden.state.blocks import Block, Status, active_blocks, add_block
from flowwarden.state.database import State
from tests.support import renderers
from tests.support import traffic as t
from tests.support.packets import UDP
from tests.support.processes import essence, eventually, records_stored, stored, watching
from tests.support.renderers import aws, zeek
from tests.support.tables import detect, kinds_and_sources, source
from tests.support.traffic import CLIENT, NOON_S, SERVER, Connection

GUESSER, HOUR_S, DAY_S = "203.0.113.8", 3600, 86400
SERVED = [replace(one, protocol=UDP, state="SF", sent=90, received=400) for one in t.sweep(port=161)]


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def requests_and_replies(connections):
    records, clients = list(renderers.aws_records(connections)), {one.src for one in connections}
    sides = ([one for one in records if (one["srcaddr"] in clients) == is_request] for is_request in (True, False))
    return [renderers.lines(renderers.aws_lines(side)) for side in sides]


def total(state, column):
    with State(state) as database:
        history = History(database, is_writer=False)
        return pl.concat(history.read_days(Table.CONTACTS, history.days(Table.CONTACTS)))[column].sum()


def run_once(logs, state):
    flowwarden.watch(logs, state, once=True)


def run_until_stopped(logs, state):
    lines = sum(path.read_bytes().count(b"\n") for path in logs.iterdir())
    with watching(logs, state):
        eventually(lambda: records_stored(state) == lines)


def run_detect(logs, state):
    flowwarden.detect(logs / "1.log", state=state)


@pytest.mark.parametrize("ago_s", [0, DAY_S])
@pytest.mark.parametrize(
    ("first", "second"), [(run_once, run_once), (run_until_stopped, run_once), (run_once, run_detect)]
)
def test_requests_in_one_run_meet_their_replies_in_the_next(logs, state, first, second, ago_s):
    connections = t.ending_now(SERVED + t.guessing(), ago_s)
    requests, replies = requests_and_replies(connections)
    (logs / "0.log").write_bytes(requests)
    first(logs, state)
    assert ago_s or stored(state) == []
    (logs / "1.log").write_bytes(replies)
    second(logs, state)
    assert essence(stored(state)) == essence(detect(connections, aws))
    assert kinds_and_sources(stored(state)) == {("brute_force", GUESSER)}


def test_a_withdrawn_finding_is_told_of_listed_and_unblocked_and_keeps_its_verdict(logs, state, command):
    requests, replies = requests_and_replies(t.ending_now(SERVED))
    (logs / "0.log").write_bytes(requests)
    (sweep,) = flowwarden.detect(logs, state=state)
    assert "No finding has been withdrawn" in command("findings", "--state", state, "--withdrawn").err
    with State(state) as database:
        database.rows("UPDATE findings SET verdict = 'confirmed'")
        for is_manual, network in [(False, "192.0.2.1/32"), (True, "192.0.2.2/32")]:
            block = Block(network, None, Status.DRY_RUN, "", sweep.id, 1, time.time(), time.time() + 600)
            add_block(database, replace(block, is_manual=is_manual), "policy")
    (logs / "1.log").write_bytes(replies)
    told = command("detect", logs, "--state", state).err
    assert f"Withdrawn, since the records and settings no longer show it: {sweep.title} ({sweep.id})" in told
    assert "Already in the history, and not counted again: 60." in told
    listed = command("findings", "--state", state, "--format", "json")
    assert listed.out == "" and "--withdrawn lists them" in listed.err
    assert json.loads(command("findings", "--state", state, "--format", "json", "--withdrawn").out)["id"] == sweep.id
    with State(state) as database:
        Responder(database, Response(), [], None).lift_dismissed(time.time())
        assert [block.address for block in active_blocks(database, time.time())] == ["192.0.2.2"]
        assert database.audit_log()[0]["detail"] == "its finding was withdrawn"
        assert database.value("SELECT verdict FROM findings") == "confirmed"


class Live:
    """The analysis of `watch`, a step at a time."""

    def __init__(self, state):
        self.state, self.analysis = state, LiveAnalysis(state, Analysis(Config()), IngestStats())

    def step(self, text, judge):
        self.analysis.take(Delivery("test", list(FlowReader(source(text)).unpaired())), 0)
        self.analysis.release_overdue(time.time())
        judge(self.analysis)
        with self.state.transaction():
            self.analysis.save(time.time())
        self.analysis.mark_saved()
        return kinds_and_sources(stored(self.state.folder))


def test_a_glance_finds_what_is_on_a_day_that_has_had_no_review(state):
    with State(state, create=True) as database:
        live = Live(database)
        assert live.step(zeek(t.guessing()), LiveAnalysis.glance) == {("brute_force", GUESSER)}
        assert ("host_sweep", CLIENT) in live.step(zeek(t.later(t.sweep(), DAY_S)), LiveAnalysis.glance)


def test_what_only_a_glance_found_is_withdrawn_even_after_a_restart(state):
    requests, replies = requests_and_replies(SERVED)
    with State(state, create=True) as database:
        (live := Live(database)).step(aws(t.browsing()), LiveAnalysis.review)
        assert live.step(requests, LiveAnalysis.glance) == {("host_sweep", CLIENT)}
        assert Live(database).step(replies, LiveAnalysis.review) == set()


def test_watch_forgets_no_slow_guesser_among_more_flows_than_may_wait_in_memory(logs, state):
    guessers = [one for n in range(20) for one in t.guessing(f"192.0.2.{100 + n}", f"10.0.1.{n}", 60, gap_s=600)]
    every = sorted(t.browsing(flows=3000, hours=30) + guessers, key=lambda one: one.time_s)
    for number in range(0, len(every), 1500):
        (logs / f"{number:05}.log").write_bytes(zeek(every[number : number + 1500]))
        flowwarden.watch(logs, state, once=True, config=Config(watch=Watching(most_contacts=64)))
    assert essence(stored(state)) == essence(expected := detect(every)) and len(expected) >= 20
    with State(state) as database:
        assert database.note("sensor")["learning"].startswith("learned")


@pytest.mark.parametrize("hours_a_run", [26, 110])
def test_a_beacon_that_began_after_the_baseline_stays_new_and_is_counted_whole(logs, state, hours_a_run):
    beacon = t.later(t.periodic(port=4444, period_s=300, calls=12 * 100), 30 * HOUR_S)
    every, config = t.browsing(flows=2000, hours=132) + beacon, Config(history=HistorySettings(detail_days=2))
    for run in range(132 // hours_a_run + 1):
        (logs / f"{run}.log").write_bytes(zeek([one for one in every if one.time_s // HOUR_S // hours_a_run == run]))
        flowwarden.watch(logs, state, once=True, config=config)
    (found,), (expected,) = ([one for one in some if one.kind == "beacon"] for some in (stored(state), detect(every)))
    assert found.flows == len(beacon) > total(state, "flows") / 2 and "throughout" not in found.summary
    assert found.severity.level >= expected.severity.level > 0


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2, 0), (1, 0)])
@pytest.mark.parametrize("is_watched", [False, True])
def test_an_interim_report_stands_for_its_connection_until_the_final_record_comes(logs, state, order, is_watched):
    upload = Connection(0, CLIENT, "203.0.113.60", 443, received=900)
    totals = [replace(upload, sent=3_000_000 * n, duration_s=600 * n) for n in (1, 2, 3)]
    for number, place in enumerate(order):
        path = b"conn" if place == 2 else b"conn_long"
        (log := logs / f"{number}.log").write_bytes(zeek([totals[place]]).replace(b"#path\tconn", b"#path\t" + path))
        flowwarden.watch(logs, state, once=True) if is_watched else flowwarden.detect(log, state=state)
    flowwarden.detect(source(zeek([totals[max(order)]])), state=(expected := state.with_name("expected")))
    assert (total(state, "flows"), total(state, "sent_bytes")) == (1, total(expected, "sent_bytes"))


@pytest.mark.parametrize("render", [zeek, aws])
def test_attempts_that_our_own_block_refused_are_counted_once_and_are_no_scan(logs, state, render):
    with State(state, create=True) as database:
        block = Block(f"{t.OUTSIDER}/32", "nftables", Status.EXPIRED, "", None, 1, NOON_S, NOON_S + 600)
        add_block(database, block, "policy")
    counts = []
    for number, part in enumerate([t.scan(state="S0"), t.browsing()]):
        (logs / f"{number}.log").write_bytes(render(part))
        counts.append(flowwarden.watch(logs, state, once=True).skipped[OWN_BLOCK])
    assert counts == [60, 0] and stored(state) == []


@pytest.mark.parametrize("render", [zeek, aws])
def test_reading_part_of_an_expired_day_again_changes_nothing(state, render):
    config, slow_scan = Config(history=HistorySettings(detail_days=2)), t.later(t.scan(ports=40, gap_s=400), 28_000)
    spanning = Connection(12 * HOUR_S - 60, SERVER, "192.0.2.1", 443, sent=900, received=900, duration_s=120)
    every = [*t.browsing(flows=600, hours=50), *t.periodic(port=4444, period_s=300, calls=600), *slow_scan, spanning]
    flowwarden.detect(source(render(every)), state=state, config=config)
    before = stored(state), total(state, "flows")
    for last_s in (12 * HOUR_S, 14 * HOUR_S):
        again = [one for one in every if 11 * HOUR_S < one.time_s < last_s]
        flowwarden.detect(source(render(again)), state=state, config=config)
        assert (stored(state), total(state, "flows")) == before
    flowwarden.detect(source(render(t.guessing())), state=state, config=config)
    assert kinds_and_sources(stored(state)) == kinds_and_sources(before[0]) | {("brute_force", GUESSER)}


def test_a_first_run_that_fails_leaves_no_state_and_a_later_one_leaves_it_as_it_was(logs, state, command):
    (bad := logs / "bad.log").write_text("Collected on Friday.\n")
    assert command("detect", bad, "--state", state).status == 2 and not state.exists()
    assert command("detect", bad, "--state", logs).status == 2 and list(logs.iterdir()) == [bad]
    found = flowwarden.detect(source(zeek(t.guessing())), state=state)
    assert command("detect", bad, "--state", state).status == 2 and stored(state) == list(found)


def test_one_way_records_without_times_are_counted(state):
    (records,) = FlowReader(source(aws(t.guessing()))).unpaired()
    with State(state, create=True) as database:
        live = LiveAnalysis(database, Analysis(Config()), stats := IngestStats())
        live.take(Delivery("test", [records.with_columns(pl.when(False).then(pl.col("start", "end")).name.keep())]), 0)
        live.review()
    assert stats.flows == 40


def run(connections, state, **history):
    return flowwarden.detect(source(zeek(connections)), state=state, config=Config(history=HistorySettings(**history)))


@pytest.mark.parametrize("loss", ["lost", "expired"])
def test_a_login_is_found_on_a_day_whose_earlier_guesses_are_gone(state, loss):
    run(
        [*t.guessing(sessions=120), *t.later(t.browsing(hours=30), DAY_S)],
        state,
        detail_days=30 if loss == "lost" else 2,
    )
    if loss == "lost":
        shutil.rmtree(state / "history/contacts")
    login = Connection(2 * HOUR_S + 600, GUESSER, SERVER, 22, sent=90_000, received=200_000, duration_s=600)
    more = [*t.later(t.guessing(sessions=30), 2 * HOUR_S), login]
    for _ in range(2):
        run(more, state)
        assert [(one.severity, one.flows, one.possible_login) for one in stored(state)] == [("high", 151, True)]


def test_a_finding_keeps_its_beginning_when_its_first_days_are_forgotten(state):
    days = [t.later(t.sweep(), day * 80_000) for day in range(6)]
    flows = 0
    for connections in [*days, days[1]]:
        run(connections, state, detail_days=2, rollup_days=2)
        (sweep,) = stored(state)
        assert sweep.first_seen.timestamp() == pytest.approx(days[0][0].start_s, abs=1) and sweep.flows >= flows
        flows = sweep.flows
    assert sweep.last_seen.timestamp() > days[-1][0].start_s


def test_a_run_that_states_nothing_keeps_the_retention_and_the_networks(state):
    days = [Connection(day * DAY_S, CLIENT, SERVER, 443) for day in range(40)]
    scan = t.scan(src="192.0.2.9", dst="192.0.2.10")
    config = Config(local=["192.0.2.0/24"], history=HistorySettings(detail_days=90))
    found = flowwarden.detect(source(zeek([*days, *scan])), state=state, config=config)
    run([Connection(5, CLIENT, SERVER, 443)], state)
    assert total(state, "flows") == len(days) + len(scan) + 1
    assert [one.direction for one in stored(state)] == [one.direction for one in found] == ["internal"]


def test_a_copy_of_a_state_cannot_harm_the_history_that_both_name(state, tmp_path):
    run(t.guessing(), state, path=str(tmp_path / "shared"))
    copy = shutil.copytree(state, tmp_path / "copy")
    with pytest.raises(FlowwardenError, match="is a copy of"):
        run(t.scan(), copy)
    run(t.scan(), copy, path=str(shutil.copytree(tmp_path / "shared", tmp_path / "its own")))
    run(t.sweep(), moved := state.rename(tmp_path / "moved"))
    assert total(copy, "flows") == len(t.guessing() + t.scan())
    assert total(moved, "flows") == len(t.guessing() + t.sweep())


def test_a_history_path_of_an_unknown_scheme_is_refused():
    with pytest.raises(ValueError, match="s3://"):
        HistorySettings(path="gs://bucket/prefix")
