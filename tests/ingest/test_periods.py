"""Conversations at the edge of a period, when their bytes were sent, and what is counted."""

import polars as pl
import pytest

from flowwarden.ingest.pairing import PERIOD_S
from flowwarden.ingest.records import MAX_PACKETS
from flowwarden.model.ingest_stats import IngestStats
from tests.ingest.records import CLIENT, EDGE_S, SERVER, as_frame, exchange, flows_of, listed, pairer_of, record


def test_a_connection_that_opens_just_before_an_edge_is_whole():
    (flow,) = flows_of([record(-1), record(1, SERVER, CLIENT), *exchange(60)])
    assert (flow["start"], flow["outcome"], flow["src_bytes"], flow["dst_bytes"]) == (
        EDGE_S - 1,
        "answered",
        10**4,
        10**4,
    )


def test_a_long_connection_opens_once_and_each_period_has_its_own_bytes():
    records = [one for start_s in range(0, 3 * PERIOD_S, 600) for one in exchange(start_s, lasts_s=599)]
    flows = listed(pairer_of(records, stats=(stats := IngestStats())).flows())
    assert [(flow["start"] - EDGE_S, flow["first"], "opened" in flow) for flow in flows] == [
        (0, True, False),
        (PERIOD_S, False, True),
        (2 * PERIOD_S, False, True),
    ]
    assert {(flow["src_ip"], flow["src_bytes"]) for flow in flows} == {(CLIENT[0], 36 * 5000)}
    assert stats.flows == 1


def test_a_steady_session_with_silences_is_still_one_in_the_next_period():
    records = [one for start_s in range(0, 2 * PERIOD_S, 600) for one in exchange(start_s, lasts_s=300)]
    assert [flow["first"] for flow in flows_of(records)] == [True, False]


def test_copies_on_either_side_of_an_edge_count_once():
    records = [one for start_s in range(-3001, 0, 600) for one in exchange(start_s, lasts_s=599)]
    copies = [one._replace(start_s=one.start_s + 2, interface="eni-0") for one in records]
    (flow,) = flows_of(records + copies)
    assert (flow["src_bytes"], sum(one[2] for one in flow["increments"])) == (6 * 5000, 5 * 5000)


def test_a_long_record_is_spread_over_its_hours():
    (flow,) = flows_of([record(PERIOD_S - 1800, lasts_s=9000)])
    next_s = EDGE_S + PERIOD_S
    assert flow["increments"] == [(next_s, next_s + 3600, 2000, 0), (next_s + 3600, next_s + 7200, 2000, 0)]


def test_a_record_that_claims_to_last_for_decades_has_few_increments():
    (flow,) = flows_of([record(0, lasts_s=10**9, bytes=2**62 + 1)])
    assert len(flow["increments"]) < 50 and 2**61 < sum(one[2] for one in flow["increments"]) <= flow["src_bytes"]


def test_scattered_times_are_paired_together():
    records = [record(number * 10 * PERIOD_S - EDGE_S - PERIOD_S) for number in range(500)]
    assert [len(batch.frame) for batch in pairer_of(records).flows()] == [500]


@pytest.mark.parametrize(
    ("earlier", "now", "flows", "repeats"),
    [
        ([record(0)], [record(0, SERVER, CLIENT)], 0, 0),
        ([record(5, SERVER, CLIENT)], [record(0)], 1, 0),
        (exchange(0) * 2, exchange(0), 0, 0),
        (exchange(0), exchange(0) * 2, 0, 2),
        ([], exchange(0) * 3, 1, 4),
    ],
)
def test_what_an_earlier_run_had_is_not_counted_again(earlier, now, flows, repeats):
    pairer = pairer_of(now, stats=(stats := IngestStats()))
    pairer.push(as_frame(earlier), is_earlier=True)
    assert listed(pairer.flows()) == flows_of(earlier + now)
    assert (stats.flows, stats.skipped["records delivered twice"]) == (flows, repeats)


def test_frames_of_different_formats_pair_with_each_other():
    pairer = pairer_of(as_frame([record(0)]).with_columns(payload_bytes=4600, label=pl.lit("scan")))
    pairer.push(as_frame([record(0, SERVER, CLIENT)]).drop("blocked", "interface_id", "vpc_id"))
    (flow,) = listed(pairer.flows())
    assert (flow["src_payload_bytes"], flow["dst_bytes"], flow["label"]) == (4600, 5000, "scan")


def test_more_packets_than_a_row_holds_are_noted():
    (flow,) = listed(pairer_of([record(0, packets=2**40)], stats=(stats := IngestStats())).flows())
    assert (flow["src_packets"], stats.repaired.total()) == (MAX_PACKETS, 1)


def test_a_pairer_is_empty_once_it_has_given_its_flows():
    pairer = pairer_of(exchange(0))
    assert list(pairer.flows(then=lambda batch: len(batch.frame))) == [1]
    assert list(pairer.flows(stated=pairer.survey().conclusions())) == []
