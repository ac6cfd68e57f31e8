"""What holds for every format."""

import gzip
import io
import random
import subprocess
import zipfile

import polars as pl
import pytest
import zstandard

import flowwarden
from flowwarden.errors import FlowwardenError
from flowwarden.inputs import blocks, json_text
from flowwarden.model.flow import COMMON_COLUMNS
from tests.support import traffic
from tests.support.renderers import RENDERERS, capture
from tests.support.tables import detect, kinds_and_sources, read, source
from tests.support.traffic import Connection

FLOWS = [
    *traffic.browsing(flows=40),
    *traffic.scan(ports=3),
    Connection(5, "2001:db8::1", "2001:db8::2", 443, sent=500, received=900),
    Connection(6, "10.0.0.9", "192.0.2.53", 53, sent=40, received=90, protocol=17),
]
every_format = pytest.mark.parametrize("name", RENDERERS)
text_formats = pytest.mark.parametrize("name", [name for name in RENDERERS if name != "capture"])


def ordered(content):
    return read(content)[0].select(list(COMMON_COLUMNS)).sort("src_port")


@every_format
def test_fields_mean_the_same(name):
    flows, stats = read(RENDERERS[name](FLOWS))
    assert flows.columns[:12] == list(COMMON_COLUMNS) and not stats.incomplete
    for flow, one in zip(
        flows.sort("src_port").iter_rows(named=True), sorted(FLOWS, key=lambda one: one.src_port), strict=True
    ):
        assert (flow["src_ip"], flow["dst_ip"], flow["dst_port"], flow["protocol"]) == (
            one.src,
            one.dst,
            one.port,
            one.protocol,
        )
        assert (flow["src_packets"], flow["dst_packets"]) == (one.side(True)[0], one.side(False)[0])
        assert flow["src_bytes"] == pytest.approx(
            one.side(True)[1], abs=12 * flow["src_packets"] + 8 if name == "gcp" else 0
        )
        assert flow["start"].timestamp() == pytest.approx(one.start_s, abs=1)
        assert flow["outcome"] == {"SF": "answered", "REJ": "refused"}[one.state]


@every_format
def test_the_same_traffic_gives_the_same_findings(name):
    assert kinds_and_sources(detect(traffic.eventful_day(), RENDERERS[name])) == traffic.EVENTFUL_FINDINGS


@every_format
def test_compression_changes_nothing(name):
    content = RENDERERS[name](FLOWS)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("logs/a.gz", gzip.compress(content))
    members = gzip.compress(content[:999]) + gzip.compress(content[999:])
    frames = zstandard.compress(content[:999]) + zstandard.compress(content[999:])
    for packed in (members, frames, archive.getvalue()):
        assert ordered(packed).equals(ordered(content))


@text_formats
def test_block_size_and_line_ends_change_nothing(name, monkeypatch):
    content = RENDERERS[name](FLOWS)
    whole = ordered(content)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1500)
    monkeypatch.setattr(json_text, "_CHUNK_BYTES", 1500)
    assert ordered(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n") + b"\r\n\r\n").equals(whole)


@every_format
def test_damage_never_crashes(name):
    content, chance = RENDERERS[name](FLOWS[:6]), random.Random(name)
    outcomes = set()
    for _ in range(25):
        damaged = bytearray(content[: chance.randrange(len(content))] if chance.random() < 0.4 else content)
        for _ in range(3 if damaged else 0):
            damaged[chance.randrange(len(damaged))] = chance.choice(b'\0\n\t ,"-9{[\xff')
        try:
            outcomes.add(read(bytes(damaged))[1].incomplete)
        except FlowwardenError:
            outcomes.add("refused")
    assert True in outcomes or "refused" in outcomes


@every_format
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_our_own_output_reads_back(name, suffix, command, tmp_path):
    (tmp_path / "input").write_bytes(RENDERERS[name](FLOWS))
    assert command("flows", tmp_path / "input", "-o", tmp_path / f"flows.{suffix}").status == 0
    first, again = (flowwarden.read_flows(tmp_path / file) for file in ("input", f"flows.{suffix}"))
    assert again.select(first.columns).sort("src_port").equals(first.sort("src_port"))


def test_a_polars_table_is_an_input():
    table = flowwarden.read_flows(source(capture(traffic.scan())))
    assert kinds_and_sources(flowwarden.detect(table)) == {("port_scan", traffic.OUTSIDER)}
    assert table.schema["src_ip"] == pl.String


@pytest.fixture(scope="module")
def eventful_capture(tmp_path_factory):
    path = tmp_path_factory.mktemp("capture") / "day.pcap"
    path.write_bytes(capture(traffic.eventful_day()))
    return path


def printed(*arguments):
    return source(subprocess.run(arguments, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("layout", ["csv", "json"])
def test_nfpcapd_sees_the_same_findings(layout, eventful_capture, program, tmp_path):
    printed(program("nfpcapd"), "-r", eventful_capture, "-w", tmp_path)
    result = flowwarden.detect(printed(program("nfdump"), "-R", tmp_path, "-o", layout))
    assert kinds_and_sources(result) == traffic.EVENTFUL_FINDINGS and not result.stats.incomplete


@pytest.mark.parametrize("options", [["-n", "-Z", "b"], []], ids=["flags", "words and port names"])
def test_argus_sees_the_same_findings(options, eventful_capture, program, tmp_path):
    printed(program("argus"), "-X", "-r", eventful_capture, "-w", tmp_path / "day.argus")
    fields = "stime dur proto saddr sport dir daddr dport state spkts dpkts sbytes dbytes".split()
    result = flowwarden.detect(
        printed(program("ra"), "-r", tmp_path / "day.argus", "-u", "-c", ",", *options, "-s", *fields)
    )
    assert kinds_and_sources(result) == traffic.EVENTFUL_FINDINGS and not result.stats.incomplete


def test_carriage_returns_alone_end_lines():
    content = RENDERERS["zeek"](traffic.scan())
    assert ordered(content.replace(b"\n", b"\r")).equals(ordered(content))
