import pytest

from flowwarden.state.database import State
from flowwarden.state.findings import store_findings, stored_findings
from tests.support import traffic
from tests.support.tables import detect


@pytest.fixture
def state(tmp_path):
    with State(tmp_path, create=True) as state:
        yield state


def test_findings_come_back_as_they_were(state):
    findings = detect(traffic.eventful_day() + traffic.guessing("203.0.113.99"))
    assert [alert.finding for alert in store_findings(state, findings, 1)] == stored_findings(state) == findings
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
