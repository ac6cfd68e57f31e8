"""The tests' renderers against real producers and real samples, so that they cannot share a reader's mistake."""

import csv
import gzip
import io
import json
import os
import re
import subprocess

import pytest

from tests.support import renderers, traffic
from tests.support.netflow import collector
from tests.support.tables import COMPARED, read
from tests.support.traffic import CLIENT, OUTSIDER, SERVER, Connection

FLOWS = [
    *traffic.browsing(flows=10),
    *traffic.scan(ports=2),
    *traffic.sweep(hosts=2),
    Connection(6, CLIENT, "192.0.2.53", 53, sent=40, received=90, protocol=17),
]
ARGUS_FIELDS = "stime dur proto saddr sport dir daddr dport state spkts dpkts sbytes dbytes".split()


def printed(*arguments, **environment):
    return subprocess.run(arguments, capture_output=True, check=True, env=os.environ | environment, timeout=60).stdout


def essentials(content, **options):
    return sorted(read(content, **options)[0].select(COMPARED).rows())


@pytest.fixture
def exported(program, tmp_path):
    """Has softflowd meter the connections, and gives nfcapd's folder."""

    def export(connections, *options):
        (tmp_path / "in.pcap").write_bytes(renderers.capture(connections))
        (folder := tmp_path / "collected").mkdir()
        with collector(program("nfcapd"), folder) as port:
            arguments = ["-d", "-r", "in.pcap", "-n", f"127.0.0.1:{port}", "-p", "pid", "-c", "none", *options]
            subprocess.run(
                [program("softflowd"), *arguments], cwd=tmp_path, capture_output=True, check=True, timeout=60
            )
        return folder

    return export


def test_nfdump_prints_what_its_renderer_does(exported, program):
    real = json.loads(printed(program("nfdump"), "-R", exported(FLOWS, "-v", "10", "-A", "milli"), "-o", "json"))
    names = ["src4_addr", "src_port", "dst_port", "proto", "in_packets", "in_bytes", "tcp_flags", "sampled"]

    def shown(records):
        return sorted([record[name] for name in names] for record in records)

    assert shown(real) == shown(renderers.nfdump_records(FLOWS))
    assert min(one["first"] for one in real) == min(one["first"] for one in renderers.nfdump_records(FLOWS))


@pytest.mark.parametrize("options", [[], ["-b"]], ids=["one-way", "two-way"])
def test_softflowds_records_are_the_captures_flows_in_any_zone(options, exported, program):
    folder = exported(FLOWS, "-v", "10", "-A", "milli", *options)
    for layout in ("csv", "json"):
        shown = printed(program("nfdump"), "-R", folder, "-o", layout, TZ="Asia/Kolkata")
        assert essentials(shown) == essentials(renderers.zeek(FLOWS))
        assert read(shown, time_zone="Asia/Kolkata")[0]["start"].min().timestamp() == FLOWS[-1].start_s


def test_softflowds_sampling_is_reported(exported, program):
    folder = exported(traffic.browsing(), "-v", "5", "-s", "10")
    for layout in ("csv", "json"):
        assert "every packet" in read(printed(program("nfdump"), "-R", folder, "-o", layout))[1].lacking


@pytest.fixture
def ra(program, tmp_path):
    def shown(connections, *options):
        (tmp_path / "in.pcap").write_bytes(renderers.capture(connections))
        printed(program("argus"), "-X", "-r", tmp_path / "in.pcap", "-w", tmp_path / "out.argus")
        return printed(program("ra"), "-r", tmp_path / "out.argus", "-n", "-u", "-c", ",", *options)

    return shown


def test_ra_prints_what_its_renderer_does(ra):
    def shown(content):
        names = ["Proto", "SrcAddr", "Sport", "Dir", "State", "TotPkts", "TotBytes", "SrcBytes", "SrcPkts"]
        rows = csv.DictReader(io.StringIO(content.decode()))
        return sorted([row[name] for name in names] for row in rows if row["Proto"] != "man")

    assert shown(ra(FLOWS, "-Z", "b", "-s", *ARGUS_FIELDS, "pkts", "bytes")) == shown(renderers.argus(FLOWS))


@pytest.mark.parametrize("options", [[], ["-Z", "b"]], ids=["words", "flags"])
def test_arguss_status_records_add_up_to_the_connection(options, ra):
    connections = [*FLOWS, Connection(0, OUTSIDER, SERVER, 22, sent=50_000, received=50_000, duration_s=400)]
    assert essentials(ra(connections, *options, "-s", *ARGUS_FIELDS)) == essentials(renderers.zeek(connections))


def azure_counters(content):
    return re.findall(r",E(?:,NX)?,(\d+,\d+,\d+,\d+)", content.decode())


@pytest.mark.parametrize("render", [renderers.azure_nsg, renderers.azure_vnet])
def test_azure_counts_a_syn_as_its_renderers_do(render, data, monkeypatch):
    half_open = Connection(0, CLIENT, SERVER, 8086)
    opening = half_open.packets[:2]
    monkeypatch.setattr(Connection, "packets", opening)
    real = json.loads((data / "formats/azure-nsg/sekoia/test_end.json").read_text())["input"]["message"]
    assert azure_counters(render([half_open])) == azure_counters(real.encode())[:1]


def paths(record, above=""):
    for key, value in record.items():
        yield from paths(value, f"{above}{key}/") if isinstance(value, dict) else [(above + key, type(value))]


@pytest.mark.parametrize(
    ("render", "sample"),
    [
        (renderers.gcp, "formats/gcp-vpc/vpcflow.ndjson.gz"),
        (renderers.suricata, "formats/suricata-eve/flow-events.ndjson.gz"),
        (renderers.zeek_json, "flows/ctu-scans/vertical.conn.json.gz"),
    ],
)
def test_json_renderers_write_real_keys_with_real_types(render, sample, data):
    real, rendered = (
        {path for line in content.splitlines() for path in paths(json.loads(line))}
        for content in (gzip.decompress((data / sample).read_bytes()), render(FLOWS[:10]))
    )
    assert rendered <= real


def test_table_renderers_write_real_columns_in_their_order(data):
    real = re.search("#fields\t(.*)", (data / "formats/zeek-conn/zat-conn.tsv.log").read_text())[1].split()
    assert [name for name in real if name in renderers.ZEEK_FIELDS] == renderers.ZEEK_FIELDS
    assert (data / "formats/aws-vpc/otel/header-nodata.log").read_text().split()[:14] == renderers.AWS_FIELDS
