"""Each behaviour, and the harmless traffic that looks like it."""

import random
from dataclasses import replace

import pytest

from flowwarden.errors import FlowwardenError
from tests.support import renderers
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
    "guessing from many": ([one for n in range(40) for one in t.guessing(f"198.51.100.{n}", sessions=2)], "brute_force", None, "medium"),
    "spam": ([Connection(n, CLIENT, f"198.51.100.{n}", 25, sent=3000, received=400) for n in range(40)], "flood", CLIENT, "medium"),
    "a timer alone": (t.periodic(), "beacon", CLIENT, "low"),
    "a timer with much jitter": (t.periodic(jitter=0.5, calls=100), "beacon", CLIENT, "low"),
    "a timer on an odd port": (t.periodic(port=4444), "beacon", CLIENT, "medium"),
    "a timer with no answer": (t.periodic(state="S0", sent=0, received=0, calls=20), "beacon", CLIENT, "medium"),
    "a timer that sleeps at night": (t.periodic(port=4444) + t.later(t.periodic(port=4444), 70_000), "beacon", CLIENT, "medium"),
    "irregular retries to an odd port": (t.periodic(port=4444, jitter=1, calls=200, state="REJ", sent=0, received=0), "beacon", CLIENT, "high"),
    "an outsider's timer": (t.periodic(OUTSIDER, SERVER), "beacon", OUTSIDER, "low"),
    "a long session on an odd port": ([Connection(0, CLIENT, OUTSIDER, 4444, sent=9000, received=9000, duration_s=9000)], "beacon", CLIENT, "medium"),
    "an upload to an odd port": ([Connection(0, CLIENT, OUTSIDER, 4444, sent=3 * 10**7, received=100, duration_s=900)], "exfiltration", CLIENT, "medium"),
    "a backup": ([Connection(0, CLIENT, OUTSIDER, 443, sent=11 * 10**7, received=9000, duration_s=900)], "exfiltration", CLIENT, "low"),
    "our host floods": ([Connection(0, CLIENT, OUTSIDER, 9999, sent=1400 * 20_000, duration_s=20, protocol=UDP)], "flood", CLIENT, "high"),
}  # fmt: skip
HARMLESS = {
    "browsing": t.browsing(flows=2000, hours=24),
    "passive ftp": [Connection(n, OUTSIDER, SERVER, 50000 + n, received=300 * n + 60) for n in range(60)],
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
    "ntp and dns": t.periodic(port=123, protocol=UDP) + t.periodic(port=53, protocol=UDP, received=0),
    "dhcp": t.periodic("0.0.0.0", "255.255.255.255", 67, protocol=UDP, received=0),
    "a load balancer": t.periodic(CLIENT, SERVER, 8081, period_s=10, jitter=0, calls=300),
    "refused probes on a timer": t.periodic(OUTSIDER, SERVER, state="REJ", sent=0, received=0),
    "a mail server": [
        Connection(n, *ends, 25, sent=3000, received=400)
        for n in range(40)
        for ends in [(SERVER, f"192.0.2.{n}"), (f"198.51.100.{n}", SERVER)]
    ],
    "a download": [Connection(0, CLIENT, OUTSIDER, 4444, sent=100, received=3 * 10**7)],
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


def at_random(mean_gap_s, calls, seed):
    chance = random.Random(seed)
    times = [chance.uniform(0, mean_gap_s * calls) for _ in range(calls)]
    return [Connection(time_s, CLIENT, f"203.0.113.{seed}", 4444, sent=300, received=200) for time_s in times]


def test_random_timing_is_no_beacon_at_any_rate():
    rates = [(gap_s, calls) for gap_s in (0.5, 2, 5, 30, 300) for calls in (12, 30, 1000)]
    assert detect([one for seed, rate in enumerate(rates) for one in at_random(*rate, seed)]) == []


@pytest.mark.parametrize("window_s", [60, 600])
def test_a_logs_aggregation_window_is_no_beacon(window_s):
    def in_windows(connections):
        return [replace(one, time_s=one.time_s // window_s * window_s) for one in connections]

    assert detect(in_windows(at_random(window_s / 4, 400, 1)), renderers.aws) == []
    assert [finding.kind for finding in detect(in_windows(t.periodic(period_s=5 * window_s)), renderers.aws)] == [
        "beacon"
    ]


def test_a_file_sharers_dead_peers_are_low():
    swarm = [
        one
        for n in range(25)
        for one in t.periodic(dst=f"198.51.100.{n}", port=20000 + n, state="S0", sent=0, received=0)
    ]
    assert {finding.severity for finding in detect(swarm + sharing())} == {"low"}


def sharing(state="SF"):
    sizes = {"sent": 500, "received": 9000} if state == "SF" else {}
    return [Connection(n, CLIENT, f"192.0.2.{n}", 30000 + n, state, **sizes) for n in range(25)]


@pytest.mark.parametrize(("state", "after_s"), [("S0", 5 * 86400), ("S0", 0), ("SF", 5 * 86400)])
def test_a_host_cannot_hide_its_attacks_by_posing_as_a_file_sharer(state, after_s):
    attacks = t.sweep(hosts=200, port=23, network="198.51.100") + t.periodic(port=4444)
    findings = detect(attacks + t.later(sharing(state), after_s))
    assert {(one.kind, one.severity) for one in findings} == {("host_sweep", "high"), ("beacon", "high")}


def test_a_real_file_sharer_is_still_seen_to_sweep():
    (finding,) = detect(sharing() + t.sweep(hosts=200, port=23, network="198.51.100"))
    assert (finding.kind, finding.severity) == ("host_sweep", "medium")


def test_several_kinds_on_one_host_raise_each_other_and_sources_alike_share_a_campaign():
    findings = detect(t.sweep() + t.periodic(port=4444) + t.guessing("198.51.100.1") + t.guessing("198.51.100.2"))
    assert {(finding.kind, finding.severity) for finding in findings[:2]} == {
        ("host_sweep", "high"),
        ("beacon", "high"),
    }
    assert findings[2].campaign == findings[3].campaign is not None and findings[0].campaign is None


def listing(tmp_path, text):
    (tmp_path / "feed.txt").write_text(text)
    (tmp_path / "a.toml").write_text(f"[detectors.listed_address]\nlists = [{str(tmp_path / 'feed.txt')!r}]")
    return tmp_path / "a.toml"


def test_listed_addresses(tmp_path):
    feed = "# a feed\naddress,why\n203.0.113.0/28 ; scanners\n2001:DB8::/48,x\n0.0.0.0/0\n10.0.0.0/8\n255.255.255.255\n"
    connections = [
        *t.browsing(),
        Connection(1, CLIENT, "2001:db8::9", 443, sent=300, received=300),
        Connection(1, OUTSIDER, SERVER, 443, sent=300, received=300),
        Connection(1, "203.0.113.8", SERVER, 23, "REJ"),
        Connection(1, "0.0.0.0", "255.255.255.255", 67, sent=300, protocol=UDP),
    ]
    findings = detect(connections, config=listing(tmp_path, feed))
    assert [(finding.source, finding.severity) for finding in findings] == [
        (CLIENT, "high"),
        (OUTSIDER, "medium"),
        ("203.0.113.8", "low"),
    ]
    with pytest.raises(FlowwardenError, match=r"line 2: '1\.2\.3\.4/33'"):
        detect(connections, config=listing(tmp_path, "1.2.3.4\n1.2.3.4/33\n"))


def test_an_upload_is_found_in_a_log_that_lacks_the_replies():
    upload = [Connection(0, CLIENT, OUTSIDER, 443, sent=11 * 10**7, received=9000, duration_s=900)]

    def outbound_only(connections):
        return renderers.lines(
            line for line in renderers.aws(connections).decode().splitlines() if f"{OUTSIDER} {CLIENT}" not in line
        )

    assert [finding.kind for finding in detect(upload, outbound_only)] == ["exfiltration"]
