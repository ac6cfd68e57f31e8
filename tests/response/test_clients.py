"""Whom the default policy blocks. The SSH shapes are those of real clients with OpenSSH 9.2."""

from dataclasses import replace

import pytest

import flowwarden
from benchmarks import scoreboard
from benchmarks.replay import blocked_in_replay
from flowwarden.response.responder import Responder
from flowwarden.response.settings import Response
from flowwarden.state.blocks import active_blocks
from flowwarden.state.database import State
from flowwarden.state.findings import store_findings
from tests.support import renderers
from tests.support.tables import detect, source
from tests.support.traffic import OUTSIDER, SERVER, Connection, guessing, later

UPTIME = {"sent": 3673, "received": 4081, "turns": 17}
REFUSAL = {"sent": 1250, "received": 1694, "turns": 10, "duration_s": 4}
KEY_SCAN = {"sent": 1250, "received": 1700, "turns": 4}
HOSTS = [f"10.0.1.{n}" for n in range(1, 31)]


def sessions(count=40, gap_s=2, port=22, **shape):
    return guessing(OUTSIDER, SERVER, count, gap_s, port, **shape)


def by_the_clock(port, period_s=300, **shape):
    return [Connection(n * period_s + n % 2 / 3, OUTSIDER, SERVER, port, **shape) for n in range(100)]


def key_scan(hosts, time_s=0):
    return [Connection(time_s + n / 100, OUTSIDER, host, 22, **KEY_SCAN) for host in hosts for n in range(5)]


def queries(count, gap_s, port):
    chosen = sessions(count, gap_s, port, sent=400)
    return [replace(one, received=300 + 37 * (n % 90)) for n, one in enumerate(chosen)]


# The worst finding that each may give.
FRIENDS = {
    "ssh host uptime": (sessions(**UPTIME), None),
    "the same, 200 times a minute": (sessions(400, 0.3, **UPTIME), None),
    "the same, from an older client": (sessions(sent=2241, received=3041, turns=16), None),
    "the same, to a server with one host key": (sessions(sent=1961, received=2233, turns=16), None),
    "the same, to Dropbear": (sessions(sent=1817, received=1302, turns=15), "low"),
    "the same, 70 times a minute": (sessions(140, 0.85, sent=1817, received=1302, turns=15), "low"),
    "Paramiko to Dropbear": (sessions(25, 60, sent=1592, received=1386, turns=13, duration_s=6), "low"),
    "the same, without packet counts to tell": (sessions(sent=3000, received=3000), "low"),
    "a slow command": (sessions(gap_s=30, sent=2241, received=2505, turns=16, duration_s=20), None),
    "a job that sometimes copies a file": (
        [replace(one, sent=130_000) if n % 6 == 3 else one for n, one in enumerate(sessions(sent=3300, received=3900))], None),
    "pssh": ([Connection(n, OUTSIDER, host, 22, **UPTIME) for host in HOSTS for n in range(3)], None),
    "ssh-keyscan over many hosts": (key_scan(HOSTS), None),
    "ssh-keyscan twice": (key_scan([SERVER]) + key_scan([SERVER], 4 * 3600), None),
    "ssh-keyscan every hour": ([one for hour in range(24) for one in key_scan(HOSTS[:3], hour * 3600)], "low"),
    "ssh-keyscan in each of a day's builds": (sessions(60, 70, sent=2289, received=2425, turns=5, duration_s=59), None),
    "the same from an older client": ([one for n in range(30) for one in key_scan([SERVER], 61 * n**1.5)], "medium"),
    "a TCP check every second": (sessions(3600, 1, sent=0, received=0), "medium"),
    "RDP's certificates": ([Connection(n, OUTSIDER, host, 3389, sent=680, received=1500) for n, host in enumerate(HOSTS)], "medium"),
    "a few hosts that refuse pssh's key": (
        [Connection(n, OUTSIDER, host, 22, **(REFUSAL if n else UPTIME)) for host in HOSTS for n in range(2)], "low"),
    "a newsletter": (sessions(800, 0.15, 587, sent=2500, received=4500), "medium"),
    "check_ssh": (sessions(300, 60, sent=25, received=1177), None),
    "an SFTP poller": (by_the_clock(22, sent=3837, received=4589, turns=20), None),
    "a monitor that logs in and leaves": (by_the_clock(22, sent=1400, received=1913, turns=8), "medium"),
    "an FTP poller": (by_the_clock(21, sent=120, received=450), "low"),
    "FTP uploads": (
        [new for n, one in enumerate(sessions(port=21, sent=120, received=450))
         for new in (one, replace(one, port=50000 + n, src_port=0, sent=4000, received=0))], None),
    "git from an office": (sessions(200, 20, sent=3817, received=4125, turns=19), None),
    "a colleague's stale password, in an office that logs in": (
        [Connection(0, OUTSIDER, SERVER, 22, **UPTIME), *sessions(gap_s=20, **REFUSAL)], "medium"),
    "someone mending a key": (sessions(12, 40, **REFUSAL), "medium"),
    "20 IMAP clients": (sessions(400, 3, 993, sent=900, received=5000), "medium"),
    "31 PostgreSQL connections in a minute": (sessions(31, 1, 5432, sent=400, received=900), "medium"),
    "an application without a connection pool": (queries(2400, 0.025, 5432), "medium"),
    "25 mails": (sessions(25, 1, 587, sent=2500, received=4500), "medium"),
}  # fmt: skip
GUESSERS = {
    "libssh": sessions(30, 70, **REFUSAL),
    "an hour apart": sessions(24, 3000, **REFUSAL),
    "several passwords a session": sessions(30, 20, sent=1695, received=2074, turns=17, duration_s=18),
    "OpenSSH, post-quantum": sessions(30, 0.2, sent=3013, received=2889, turns=10),
    "a server with an RSA key": sessions(30, 8, sent=1250, received=2364, turns=10, duration_s=4),
    "one password for each host": [Connection(3 * n, OUTSIDER, host, 22, **REFUSAL) for n, host in enumerate(HOSTS)],
    "RDP": sessions(30, 20, 3389, sent=1400, received=1900),
    "OpenSSH, three passwords a session": sessions(30, 12, sent=3400, received=2900, turns=15, duration_s=9),
    "a loop that sleeps 30 seconds": [Connection(33 * n, OUTSIDER, SERVER, 22, **REFUSAL) for n in range(40)],
    "a known client, five times a second": [
        Connection(0, OUTSIDER, HOSTS[0], 22, **UPTIME),
        *sessions(600, 0.2, **REFUSAL),
    ],
    "and then it logs in, again and again": [*sessions(30, 5, **REFUSAL), *later(sessions(40, **UPTIME), 600)],
    "Telnet, four times a second": sessions(480, 0.25, 23, sent=60, received=150),
    "MySQL, 40 times a second": sessions(2400, 0.025, 3306, sent=110, received=170),
    "and then it logs in": [*sessions(30, 5, **REFUSAL), Connection(800, OUTSIDER, SERVER, 22, **UPTIME)],
}
FORMS = [renderers.zeek, renderers.aws, renderers.capture]


def judged(connections, render, folder):
    """The findings' severities, and whom the policy blocks just after the last connection."""
    findings, now_s = detect(connections, render), max(one.end_s for one in connections) + 5
    with State(folder, create=True) as state:
        store_findings(state, findings, now_s)
        Responder(state, Response(), ["10.0.0.0/8"], None).decide(now_s)
        guesses = [finding.severity for finding in findings if finding.kind == "brute_force"]
        return guesses, [block.address for block in active_blocks(state, now_s)]


@pytest.mark.parametrize("render", FORMS)
@pytest.mark.parametrize("name", FRIENDS)
def test_no_ordinary_client_is_blocked(name, render, tmp_path):
    connections, severity = FRIENDS[name]
    assert judged(connections, render, tmp_path) == ([severity] if severity else [], [])


@pytest.mark.parametrize("render", FORMS)
@pytest.mark.parametrize("name", GUESSERS)
def test_guessers_are_blocked(name, render, tmp_path):
    severity = "high" if "logs in" in name else "medium"
    assert judged(GUESSERS[name], render, tmp_path) == ([severity], [OUTSIDER])


def test_a_login_of_days_before_still_marks_a_client_as_known(tmp_path):
    connections = [Connection(0, OUTSIDER, SERVER, 22, **UPTIME), *later(GUESSERS["libssh"], 3 * 86400)]
    assert judged(connections, renderers.zeek, tmp_path) == (["medium"], [])


def test_a_refusal_that_the_server_had_to_send_again_is_no_login(tmp_path):
    lossy = Connection(900, OUTSIDER, SERVER, 22, **REFUSAL | {"received": 4942, "duration_s": 40})
    assert judged([*GUESSERS["libssh"], lossy], renderers.aws, tmp_path) == (["medium"], [OUTSIDER])


def test_without_sizes_steady_guessing_is_found_but_does_not_block(tmp_path):
    def begin_only(connections):
        tuples = [f"{one.start_s:.0f},{one.src},{one.dst},{one.src_port},{one.port},T,I,A,B,,,," for one in connections]
        return renderers.lines(tuples)

    probes = [replace(one, src="168.63.129.16") for one in sessions(600, 6)]
    assert judged(sessions(600, 6) + probes, begin_only, tmp_path) == (["medium"], [])


def test_the_cloud_vms_guessers_are_blocked_when_its_logs_are_replayed(data):
    guesses, _ = scoreboard.vm_truth(data / "flows")["brute_force"]
    guilty = {address for address, count in guesses.items() if count >= 30}
    blocked = blocked_in_replay(str(data / "flows" / scoreboard.VM_FORMS["Zeek"]), step_s=1500)
    assert len(blocked & guilty) >= 0.9 * len(guilty) and all(guesses[address] >= 20 for address in blocked)


@pytest.mark.parametrize(("days", "is_known"), [(2, True), (9, True), (30, True), (32, False)])
def test_a_login_in_an_earlier_run_counts_for_a_month(days, is_known, tmp_path):
    runs = [[Connection(0, OUTSIDER, SERVER, 22, **UPTIME)], later(GUESSERS["libssh"], days * 86400)]
    for connections in runs:
        found = flowwarden.detect(source(renderers.zeek(connections)), state=tmp_path / "state")
    (at_once,) = detect(runs[0] + runs[1], renderers.zeek)
    assert list(found) == [at_once]
    assert (at_once.evidence["logged_in_before"], not at_once.evidence["grounds"]) == (is_known, is_known)


def test_a_guesser_that_got_in_and_goes_on_for_days_is_still_blocked(tmp_path):
    guesses = [one for day in range(5) for one in later(GUESSERS["libssh"], day * 80_000)]
    login = Connection(40_000, OUTSIDER, SERVER, 22, **UPTIME)
    assert judged([*guesses, login], renderers.zeek, tmp_path) == (["high"], [OUTSIDER])
