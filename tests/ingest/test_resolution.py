"""Recognising times that are only the bounds of aggregation windows."""

import random

import polars as pl
import pytest

from flowwarden.inputs.reader import FlowReader
from tests.ingest.records import SERVER, flows_of, pairer_of, record

STAMPS = {
    "exact": lambda time_s, lasts_s, window_s: (time_s, time_s + lasts_s),
    "ends only": lambda time_s, lasts_s, window_s: (time_s, time_s - time_s % window_s + window_s - 1),
    "window": lambda time_s, lasts_s, window_s: (begin := time_s - (time_s - 17) % window_s, begin + window_s - 1),
    "floored": lambda time_s, lasts_s, window_s: (time_s - time_s % window_s, time_s + lasts_s),
    "both floored": lambda time_s, lasts_s, window_s: (time_s - time_s % window_s,) * 2,
}


def stamped(stamps, window_s, packets, scope="vpc-1"):
    chance, records = random.Random(0), []
    for number in range(300):
        start_s, end_s = STAMPS[stamps](chance.randrange(600, 4200), min(packets - 1, 5), window_s)
        client = (f"198.51.100.{number % 20}", 40000 + number)
        records.append(record(start_s, client, lasts_s=end_s - start_s, packets=packets, scope=scope))
    return records


@pytest.mark.parametrize("packets", [1, 14])
@pytest.mark.parametrize("window_s", [60, 600])
@pytest.mark.parametrize("stamps", STAMPS)
def test_the_resolution_is_the_window_unless_starts_are_true(stamps, window_s, packets):
    expected = 0 if stamps in ("exact", "ends only") else window_s
    assert {flow["resolution_s"] for flow in flows_of(stamped(stamps, window_s, packets))} == {expected}


def test_each_scope_has_its_own():
    flows = flows_of(stamped("window", 600, 14, "a") + stamped("exact", 600, 14, "b"))
    assert {(flow["vpc_id"], flow["resolution_s"]) for flow in flows} == {("a", 600), ("b", 0)}


def test_a_timer_on_the_minute_is_no_window():
    calls = [record(600 * (n // 3), ("10.0.0.1", 40000 + n), SERVER, lasts_s=1) for n in range(90)]
    assert {flow["resolution_s"] for flow in flows_of(calls)} == {0}


def test_the_cloud_vms_starts_are_true(data):
    records = pl.concat(FlowReader(data / "flows/rita-cloud-vm-as-vpc").unpaired())
    assert not any(pairer_of(records).flows(then=lambda batch: batch.frame["resolution_s"].max()))
