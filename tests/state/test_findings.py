import shutil
from pathlib import Path

import pytest

import flowwarden
from flowwarden.errors import FlowwardenError
from flowwarden.findings.ranking import Suppression
from flowwarden.state import outbox
from flowwarden.state.blocks import active_blocks
from flowwarden.state.database import State
from flowwarden.state.findings import store_findings, stored_findings
from flowwarden.state.suppressions import add_suppression, remove_suppression
from tests.support import renderers, traffic
from tests.support.processes import stored
from tests.support.tables import detect, kinds_and_sources


@pytest.fixture
def state(tmp_path):
    with State(tmp_path, create=True) as state:
        yield state


def test_findings_come_back_as_they_were(state):
    findings = detect(traffic.eventful_day() + traffic.guessing("203.0.113.99"))
    assert [news.finding for news in store_findings(state, findings, 1)] == stored_findings(state) == findings
    assert store_findings(state, findings, 2) == []


def test_an_incident_keeps_its_id_when_late_records_move_its_start_and_when_its_start_is_forgotten(state):
    sessions = traffic.guessing(sessions=90)
    store_findings(state, first := detect(sessions[30:60]), 1)
    for seen in (sessions[:60], sessions[40:60], sessions[50:]):
        assert store_findings(state, detect(seen), 2) == []
    ((finding,), (whole,)) = stored_findings(state), detect(sessions)
    assert (finding.id, finding.first_seen, finding.last_seen) == (first[0].id, whole.first_seen, whole.last_seen)


def test_a_sweep_of_many_ports_supersedes_the_sweep_of_its_first(state):
    store_findings(state, detect(traffic.sweep()), 1)
    store_findings(state, detect([one for port in range(445, 450) for one in traffic.sweep(port=port)]), 2)
    assert [(finding.kind, finding.port) for finding in stored_findings(state)] == [("host_sweep", None)]


def test_a_suppression_hides_old_and_new_findings_until_it_is_removed(state):
    store_findings(state, detect(traffic.guessing()), 1)
    add_suppression(state, Suppression(source="203.0.113.0/24"), "someone", 2)
    assert store_findings(state, detect(traffic.scan()), 3) == stored_findings(state) == []
    remove_suppression(state, 1, "someone", 4)
    assert len(stored_findings(state)) == 2


def test_a_state_of_format_1_opens_whole_and_watch_goes_on_from_it(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "stored/format-1.db", tmp_path / "state.db")
    with State(tmp_path) as state:
        assert kinds_and_sources(stored_findings(state)) == {("brute_force", "203.0.113.8")}
        assert [block.address for block in active_blocks(state, 0)] == ["203.0.113.8"]
        assert len(outbox.due(state, "file", 2e9, 9)) == 1 and len(state.audit_log()) >= 1
    # Its windows hold the first five probes, which are too few by themselves.
    (log := tmp_path / "conn.log").write_bytes(renderers.zeek(traffic.scan()[5:12]))
    flowwarden.watch(log, tmp_path, once=True)
    assert [finding.flows for finding in stored(tmp_path)] == [40, 12]


def test_a_later_format_and_a_damaged_file_are_refused(state, tmp_path):
    state.rows("PRAGMA user_version = 2")
    with pytest.raises(FlowwardenError, match="upgrade"):
        State(tmp_path)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/state.db").write_bytes(b"not a database" * 99)
    with pytest.raises(FlowwardenError, match="not a database"):
        State(tmp_path / "other")
