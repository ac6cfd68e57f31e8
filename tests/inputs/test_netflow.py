"""What routers and firewalls export, as nfdump prints it."""

import json
import time
from dataclasses import replace
from datetime import UTC, datetime

import polars as pl
import pytest

import flowwarden
from flowwarden.errors import FlowwardenError
from tests.support import traffic
from tests.support.renderers import argus, nfdump, nfdump_json, nfdump_records, zeek
from tests.support.tables import kinds_and_sources, read, source
from tests.support.traffic import CLIENT, OUTSIDER, SERVER, Connection

COMPARED = ["src_ip", "src_port", "dst_ip", "dst_port", "src_bytes", "dst_bytes", "outcome"]
CALLS = [Connection(n, CLIENT, f"198.51.100.{n + 1}", 443, sent=900 + n, received=30_000) for n in range(30)]
GATEWAY, ZERO = "192.0.2.10", "1970-01-01T00:00:00.000"
CSV_NAMES = {
    "first": "ts", "last": "te", "src4_addr": "sa", "dst4_addr": "da", "src_port": "sp", "dst_port": "dp",
    "proto": "pr", "tcp_flags": "flg", "fwd_status": "fwd", "in_packets": "ipkt", "in_bytes": "ibyt",
    "out_packets": "opkt", "out_bytes": "obyt", "direction": "dir", "received": "tr",
}  # fmt: skip


def as_json(records):
    return json.dumps(list(records), indent="\t").encode()


def as_csv(records):
    table = pl.DataFrame(list(records))
    return (
        table.select(name for name in CSV_NAMES if name in table).rename(CSV_NAMES, strict=False).write_csv().encode()
    )


either_layout = pytest.mark.parametrize("layout", [as_json, as_csv])


def essentials(content):
    flows, stats = read(content)
    assert not stats.incomplete
    return sorted(flows.select(COMPARED).rows())


@either_layout
@pytest.mark.parametrize("way_out", [1, 0])
def test_a_packet_metered_on_its_way_in_and_out_counts_once(layout, way_out):
    entering, leaving = nfdump_records(CALLS), nfdump_records(traffic.later(CALLS, 0.003))
    records = [*(one | {"direction": 0} for one in entering), *(one | {"direction": way_out} for one in leaving)]
    assert essentials(layout(records)) == essentials(zeek(CALLS))


def through_nat(connections, port_change=0):
    for record in nfdump_records(connections):
        if record["dst4_addr"].startswith("10."):
            inside = {"dst4_xlt_ip": record["dst4_addr"], "dst_xlt_port": str(record["dst_port"])}
            yield record | inside | {"dst4_addr": GATEWAY, "dst_port": record["dst_port"] + port_change}
        else:
            yield record | {"dst4_xlt_ip": record["dst4_addr"], "dst_xlt_port": str(record["dst_port"])}


@pytest.mark.parametrize(("layout", "port_change"), [(as_json, 0), (as_json, 1000), (as_csv, 0)])
def test_both_directions_through_nat_name_the_inside_host(layout, port_change):
    connections = [*CALLS, *traffic.guessing(sessions=3)]
    assert essentials(layout(through_nat(connections, port_change))) == essentials(zeek(connections))


def test_a_public_hosts_own_flows_are_not_taken_for_nat():
    connections = [*CALLS, *(replace(one, src=GATEWAY) for one in CALLS)]
    assert essentials(as_csv(nfdump_records(connections))) == essentials(zeek(connections))


@either_layout
def test_counters_that_repeat_the_way_in_are_no_reply(layout):
    connections = [*CALLS, *traffic.scan(state="S0")]
    records = [
        one | {"out_packets": one["in_packets"], "out_bytes": one["in_bytes"]} for one in nfdump_records(connections)
    ]
    assert essentials(layout(records)) == essentials(zeek(connections))


def two_way(connections, **more):
    for one in connections:
        packets, size_bytes, _ = one.side(False)
        yield next(nfdump_records([one])) | {"out_packets": packets, "out_bytes": size_bytes} | more


@either_layout
def test_a_reply_as_large_as_its_request_is_a_reply(layout):
    connections = [*CALLS, Connection(0, CLIENT, OUTSIDER, 123, sent=48, received=48, protocol=17)]
    assert essentials(layout(two_way(connections))) == essentials(zeek(connections))


def firewall_events(connections, event_id, sent=0, received=0):
    counters = {"in_packets": 0, "out_packets": 0, "in_bytes": sent, "out_bytes": received, "tcp_flags": "........"}
    return list(two_way(connections, type="EVENT", event_id=str(event_id), **counters))


def test_a_firewalls_denials_are_blocked_attempts():
    content = as_json(firewall_events(traffic.scan(), 3))
    assert set(read(content)[0]["outcome"]) == {"blocked"}
    assert kinds_and_sources(flowwarden.detect(source(content)).findings) == {("port_scan", OUTSIDER)}


@either_layout
def test_what_a_router_dropped_is_blocked(layout):
    records = [one | {"fwd_status": 129} for one in nfdump_records(traffic.scan(state="S0"))]
    assert set(read(layout(records))[0]["outcome"]) == {"blocked"}


@either_layout
def test_a_firewall_that_counts_no_packets_still_shows_sessions(layout):
    guesses = traffic.guessing()
    flows, _ = read(layout(firewall_events(guesses, 1) + firewall_events(guesses, 2, 1300, 2100)))
    shown = flows.select("dst_port", "src_packets", "src_payload_bytes", "dst_bytes", "outcome")
    assert shown.rows() == [(22, None, 1300, 2100, "answered")] * len(guesses)


def test_bytes_that_could_be_a_syn_ack_prove_no_handshake():
    assert not read(as_json(firewall_events(CALLS[:1], 2, 60, 360)))[0]["handshake"].fill_null(True).item()


def test_a_connection_that_was_only_created_has_no_outcome_and_one_that_ended_empty_was_unanswered():
    assert [read(as_json(firewall_events(CALLS[:1], event)))[0]["outcome"].item() for event in (1, 2)] == [
        None,
        "unanswered",
    ]


@either_layout
@pytest.mark.parametrize("zero", [ZERO, "1970-01-01T01:00:00.000", "1969-12-31T19:00:00.000"])
def test_records_with_no_times_are_dated_by_their_arrival(layout, zero):
    flows, stats = read(layout(one | {"first": zero, "last": zero} for one in nfdump_records(CALLS)))
    assert flows["start"].min().timestamp() == pytest.approx(CALLS[0].end_s) and len(flows) == len(CALLS)
    assert any("no start" in reason for reason in stats.repaired) and not stats.incomplete


def test_a_record_with_no_time_at_all_is_bad():
    first, *others = nfdump_records(CALLS)
    assert read(as_json([first | dict.fromkeys(["first", "last", "received"], ZERO), *others]))[1].bad_rows.total() == 1


@either_layout
def test_sampling_is_reported_and_not_applied_twice(layout):
    def scaled(rate):
        for one in nfdump_records([*CALLS, *traffic.scan(ports=1)]):
            sizes = {name: one[name] * rate for name in ("in_packets", "in_bytes")}
            yield one | sizes | {"sampled": int(rate > 1)}

    (whole, plain), (estimated, sampled) = (read(layout(scaled(rate))) for rate in (1, 100))
    assert "every packet" in sampled.lacking - plain.lacking
    assert estimated["src_bytes"].sum() == 100 * whole["src_bytes"].sum()


@pytest.fixture
def machine_zone(monkeypatch):
    def move_to(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield move_to
    monkeypatch.undo()
    time.tzset()


SEASONS = [Connection(days * 86400, OUTSIDER, SERVER, 22, sent=900, received=900) for days in (0, 180)]


def starts_s(flows):
    return sorted(start.timestamp() for start in flows["start"])


@pytest.mark.parametrize("render", [nfdump, nfdump_json, argus])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/St_Johns", "JST-9"])
def test_local_times_are_this_machines_and_the_run_says_so(render, zone, machine_zone, command, tmp_path):
    machine_zone(zone)
    (tmp_path / "flows").write_bytes(render(SEASONS))
    assert starts_s(read(tmp_path)[0]) == [one.start_s for one in SEASONS]
    assert f"taken as this machine's ({zone})" in command("detect", tmp_path).err


def test_the_setting_names_another_machines_zone(machine_zone):
    machine_zone("Europe/Berlin")
    content = nfdump(SEASONS)
    machine_zone("Asia/Tokyo")
    flows, stats = read(content, time_zone="Europe/Berlin")
    assert starts_s(flows) == [one.start_s for one in SEASONS] and not stats.repaired


@pytest.mark.parametrize(
    ("written", "hour"),
    [("2026-01-01 12:00:00", 11), ("2026-01-01T12:00:00Z", 12), ("2026-01-01 12:00:00-03:00", 15), ("1767268800", 12)],
)
def test_the_zone_applies_only_to_times_that_name_none(written, hour):
    content = f"ts,id.orig_h,id.resp_h,conn_state\n{written},{CLIENT},{SERVER},S0\n".encode()
    assert read(content, time_zone="Europe/Berlin")[0]["start"].item() == datetime(2026, 1, 1, hour, tzinfo=UTC)


def test_an_unknown_zone_is_refused():
    with pytest.raises(FlowwardenError, match="no zone is called 'Berlin'"):
        read(nfdump(SEASONS), time_zone="Berlin")


@pytest.mark.parametrize("port", [33.053, 70000])
def test_a_port_that_is_no_port_number_is_a_bad_row(port):
    first, *others = nfdump_records(CALLS)
    assert read(as_csv([first | {"src_port": port}, *others]))[1].bad_rows.total() == 1
