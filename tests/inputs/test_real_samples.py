"""Other projects' parser samples, against those projects' own parses."""

import json
import subprocess

import pytest

from tests.support.netflow import collect
from tests.support.renderers import AWS_FIELDS
from tests.support.tables import read

VERSION_5 = [
    *AWS_FIELDS,
    *"vpc-id subnet-id instance-id tcp-flags type pkt-srcaddr pkt-dstaddr".split(),
    *"abcdefgh",
]
FLAG_SEQUENCE = (
    "version vpc-id subnet-id instance-id interface-id account-id type srcaddr dstaddr srcport dstport "
    "pkt-srcaddr pkt-dstaddr protocol bytes packets start end action tcp-flags log-status"
)
STATED = {
    "test-tcp-flag-sequence.log": FLAG_SEQUENCE,
    **dict.fromkeys(["test-v5-all-fields.log", "accept_ok_v5.json", "custom.json"], " ".join(VERSION_5)),
    "test-v8-samples.log": " ".join([*VERSION_5, *"ijklmnopqrs"]),
}


def endpoints(flows):
    return {frozenset([row[:2], row[2:]]) for row in flows.select("src_ip", "src_port", "dst_ip", "dst_port").rows()}


def expected_endpoints(events):
    pairs = [[event.get(end, {}) for end in ("source", "destination")] for event in events if event]
    return {
        frozenset((end["ip"], end.get("port")) for end in pair) for pair in pairs if all("ip" in end for end in pair)
    }


def test_every_sample_reads_and_agrees_with_its_expected_parse(data):
    paths = [path for path in (data / "formats").rglob("*.*") if "expected" not in path.name and path.suffix != ".pcap"]
    compared = 0
    for path in paths:
        content, events = path.read_bytes(), None
        if path.parent.name == "sekoia":
            sample = json.loads(content)
            content, events = sample["input"]["message"].encode(), [sample["expected"]]
        elif (parse := path.with_name(path.name + "-expected.json")).exists():
            events = json.loads(parse.read_text())["expected"]
        flows, stats = read(content, log_format=STATED.get(path.name))
        assert stats.records and not stats.incomplete, path.name
        # That one sample's parse takes its source from a key that contradicts the tuple.
        if events and path.name != "test_short.json" and (expected := expected_endpoints(events)):
            assert endpoints(flows) == expected, path.name
            compared += 1
    assert len(paths) > 35 and compared > 20


def test_every_real_flow_log_reads_whole(data):
    paths = list((data / "flows").glob("*/*.gz"))
    assert len(paths) > 25
    for path in paths:
        flows, stats = read(path)
        assert len(flows) and not stats.incomplete, path.name


@pytest.mark.parametrize("layout", ["csv", "json"])
def test_netflow_from_real_exporters_through_nfdump(data, program, tmp_path, layout):
    names = ["nfv5", "template", "data", "ipfixprobe-templates", "ipfixprobe-data"]
    collect(
        program("nfcapd"),
        program("tshark"),
        [data / f"formats/netflow-ipfix/pcaps/{name}.pcap" for name in names],
        tmp_path,
    )
    shown = subprocess.run([program("nfdump"), "-R", tmp_path, "-o", layout], capture_output=True, check=True).stdout
    summary = subprocess.run(
        [program("nfdump"), "-R", tmp_path, "-I"], capture_output=True, text=True, check=True
    ).stdout
    flows, stats = read(shown)
    assert not stats.incomplete and f"Flows: {stats.records}\n" in summary and stats.records > 10
    assert f"Packets: {flows['src_packets'].sum() + flows['dst_packets'].sum()}\n" in summary
