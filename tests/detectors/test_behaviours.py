"""Each behaviour, and the harmless traffic that looks like it."""

from dataclasses import replace

import pytest

from tests.support import traffic as t
from tests.support.tables import detect
from tests.support.traffic import CLIENT, OUTSIDER, SERVER, Connection

UDP = 17
FOUND = {
    "fast scan": (t.scan(ports=12), "port_scan", OUTSIDER, "low"),
    "scan of a port an hour": (t.scan(ports=30, gap_s=3000, state="S0"), "port_scan", OUTSIDER, "low"),
    "scan spread over our hosts": ([replace(one, dst=f"10.0.1.{n}") for n, one in enumerate(t.scan())], "port_scan", OUTSIDER, "low"),
    "our host scans": (t.scan(CLIENT), "port_scan", CLIENT, "medium"),
    "our host scans widely": (t.scan(CLIENT, ports=500), "port_scan", CLIENT, "high"),
    "ipv6 scan": (t.scan("2001:db8::7", "fd00::5"), "port_scan", "2001:db8::7", "low"),
    "inbound sweep": (t.sweep(OUTSIDER), "host_sweep", OUTSIDER, "low"),
    "slow inside sweep": (t.sweep(gap_s=1800), "host_sweep", CLIENT, "medium"),
    "worm": (t.sweep(hosts=200, port=23, network="198.51.100"), "host_sweep", CLIENT, "medium"),
    "guessing": (t.guessing(OUTSIDER), "brute_force", OUTSIDER, "medium"),
    "slow guessing": (t.guessing(OUTSIDER, sessions=20, gap_s=7000, port=3389), "brute_force", OUTSIDER, "medium"),
    "guessing at a database": (t.guessing(OUTSIDER, sessions=90, gap_s=1, port=3306), "brute_force", OUTSIDER, "medium"),
    "our host guesses": (t.guessing(CLIENT, "198.51.100.4", sessions=100, gap_s=3), "brute_force", CLIENT, "high"),
    "guessing, then a login": (
        [*t.guessing(OUTSIDER), Connection(1000, OUTSIDER, SERVER, 22, sent=50_000, received=90_000, duration_s=900)],
        "brute_force", OUTSIDER, "high",
    ),
    "flood": (t.flood(OUTSIDER), "flood", OUTSIDER, "medium"),
    "flood from many": ([replace(one, src=f"198.18.{n // 250}.{n % 250}") for n, one in enumerate(t.flood())], "flood", None, "medium"),
    "our host floods": ([Connection(0, CLIENT, OUTSIDER, 9999, sent=1400 * 20_000, duration_s=20, protocol=UDP)], "flood", CLIENT, "high"),
}  # fmt: skip
HARMLESS = {
    "browsing": t.browsing(flows=2000, hours=24),
    "passive ftp": [Connection(n, OUTSIDER, SERVER, 50000 + n, received=90_000, sent=1) for n in range(60)],
    "traceroute": [Connection(n, CLIENT, OUTSIDER, 33434 + n, sent=32, protocol=UDP) for n in range(60)],
    "ntp pool": [
        Connection(n, CLIENT, f"198.51.100.{n}", 123, sent=48, received=48 * (n % 2), protocol=UDP) for n in range(200)
    ],
    "health checks": [Connection(10 * n, CLIENT, f"10.0.8.{host}", 22) for n in range(40) for host in range(1, 30)],
    "an administrator": [Connection(900 * n, OUTSIDER, SERVER, 22, sent=20_000, received=90_000) for n in range(30)],
    "a mistyped password": t.guessing(OUTSIDER, sessions=3),
    "one session in pieces": [replace(one, src_port=40000) for one in t.guessing(OUTSIDER)],
    "an application and its database": t.guessing(CLIENT, sessions=600, gap_s=0.3, port=5432),
    "a busy minute": [
        Connection(n / 50, f"198.51.100.{n % 200}", SERVER, 443, sent=400, received=900) for n in range(2500)
    ],
    "a slow stream": [Connection(0, OUTSIDER, SERVER, 5004, sent=1400 * 20_000, duration_s=600, protocol=UDP)],
    "refusals everywhere": [Connection(n, f"198.51.100.{n}", SERVER, 1000 + n, "REJ") for n in range(200)],
}


@pytest.mark.parametrize("name", FOUND)
def test_found(name):
    connections, *expected = FOUND[name]
    (finding,) = [finding for finding in detect(connections + t.browsing()) if finding.kind == expected[0]]
    assert [finding.kind, finding.source, finding.severity] == expected
    assert finding.evidence["attack"]["id"].startswith("T1") and finding.evidence["sample_flows"]
    assert any(entry["value"] >= entry["threshold"] for entry in finding.evidence["measured"].values())


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless(name):
    assert [finding.summary for finding in detect(HARMLESS[name])] == []


def test_repeats_merge_until_a_day_of_silence():
    first, second = sorted(
        detect(t.scan() + t.later(t.scan(), 20 * 3600) + t.later(t.scan(), 60 * 3600)),
        key=lambda f: f.first_seen,
    )
    assert (first.flows, second.flows) == (120, 60)
    assert first.id == detect(t.scan())[0].id != second.id


def test_a_fast_scan_is_no_flood():
    assert {finding.kind for finding in detect(t.scan(ports=5000, gap_s=0.001))} == {"port_scan"}


def test_stated_networks_replace_the_assumed_ones():
    (finding,) = detect(t.scan(), local=["203.0.113.0/24"])
    assert finding.severity == "medium" and finding.evidence["direction"] == "outbound"


def test_a_public_host_in_every_flow_is_ours_but_a_scanner_in_every_flow_is_not():
    visitors = [Connection(n, f"198.{n}.0.1", "192.0.2.9", 443, sent=300, received=900) for n in range(20)]
    assert detect(visitors + t.scan(dst="192.0.2.9"))[0].evidence["direction"] == "inbound"
    assert detect(t.sweep(OUTSIDER, network="192.0.2"))[0].evidence["direction"] == "external"
