from dataclasses import replace

import pytest

from flowwarden.model.finding import Finding, Severity, moment_of
from flowwarden.state.database import State
from flowwarden.state.finding_rows import CURRENT
from flowwarden.state.findings import Judged, store_findings, stored_findings, withdraw_others
from flowwarden.state.verdicts import Action, history, review
from tests.support import traffic
from tests.support.tables import detect

FIRST_DAY = Judged([0], ["port_scan"], [traffic.OUTSIDER])


def hour(number):
    return moment_of(number * 3600 * 10**6)


def finding(name, first_hour=1, last_hour=2, **fields):
    parties = traffic.OUTSIDER, traffic.SERVER, None
    plain = Finding(
        name, "port_scan", Severity.MEDIUM, *parties, hour(first_hour), hour(last_hour), 10, "A scan", key="1"
    )
    return replace(plain, **fields)


def judge(state, findings, now_s, **judged):
    """The alerts."""
    alerts = store_findings(state, findings, now_s)
    withdraw_others(state, {one.id for one in findings}, replace(FIRST_DAY, **judged), now_s)
    return alerts


@pytest.fixture
def state(tmp_path):
    with State(tmp_path, create=True) as state:
        yield state


def test_findings_come_back_as_they_were(state):
    findings = detect(traffic.eventful_day() + traffic.guessing("203.0.113.99"))
    assert [alert.finding for alert in store_findings(state, findings, 1)] == stored_findings(state) == findings
    assert store_findings(state, findings, 2) == []


def test_an_incident_keeps_its_id_when_it_grows_and_when_it_shrinks(state):
    sessions = traffic.guessing(sessions=90)
    store_findings(state, first := detect(sessions[30:60]), 1)
    for seen in (sessions[:60], sessions, sessions[50:]):
        assert store_findings(state, judged := detect(seen), 2) == []
        assert stored_findings(state) == [replace(judged[0], id=first[0].id)]


def test_a_migrated_finding_keeps_its_forgotten_start_and_is_never_withdrawn(state):
    store_findings(state, [whole := finding("a", 1, 5, flows=100, severity=Severity.HIGH)], 1)
    state.rows("UPDATE findings SET is_migrated = 1")
    store_findings(state, [finding("b", 4, 5)], 2)
    judge(state, [], 3)
    assert stored_findings(state) == [whole]
    store_findings(state, [finding("b", 4, 7)], 4)
    assert stored_findings(state) == [replace(whole, last_seen=hour(7))]


def test_only_a_full_judgement_lowers_a_finding(state):
    store_findings(state, [finding("a", severity=Severity.HIGH)], 1)
    for may_lower, severity in [(False, Severity.HIGH), (True, Severity.MEDIUM)]:
        store_findings(state, [finding("a")], 2, may_lower)
        assert [one.severity for one in stored_findings(state)] == [severity]


def test_scopes_keep_findings_apart_and_one_takes_over_a_finding_that_has_none(state):
    store_findings(state, [finding("old")], 1)
    scoped = [finding("a", scope="vpc-1"), finding("b", scope="vpc-2")]
    assert [alert.finding.id for alert in store_findings(state, scoped, 2)] == ["b"]
    assert store_findings(state, scoped[::-1], 3) == []
    store_findings(state, [finding("c", 0, 9, scope="vpc-3")], 4)
    assert {one.id: one.scope for one in stored_findings(state)} == {"old": "vpc-1", "b": "vpc-2", "c": "vpc-3"}


def test_findings_join_and_fall_apart_again(state):
    parts = [finding("a", 1, 2), finding("b", 5, 6)]
    store_findings(state, parts, 1)
    review(state, "b", Action.CONFIRM, "", "someone", 2)
    judge(state, [finding("a", 1, 6)], 3)
    assert state.pairs(f"SELECT id, verdict FROM findings WHERE {CURRENT}") == {"a": "confirmed"}
    assert judge(state, parts[::-1], 4) == [] and stored_findings(state) == parts
    assert "withdrawn" not in {row["action"] for row in state.audit_log()}


def test_what_is_not_found_again_is_withdrawn_and_comes_back_without_an_alert(state):
    others = [finding("flood", kind="flood", key="2"), finding("late", 23, 25, key="3"), finding("still", key="4")]
    store_findings(state, [finding("a"), *others], 1)
    review(state, "a", Action.CONFIRM, "seen", "someone", 2)
    for now_s in (3, 4):
        judge(state, others[2:], now_s, days=[0, 2])
    assert stored_findings(state) == others and state.audit_log()[0]["action"] == "withdrawn"
    assert store_findings(state, [finding("moved", 0, 2)], 5) == []
    assert state.pairs(f"SELECT verdict, comment FROM findings WHERE id = 'a' AND {CURRENT}") == {"confirmed": "seen"}
    assert [one["action"] for one in history(state, "a")] == ["confirmed", "withdrawn", "reinstated"]
    judge(state, [], 6, days=[1, 0], sources=[traffic.CLIENT])
    assert len(stored_findings(state)) == 4
    judge(state, [], 7, days=[1, 0])
    assert stored_findings(state) == others[:1]


def test_only_a_full_judgement_looks_at_the_evidence_of_an_unchanged_finding(state):
    store_findings(state, [finding("a")], 1)
    again = finding("moved")
    del again.evidence
    assert store_findings(state, [again], 2, may_lower=False) == [] and len(stored_findings(state)) == 1
    assert store_findings(state, [finding("a", evidence={"sources": 2})], 3) == []
    assert [one.evidence for one in stored_findings(state)] == [{"sources": 2}]


def test_a_campaign_ends_when_all_but_one_of_its_sources_are_withdrawn(state):
    store_findings(state, [finding("a"), finding("b", key="2", source="198.51.100.1")], 1)
    assert all(one.campaign for one in stored_findings(state))
    judge(state, [], 2)
    assert [(one.id, one.campaign) for one in stored_findings(state)] == [("b", None)]


def test_a_sweep_of_many_ports_supersedes_the_sweep_of_its_first(state):
    store_findings(state, detect(traffic.sweep()), 1)
    store_findings(state, detect([one for port in range(445, 450) for one in traffic.sweep(port=port)]), 2)
    assert [(finding.kind, finding.port) for finding in stored_findings(state)] == [("host_sweep", None)]
