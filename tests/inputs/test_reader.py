"""Folders, streams, S3, other tables and limits."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import pytest
import zstandard

from flowwarden.errors import FlowwardenError
from flowwarden.inputs import sources
from tests.support import renderers, traffic
from tests.support.renderers import capture, lines, zeek
from tests.support.tables import read

FLOWS = traffic.browsing(flows=30)


def test_a_folder_may_mix_formats_and_unrelated_files(tmp_path, command):
    (tmp_path / "conn.log").write_bytes(zeek(FLOWS[:10]))
    (tmp_path / "day.pcap").write_bytes(capture(FLOWS[10:20]))
    (tmp_path / "vpc.log.gz").write_bytes(gzip.compress(renderers.aws(FLOWS[20:])))
    (tmp_path / "dns.log").write_text(
        "#path\tdns\n#fields\tts\tid.orig_h\tid.resp_h\tproto\tquery\n1\t::1\t::1\tudp\ta\n"
    )
    (tmp_path / "notes.txt").write_text("Collected on Friday.\n")
    result = command("detect", tmp_path)
    assert result.status == 0 and "30 flows" in result.err and "dns.log" in result.err and "notes.txt" in result.err
    (tmp_path / "broken.log.gz").write_bytes(b"\x1f\x8b\x08 not really")
    result = command("detect", tmp_path)
    assert result.status == 3 and "30 flows" in result.err and "broken.log.gz" in result.err
    assert len(read(str(tmp_path / "*n.log"))[0]) == 10


def test_standard_input():
    arguments = [sys.executable, "-m", "flowwarden", "detect", "-", "--format", "json"]
    done = subprocess.run(arguments, input=gzip.compress(zeek(traffic.scan())), capture_output=True, check=True)
    assert json.loads(done.stdout)["kind"] == "port_scan"


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_cut_compression_is_reported(compress):
    content = compress(zeek(traffic.browsing(flows=4000)))
    flows, stats = read(content[:-2000])
    assert 1000 < len(flows) < 4000 and "cut off" in stats.unreadable[0] and not stats.bad_rows


def test_a_bomb_is_refused(monkeypatch):
    monkeypatch.setattr(sources, "EXPANSION_ALLOWANCE_BYTES", 2**20)
    _, stats = read(gzip.compress(gzip.compress(zeek(FLOWS) + b"#" * 99 + b"\n" * 2**22)))
    assert "expands more than 500 times" in stats.unreadable[0]


def test_nesting_has_limits():
    packed = zeek(FLOWS)
    for _ in range(6):
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
            writer.writestr("inner.zip", packed)
        packed = archive.getvalue()
    for content in (packed, b'{"a":' * 100_000):
        with pytest.raises(FlowwardenError, match="which is the limit"):
            read(content)


@pytest.mark.parametrize("one_way", [False, True])
def test_any_table_through_a_column_mapping(one_way):
    columns = {
        "start": "When",
        "src_ip": "From",
        "dst_ip": "To",
        "src_port": "P1",
        "dst_port": "P2",
        "protocol": "Kind",
    }
    columns |= {
        "duration_s": "Secs",
        **({"packets": "N", "bytes": "start"} if one_way else {"src_packets": "N", "src_bytes": "start"}),
    }
    rows = [
        "When;From;To;P1;P2;Kind;Secs;N;start",
        "2026-01-01 12:00;10.0.0.1;10.0.0.2;40000;22;TCP;1,5;3;180",
    ]
    flow = read(lines(rows), columns=columns)[0].row(0, named=True)
    assert (flow["src_ip"], flow["dst_port"], flow["protocol"], flow["src_bytes"]) == ("10.0.0.1", 22, 6, 180)
    assert (flow["end"] - flow["start"]).total_seconds() == 1.5


def test_an_s3_prefix_with_pages_and_a_time_range(aws, monkeypatch):
    client = aws("s3")
    client.create_bucket(Bucket="logs")
    for day in range(1, 6):
        body = gzip.compress(renderers.aws(traffic.later(FLOWS, (day - 1) * 86400)))
        client.put_object(Bucket="logs", Key=f"AWSLogs/1/vpcflowlogs/us-east-1/2026/01/0{day}/a.log.gz", Body=body)
    client.meta.events.register("provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=2))
    monkeypatch.setattr("flowwarden.inputs.s3.aws_client", lambda *_: client)
    assert len(read("s3://logs/AWSLogs/")[0]) == 150
    flows, stats = read("s3://logs/AWSLogs/", since="2026-01-04T06:00", until="2026-01-04T20:00")
    assert len(flows) == 30 and stats.files.total() == 1
    with pytest.raises(FlowwardenError, match="NoSuchBucket"):
        read("s3://absent/")


def test_a_dropped_download_resumes(aws, moto_server, monkeypatch):
    from botocore.exceptions import ResponseStreamingError
    from botocore.response import StreamingBody

    aws("s3").create_bucket(Bucket="flaky")
    aws("s3").put_object(Bucket="flaky", Key="conn.log", Body=zeek(traffic.browsing(flows=2000)))
    calls, real_read = [], StreamingBody.read

    def flaky_read(body, amt=None):
        if amt and amt > 2**16 and not calls:
            calls.append(amt)
            raise ResponseStreamingError(error="reset")
        return real_read(body, amt)

    monkeypatch.setattr(StreamingBody, "read", flaky_read)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    flows, stats = read("s3://flaky/conn.log", s3_endpoint=moto_server)
    assert calls and len(flows) == 2000 and not stats.incomplete
