from dataclasses import replace

import pytest

import flowwarden
from flowwarden.config import Config
from flowwarden.inputs.reader import FlowReader
from flowwarden.model.finding import Severity
from flowwarden.response.blocked_traffic import without_blocked
from flowwarden.response.policy import RefusedError
from flowwarden.response.responder import Responder
from flowwarden.response.settings import Response
from flowwarden.state.blocks import active_blocks
from flowwarden.state.database import State
from flowwarden.state.findings import store_findings
from tests.support import packets, renderers, traffic
from tests.support.tables import detect, source
from tests.support.traffic import NOON_S, SERVER

NOW_S, GUESSER = NOON_S + 1000, "203.0.113.8"


@pytest.fixture
def state(tmp_path):
    with State(tmp_path, create=True) as state:
        yield state


def blocked(state, findings, now_s=NOW_S, **settings):
    store_findings(state, findings, now_s)
    Responder(state, Response(**settings), ["10.0.0.0/8"], None).decide(now_s)
    return {block.address: round(block.expires_s - block.created_s) for block in active_blocks(state, now_s)}


def decision(state):
    return state.value("SELECT decision FROM findings")


@pytest.mark.parametrize("render", [renderers.zeek, renderers.aws, renderers.capture])
def test_by_default_only_the_outside_guesser_is_blocked_and_only_on_paper(state, render):
    findings = detect(traffic.eventful_day() + traffic.guessing("10.0.0.77", sessions=90, gap_s=1), render)
    assert blocked(state, findings) == {GUESSER: 3600}
    assert [block.status for block in active_blocks(state, NOW_S)] == ["dry-run"]


def test_local_hosts_and_other_kinds_are_opt_in(state):
    findings = detect(traffic.guessing("10.0.0.77", sessions=90, gap_s=1) + traffic.periodic(port=4444, period_s=15))
    assert set(blocked(state, findings, block_local=True, kinds=["brute_force", "beacon"])) == {
        "10.0.0.77",
        "203.0.113.50",
    }


def test_a_listed_peer_is_blocked_and_not_our_host_that_called_it(state, tmp_path):
    (path := tmp_path / "list").write_text("203.0.113.50")
    (config := tmp_path / "c.toml").write_text(f"detectors.listed_address.lists = ['{path}']")
    assert set(blocked(state, detect(traffic.periodic(calls=3), config=config))) == {"203.0.113.50"}


def test_old_evidence_never_blocks(state):
    assert blocked(state, detect(traffic.guessing()), NOW_S + 1800) == {}


def test_a_block_is_renewed_only_by_new_evidence_and_then_for_longer(state):
    first = traffic.guessing()
    assert blocked(state, detect(first), block_minutes=1) == {GUESSER: 60}
    assert blocked(state, detect(first), NOW_S + 61, block_minutes=1) == {}
    again = first + traffic.later(traffic.guessing(sessions=3), 500)
    assert blocked(state, detect(again), NOW_S + 130, block_minutes=1) == {GUESSER: 240}


def test_forgeable_evidence_does_not_block(state):
    blind = [
        (time_us, frame) for time_us, frame in renderers.frames(traffic.guessing()) if frame[26] != 10 or frame[47] & 2
    ]
    findings = flowwarden.detect(source(packets.pcap(blind)))
    assert (
        len(findings) == 1 and blocked(state, findings, min_severity=Severity.LOW) == {} and "forged" in decision(state)
    )


@pytest.mark.parametrize(("trusted", "expected"), [([], set()), (["10.9.0.1"], {GUESSER})])
def test_tunnelled_packets_block_only_from_a_configured_endpoint(state, trusted, expected):
    wrapped = [(at, packets.ethernet(packets.vxlan(frame, 7))) for at, frame in renderers.frames(traffic.guessing())]
    findings = flowwarden.detect(source(packets.pcap(wrapped)), config=Config(tunnel_sources=trusted))
    assert set(blocked(state, findings)) == expected


def test_limits_hold_back_the_mildest_until_there_is_room(state):
    findings = detect([one for n in range(5) for one in traffic.guessing(f"203.0.113.{n + 1}", sessions=20 + n)])
    limits = {"most_new_a_minute": 2, "most_active": 3}
    assert set(blocked(state, findings, **limits)) == {"203.0.113.5", "203.0.113.4"}
    assert len(blocked(state, [], NOW_S + 30, **limits)) == 2
    assert len(blocked(state, [], NOW_S + 61, **limits)) == 3


def test_an_allowed_address_still_raises_its_finding(state):
    assert blocked(state, detect(traffic.guessing()), allow=["::ffff:203.0.113.0/120"]) == {}
    assert decision(state) == "Not blocked: it is on the allowlist."


@pytest.mark.parametrize(
    "address",
    "127.0.0.1 ::1 ::ffff:127.0.0.1 ::ffff:7f00:1 169.254.169.254 fe80::1%eth0 224.0.0.1 255.255.255.255 0.0.0.0 "
    "fd00:ec2::254 168.63.129.16 168.63.129.0/24 35.191.3.4 10.1.2.3 203.0.112.0/23 2001:db8::/47 ::ffff:0:0/96".split(),
)
def test_not_even_a_person_may_block(state, address):
    with pytest.raises(RefusedError):
        Responder(state, Response(), ["10.0.0.0/8"], None).block(address, 60, "", "someone", NOW_S)


def test_what_our_block_refused_is_no_evidence(state):
    block = Responder(state, Response(), [], None).block("203.0.113.0/24", 60, "", "someone", NOON_S + 110)
    attempts = traffic.scan(state="S0") + traffic.scan("198.51.100.1", SERVER, state="S0")
    (batch,) = FlowReader(source(renderers.zeek(attempts)))
    assert len(without_blocked(batch, [replace(block, enforcer="nftables")]).frame) == 20 + 60


def test_the_command_lists_adds_removes_and_keeps_an_audit_log(command, tmp_path):
    assert command("blocks", "add", GUESSER, "--for", "10m", "--reason", "\x1b[2J", "--state", tmp_path).status == 0
    assert command("blocks", "add", "2001:DB8::/48", "--state", tmp_path).status == 0
    listed = command("blocks", "list", "--state", tmp_path).out
    assert GUESSER in listed and "2001:db8::/48" in listed and "\x1b" not in listed
    assert command("blocks", "add", GUESSER, "--for", "soon", "--state", tmp_path).status == 2
    assert "Lifted 2001:db8::/48" in command("blocks", "remove", "2001:db8::5", "--state", tmp_path).err
    assert "Lifted 1 block." in command("blocks", "clear", "--state", tmp_path).err
    log = command("blocks", "audit", "--state", tmp_path).out
    assert [log.count(action) for action in ("would block", "unblock", "removed")] == [2, 2, 0]


@pytest.mark.parametrize("probes", [traffic.scan(), traffic.sweep(traffic.OUTSIDER, port=80)])
def test_a_scan_tells_what_it_went_on_to_talk_to_but_that_does_not_prove_its_probes(state, probes):
    talk = [traffic.Connection(330 + n, traffic.OUTSIDER, SERVER, 80, sent=188, received=327) for n in range(4)]
    (finding,) = detect(probes + talk)
    assert finding.summary.endswith("; 1 answered.") and finding.evidence["handshakes"] == 4
    assert blocked(state, [finding], kinds=[finding.kind], min_severity=Severity.LOW) == {}
    assert "completed 4 handshakes" in decision(state)
