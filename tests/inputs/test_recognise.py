"""A format is known only by positive evidence, and damage costs only the damaged rows."""

import subprocess
import sys
from dataclasses import replace

import pytest

from flowwarden.errors import FlowwardenError
from flowwarden.inputs import blocks
from tests.support import packets, traffic
from tests.support.renderers import ZEEK_FIELDS, aws, aws_lines, aws_records, frames, lines, zeek, zeek_json, zeek_rows
from tests.support.tables import kdd, read, source

FLOWS = traffic.browsing(flows=9)
UNSW_ROW = "0.32,tcp,-,FIN," + "7," * 38 + "Normal"
FOREIGN = {
    "UNSW-NB15": lines(["dur,proto,service,state," + "".join(f"f{n}," for n in range(38)) + "attack_cat", UNSW_ROW]),
    "UNSW-NB15 with no header": lines([UNSW_ROW]),
    "KDD's shape under other names": lines([",".join(f"name{n}" for n in range(43))]) + kdd(5),
    "everyday words that KDD uses": lines(["protocol_type,urgent,hot,label", "mail,1,0,spam"]),
    "everyday words that CIC uses": lines(["flow_duration,flow_bytes_s,label", "1.5,300,benign"]),
    "another meter with some of CIC's names": lines(
        ["flow_duration,fwd_iat.min,fwd_pkts_tot,bwd_pkts_tot,payload_tot,Attack_type", "1.5,3,4,5,6,DOS"]
    ),
    "a firewall's export": lines(
        ["Start Time,Source address,Destination address,Bytes,Action", "2026/01/01 12:00:00,10.0.0.1,10.0.0.2,90,deny"]
    ),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_a_look_alike_is_refused(name):
    with pytest.raises(FlowwardenError, match="not a capture or a flow log that we know"):
        read(FOREIGN[name])


@pytest.mark.parametrize("title", ["Export of 20 January", ",".join(map(str, range(43)))])
def test_a_title_above_rows_with_no_header_is_dropped(title):
    flows, stats = read(lines([title]) + kdd(5))
    assert len(flows) == 5 and not stats.incomplete


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
@pytest.mark.parametrize("render", [zeek, zeek_json, aws])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_wide_text_is_refused_by_the_name_of_its_encoding(render, encoding, line_end):
    with pytest.raises(FlowwardenError, match=f"{encoding[:6].upper()} text; save it as UTF-8"):
        read(render(FLOWS).decode().replace("\n", line_end).encode(encoding))


LOGS = {
    "zeek": (b"".join(zeek([]).splitlines(True)[:4]), zeek(FLOWS).splitlines()[4:-1]),
    "json": (b"", zeek_json(FLOWS).splitlines()),
    "headerless": (b"", [line.encode() for line in aws_lines(aws_records(FLOWS))[:9]]),
}


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize(("before", "after"), [(10, 0), (0, 10), (40, 0)])
@pytest.mark.parametrize("lines_left_out", [0, 100])
def test_torn_lines_cost_no_good_ones(name, before, after, lines_left_out):
    header, good = LOGS[name]
    torn = [good[0][:45]]
    content = header + b"\n".join([*torn * before, *good, *torn * after, b""])
    _, stats = read(replace(source(content), lines_left_out=lines_left_out))
    assert (stats.bad_rows.total(), stats.records, stats.unreadable) == (before + after, 9 + before + after, [])


def test_the_lines_after_an_overlong_one_are_read(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**19)
    flows, stats = read(zeek(FLOWS[:4]) + b"\0" * 2**21 + b"\n" + zeek(FLOWS[4:]))
    assert len(flows) == 9 and "longer than 1 MiB" in stats.unreadable[0]


def with_time(at, written, separator=","):
    rows = [[str(cell) for cell in row] for row in zeek_rows(FLOWS)]
    rows[at][0] = written
    return lines(separator.join(row) for row in [ZEEK_FIELDS, *rows])


@pytest.mark.parametrize("at", [0, 4])
@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("1970-01-01T00:00:00+01:00", "before 1970"),
        ("9999-12-31T23:59:59-05:00", "after 2099"),
        ("20260101120000", "after 2099"),
        ("4294967295", "after 2099"),
        ("0", "a time of zero"),
        ("1.71E+09", "'1.71E+09' has lost digits"),
        ("1.76727e+12", "has lost digits"),
        ("01/02/2026 10:00", "unreadable ts"),
    ],
)
def test_an_impossible_or_rounded_time_is_one_bad_row(written, cause, at, command, tmp_path):
    (tmp_path / "conn.csv").write_bytes(with_time(at, written))
    result = command("detect", tmp_path / "conn.csv")
    assert result.status == 3 and "8 flows" in result.err and f"line {at + 2}: " in result.err and cause in result.err


def test_a_rounded_time_with_a_decimal_comma_is_bad_and_an_exact_exponent_is_read():
    assert "lost digits" in read(with_time(4, "1,71E+09", ";"))[1].bad_row_places[0]
    assert read(with_time(4, "1.767268800123e+09"))[0]["start"][4].timestamp() == pytest.approx(1767268800.123)


def test_a_packet_from_the_far_future_is_counted_and_left_out():
    timed = frames(FLOWS)
    flows, stats = read(packets.pcapng([*timed, (2**60, timed[0][1])]))
    assert len(flows) == 9 and stats.bad_rows.total() == 1


MEASURED = """
import re, sys, flowwarden
flows = flowwarden.read_flows(sys.argv[1])
print(len(flows), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.parametrize("render", [aws, zeek_json])
def test_empty_lines_take_little_memory(render, tmp_path):
    (tmp_path / "log").write_bytes(render(FLOWS) + b"\n" * 20_000_000)
    done = subprocess.run([sys.executable, "-c", MEASURED, tmp_path / "log"], capture_output=True, check=True)
    flows, peak_kib = map(int, done.stdout.split())
    assert flows == 9 and peak_kib < 600 * 1024
