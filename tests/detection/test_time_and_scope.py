"""What depends on when and where traffic was: days, minutes' edges, a log's resolution, and private addresses."""

import random
from dataclasses import replace

import pytest

import flowwarden
from tests.support import renderers
from tests.support import traffic as t
from tests.support.tables import detect, source
from tests.support.traffic import CLIENT, NOON_S, OUTSIDER, SERVER, Connection

DAY_S, MIDNIGHT_S = 86_400, 43_200
HEADER = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action log-status"
)


def vpc_log(connections, account=lambda one: "111122223333", window_s=0):
    """With `window_s`, each record has the bounds of its aggregation window for its times."""
    rows = []
    for one in connections:
        times = [int(one.start_s), int(one.end_s)]
        if window_s:
            times = [begin := times[0] // window_s * window_s, begin + window_s - 1]
        for is_request, ends in [
            (True, [one.src, one.dst, one.src_port, one.port]),
            (False, [one.dst, one.src, one.port, one.src_port]),
        ]:
            if (sizes := one.side(is_request)[:2])[0]:
                cells = [2, account(one), f"eni-{account(one)}", *ends, one.protocol, *sizes, *times, "ACCEPT", "OK"]
                rows.append(" ".join(map(str, cells)))
    return source(renderers.lines([HEADER, *rows]))


def zeek_upload(size_bytes, duration_s):
    """Rendered as a small one and then enlarged, since the renderer makes every packet."""
    text = renderers.zeek(
        [Connection(0, CLIENT, OUTSIDER, 443, sent=7777, received=9000, duration_s=duration_s)]
    ).decode()
    ip_bytes = Connection(0, CLIENT, OUTSIDER, 443, sent=7777).side(True)[1]
    return source(
        text.replace("\t7777\t", f"\t{size_bytes}\t").replace(f"\t{ip_bytes}\t", f"\t{size_bytes}\t").encode()
    )


def test_a_long_connections_bytes_count_on_the_days_that_they_were_sent():
    (held,) = flowwarden.detect(zeek_upload(150 * 10**6, 5 * DAY_S))
    assert (held.kind, held.flows) == ("beacon", 1) and "for 5 days" in held.summary
    upload = next(one for one in flowwarden.detect(zeek_upload(10**9, 5 * DAY_S)) if one.kind == "exfiltration")
    assert upload.evidence["measured"]["bytes sent in one day"]["value"] == pytest.approx(2 * 10**8, rel=0.05)
    assert (upload.evidence["sent_bytes"], upload.span_s) == (10**9, 5 * DAY_S)


def test_a_session_in_one_way_records_is_one_across_periods_and_days():
    ends = [f"{CLIENT} {OUTSIDER} 40000 443 6 40 20000", f"{OUTSIDER} {CLIENT} 443 40000 6 30 2500"]
    rows = [
        f"2 1 eni-1 {end} {at_s} {at_s + 59} ACCEPT OK"
        for at_s in range(NOON_S, NOON_S + 5 * DAY_S, 60)
        for end in ends
    ]
    (held,) = flowwarden.detect(source(renderers.lines([HEADER, *rows])))
    assert (held.kind, held.source) == ("beacon", CLIENT) and "for 5 days" in held.summary


def test_the_same_private_address_in_two_accounts_is_two_hosts():
    sweep = t.sweep(hosts=24, gap_s=1)

    def two_accounts(one):
        return "111122223333" if sweep.index(one) % 2 else "444455556666"

    assert flowwarden.detect(vpc_log(sweep, two_accounts)).findings == []
    (finding,) = flowwarden.detect(vpc_log(sweep))
    assert (finding.kind, finding.scope) == ("host_sweep", "111122223333")


def test_two_hosts_of_one_address_have_a_finding_each_and_do_not_raise_each_other():
    first, second = t.sweep(), [*t.sweep(), *t.periodic(port=4444)]
    findings = flowwarden.detect(
        vpc_log(first + second, lambda one: "111122223333" if one in first else "444455556666")
    )
    assert len({one.id for one in findings}) == 3
    assert sorted((one.scope[0], one.kind, one.severity) for one in findings) == [
        ("1", "host_sweep", "medium"),
        ("4", "beacon", "high"),
        ("4", "host_sweep", "high"),
    ]


@pytest.mark.parametrize("edge_s", [600, MIDNIGHT_S])
@pytest.mark.parametrize("offset_s", [-9, -5, -1, 20, 25])
def test_a_flood_is_seen_wherever_the_minutes_edge_falls(edge_s, offset_s):
    syns = [Connection(edge_s + offset_s + n / 180, OUTSIDER, SERVER, 80, "S0") for n in range(1800)]
    (finding,) = detect(syns)
    assert (finding.kind, finding.flows) == ("flood", 1800)
    assert finding.evidence["measured"]["futile connections in one minute"]["value"] == 1800


def test_a_flood_from_many_is_seen_across_a_minutes_edge_but_two_halves_far_apart_are_none():
    syns = [Connection(595 + n / 180, f"198.18.{n // 250}.{n % 250}", SERVER, 80, "S0") for n in range(1800)]
    (finding,) = detect(syns)
    assert (finding.kind, finding.source, finding.evidence["sources"]) == ("flood", None, 1800)
    assert detect([replace(one, time_s=one.time_s + (-45 if one.time_s < 600 else 45)) for one in syns]) == []


def test_a_scan_is_seen_across_a_minutes_edge_and_across_midnight():
    for edge_s in (600, MIDNIGHT_S):
        (finding,) = detect(t.later(t.scan(ports=12), edge_s - 103))
        assert (finding.flows, finding.evidence["ports"], sum(finding.evidence["timeline"])) == (12, 12, 12)


@pytest.mark.parametrize("window_s", [60, 600])
def test_a_log_that_stamps_whole_windows_shows_guessing_and_no_health_checks(window_s):
    checks = [Connection(10 * n, CLIENT, SERVER, 22) for n in range(720)]
    noise = [Connection(37 * n, f"198.51.100.{n}", SERVER, 23, "S0") for n in range(190)]
    findings = flowwarden.detect(vpc_log(checks + noise + t.guessing(sessions=80, gap_s=20), window_s=window_s))
    assert [(one.kind, one.source, one.severity, one.flows) for one in findings] == [
        ("brute_force", "203.0.113.8", "medium", 80)
    ]


def test_refusals_that_only_their_length_would_prove_are_reported_from_such_a_log_but_not_blocked():
    (finding,) = flowwarden.detect(vpc_log(t.guessing(sessions=80, gap_s=20, received=2300, turns=8), window_s=600))
    assert (finding.severity, finding.evidence["grounds"]) == ("medium", [])


def test_what_goes_on_for_days_is_one_finding_with_whole_counts():
    scan = [replace(one, time_s=n * 2000) for n, one in enumerate(t.scan(ports=200) * 2)]
    (finding,) = detect(scan)
    evidence = finding.evidence
    assert (finding.flows, evidence["ports"], sum(evidence["timeline"]), sum(evidence["new_ports"])) == (
        400,
        200,
        400,
        200,
    )
    assert not any(evidence["new_ports"][13:]) and all(evidence["timeline"])
    (beacon,) = detect(t.periodic(period_s=1800, calls=400))
    assert beacon.flows == 400 and "400 times" in beacon.summary


def test_a_timer_of_a_few_calls_a_day_is_found_over_a_week_and_as_few_random_calls_are_not():
    (finding,) = detect(t.periodic(period_s=6 * 3600, calls=28))
    assert (finding.kind, finding.flows) == ("beacon", 28)
    chance = random.Random(0)
    calls = [
        Connection(chance.uniform(0, 20 * DAY_S), CLIENT, f"198.51.100.{peer}", 443, sent=300, received=200)
        for peer in range(1, 100)
        for _ in range(80)
    ]
    assert detect(calls) == []


def test_kinds_raise_each_other_only_within_a_day():
    assert {one.severity for one in detect(t.sweep() + t.later(t.periodic(port=4444), DAY_S // 2))} == {"high"}
    assert {one.severity for one in detect(t.sweep() + t.later(t.periodic(port=4444), 2 * DAY_S))} == {"medium"}
