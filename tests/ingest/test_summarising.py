import polars as pl
import pytest

from flowwarden.ingest.summarising import Summariser, merged
from flowwarden.model.addresses import AddressSet, to_number
from flowwarden.model.contact import COUNTS, DAY_US, HOUR_US, MINUTE_US, SCHEMA
from flowwarden.model.flow import TCP, FlowBatch
from flowwarden.model.hosts import BUCKETS, Hosts
from tests.support.random_flows import MIDNIGHT_US, as_batch, random_flows

SERVER, OUTSIDER = to_number("10.0.0.5"), to_number("203.0.113.7")
DAY = MIDNIGHT_US // DAY_US


def flow(start_s=0, duration_s=0, **more):
    """A refused password, unless `more` says otherwise."""
    start = MIDNIGHT_US + start_s * 10**6
    ends = {"src_ip": OUTSIDER, "src_port": 40_000, "dst_ip": SERVER, "dst_port": 22, "protocol": TCP}
    sizes = {"src_packets": 12, "dst_packets": 14, "src_bytes": 1900, "dst_bytes": 2500}
    return {"start": start, "end": start + duration_s * 10**6, "outcome": "answered", **ends, **sizes, **more}


def contacts(flows, logins=None):
    hosts = Hosts()
    summariser = Summariser(hosts, AddressSet([]))
    summariser.add(as_batch(flows))
    if logins is not None:
        summariser.add_logins(logins)
    return hosts.named(merged(hosts, [summariser.contacts(day, range(BUCKETS)) for day in summariser.row_counts()]))


def test_a_long_flow_is_spread_over_its_hours_and_counted_once():
    found = contacts([flow(1800, 7200, src_bytes=4001, dst_bytes=8 * 10**9)])
    assert (found["first_us"] - MIDNIGHT_US).to_list() == [30 * MINUTE_US, HOUR_US, 2 * HOUR_US]
    assert found["sent_bytes"].to_list() == [1000, 2000, 1001]
    assert found["held_s"].to_list() == [1800, 5400, 7200]
    assert found.select("flows", "logins", "largest_reply_bytes").row(0) == (1, 1, 8 * 10**9)
    assert not any(found[1:].select(*COUNTS, "seconds", "largest_reply_bytes").sum().row(0))


def test_stated_increments_go_to_their_own_minutes():
    later_us = MIDNIGHT_US + DAY_US + 7 * MINUTE_US
    found = contacts([flow(0, 90_000, increments=[(later_us, later_us + 10**6, 900, 500)])])
    assert found.select("minute", "flows", "sent_bytes", "received_bytes").rows() == [
        (MIDNIGHT_US // MINUTE_US, 1, 1000, 2000),
        (later_us // MINUTE_US, 0, 900, 500),
    ]


def test_no_byte_is_lost():
    flows = [*random_flows(0, 2000, null_share=0), flow(7, 30 * 86_400, src_bytes=2**62 + 1)]
    found = contacts(flows)
    assert found["flows"].sum() == len(flows)
    assert found["sent_bytes"].sum() == sum(one["src_bytes"] for one in flows)
    assert found["received_bytes"].sum() == sum(one["dst_bytes"] for one in flows)


@pytest.mark.parametrize(
    ("days", "size_bytes", "row_count"),
    [(1, 100, 24), (31, 10**9, 744), (50, 100, 25), (366, 10**12, 732), (367, 10**12, 1), (25_000, 10**12, 1)],
)
def test_a_flow_has_a_bounded_number_of_rows(days, size_bytes, row_count):
    found = contacts([flow(0, days * 86_400, src_bytes=size_bytes)])
    assert (len(found), found["end_us"].max()) == (row_count, MIDNIGHT_US + days * DAY_US)


def test_a_batch_of_long_flows_outgrows_its_first_array():
    found = contacts([flow(0, 86_400, dst_port=port) for port in range(500)])
    assert (len(found), found["sent_bytes"].sum()) == (500 * 24, 500 * 1900)


def test_window_bounds_do_not_make_a_session_long():
    assert contacts([flow(0, 599)]).select("login_refusals", "held_s").row(0) == (0, 599)
    assert contacts([flow(0, 599, resolution_s=600)]).select("login_refusals", "held_s").row(0) == (1, 0)
    assert contacts([flow(0, 1799, resolution_s=600)]).select("login_refusals", "held_s").row(0) == (0, 599)


def test_only_private_addresses_take_the_scope_of_their_flow():
    ids = [("vpc-a", "1111"), ("vpc-b", "1111"), (None, "1111"), (None, None)]
    found = contacts([flow(vpc_id=vpc, account_id=account) for vpc, account in ids])
    assert found.select("src_scope", "dst_scope").rows() == [(None, one) for one in (None, "1111", "vpc-a", "vpc-b")]
    stated = contacts([flow(vpc_id="vpc-a", src_scope=None, dst_scope="vpc-peer")])
    assert stated.select("src_scope", "dst_scope").rows() == [(None, "vpc-peer")]


def test_logged_outcomes_merge_with_their_sessions():
    rows = as_batch([flow(1), flow(2), flow(61)]).frame.select("start", "end", "^.*_(ip|port)$")
    found = contacts([flow(1)], rows.with_columns(accepted=pl.Series([False, True, False])))
    assert found.select("flows", "connections", "logged_refusals", "logged_logins", "seconds", "is_ssh").rows() == [
        (1, 1, 1, 1, 0b110, True),
        (0, 0, 1, 0, 0b10, True),
    ]


def test_buckets_hold_whole_sources():
    hosts = Hosts()
    summariser = Summariser(hosts, AddressSet([]))
    summariser.add(as_batch([flow(n, src_ip=OUTSIDER + n % 100, dst_port=n) for n in range(400)]))
    ((day, counts),) = summariser.row_counts().items()
    parts = [summariser.contacts(day, range(bucket, bucket + 1)) for bucket in range(BUCKETS)]
    assert [len(part) for part in parts] == counts.tolist()
    assert all(set(hosts.table["bucket"][part["src_host"]]) <= {bucket} for bucket, part in enumerate(parts))
    assert merged(hosts, parts).equals(summariser.contacts(DAY, range(BUCKETS)))


def test_nothing_gives_empty_tables():
    hosts = Hosts()
    summariser = Summariser(hosts, AddressSet([]))
    summariser.add(FlowBatch(as_batch([flow()]).frame.clear()))
    summariser.add(as_batch([flow(src_ip=None)]))
    assert summariser.row_counts() == {}
    for empty in (summariser.contacts(DAY, range(BUCKETS)), merged(hosts, [])):
        assert (len(empty), empty.schema) == (0, pl.Schema(SCHEMA))
    assert summariser.site(DAY).is_empty()
