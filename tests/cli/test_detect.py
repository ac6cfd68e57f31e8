import csv
import gzip
import io
import json
import subprocess
import sys

import pytest

from tests.support import packets, renderers, traffic


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "conn.log").write_bytes(renderers.zeek(traffic.eventful_day()))
    return path


def test_json_has_the_promised_fields_worst_first(command, log):
    findings = [json.loads(line) for line in command("detect", log, "--format", "json").out.splitlines()]
    assert (
        list(findings[0])
        == "id kind severity source target port campaign first_seen last_seen flows summary evidence scope".split()
    )
    assert [finding["severity"] for finding in findings] == ["medium"] * 3 + ["low"]
    assert findings[-1]["first_seen"] == "2026-01-01T12:01:40Z" and findings[-1]["port"] is None


def test_csv_to_a_file(command, log, tmp_path):
    assert command("detect", log, "-o", tmp_path / "out.csv").out == ""
    assert len(list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))) == 4


@pytest.mark.parametrize(("severity", "status"), [("medium", 1), ("high", 0)])
def test_fail_on(command, log, severity, status):
    assert command("detect", log, "--fail-on", severity).status == status


def test_the_terminal_folds_noise_and_campaigns(command, tmp_path):
    noise = [
        one
        for n in range(30)
        for one in traffic.scan(f"198.51.100.{n}", ports=12) + traffic.guessing(f"192.0.2.{n}", sessions=10)
    ]
    (tmp_path / "a.log").write_bytes(renderers.zeek(noise))
    shown = command("detect", tmp_path / "a.log").out
    assert len(shown.splitlines()) <= 4 and "30 sources guessed" in shown and "30 port_scan" in shown
    assert command("detect", tmp_path / "a.log", "--all").out.count("port_scan") == 30


@pytest.mark.parametrize(
    "content", [packets.pcap([]), packets.pcapng([]), renderers.zeek([]), renderers.aws([]), b"[]"]
)
def test_a_valid_file_without_records_says_so(command, tmp_path, content):
    (tmp_path / "input").write_bytes(content)
    result = command("detect", tmp_path / "input")
    assert result.status == 0 and "no records" in result.err and result.out.startswith("Nothing to judge")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"Dear diary,\n", "not a capture or a flow log"),
        (bytes(range(256)) * 9, "not a capture or a flow log"),
        (gzip.compress(b"x" * 99)[:12] + bytes(40), "damaged"),
        (packets.pcap([])[:10], "cut off"),
        (b"PAR1" + bytes(99), "Parquet"),
        (b"PK\x03\x04" + bytes(99), "zip"),
    ],
    ids=range(7),
)
def test_a_useless_file_gives_one_line_and_status_2(command, tmp_path, content, cause):
    (tmp_path / "input").write_bytes(content)
    result = command("detect", tmp_path / "input", "-o", tmp_path / "out.json")
    (line,) = [line for line in result.err.splitlines() if "Compiling" not in line]
    assert result.status == 2 and cause in line and "input" in line
    assert [path.name for path in tmp_path.iterdir()] == ["input"]


def test_a_cut_capture_is_judged_up_to_the_cut(command, tmp_path):
    (tmp_path / "a.pcap").write_bytes(renderers.capture(traffic.scan())[:-9])
    result = command("detect", tmp_path / "a.pcap")
    assert result.status == 3 and "cut off" in result.err and "port_scan" in result.out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("colour = 1", "colour: no such key"),
        ("[detectors.flood]\npackets = 'many'", "detectors.flood.packets"),
        ("= =", "not valid TOML"),
    ],
)
def test_a_bad_configuration_names_the_key(command, log, tmp_path, text, cause):
    (tmp_path / "a.toml").write_text(text)
    result = command("detect", log, "--config", tmp_path / "a.toml")
    assert result.status == 2 and cause in result.err


def test_thresholds_and_suppressions_come_from_the_configuration(command, log, tmp_path):
    (tmp_path / "a.toml").write_text(
        '[detectors.port_scan]\nports = { day = 100 }\n[detectors.flood]\nenabled = false\n[[suppress]]\nsource = "10.0.0.0/8"\n'
    )
    result = command("detect", log, "--config", tmp_path / "a.toml", "--format", "json")
    assert json.loads(result.out)["kind"] == "brute_force" and "Suppressed 1" in result.err


def test_input_text_cannot_drive_the_terminal_or_a_spreadsheet(command, tmp_path):
    rows = ["1,10.0.0.1,10.0.0.2,SF,=1+1", "1,10.0.0.1,10.0.0.2,SF,@x", "1,\x1b[2J,10.0.0.2,SF,x"]
    (tmp_path / "a.csv").write_bytes(renderers.lines(["ts,id.orig_h,id.resp_h,conn_state,service", *rows]))
    result = command("flows", tmp_path / "a.csv", "-o", tmp_path / "out.csv")
    assert "\x1b" not in result.err and "\\x1b[2J" in result.err
    assert [row["service"] for row in csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text()))] == [
        "'=1+1",
        "'@x",
    ]


def test_a_log_needs_none_of_the_heavy_libraries(log):
    script = f"import flowwarden, sys; flowwarden.detect({str(log)!r}); print(sys.modules.keys() & {{'numba', 'sklearn', 'pydantic', 'jax'}})"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_the_demo_finds_what_it_planted_and_nothing_else(command, tmp_path):
    assert "synthetic" in command("demo", "-o", tmp_path / "a.log").err
    findings = [json.loads(line) for line in command("detect", tmp_path / "a.log", "--format", "json").out.splitlines()]
    assert sorted(finding["kind"] for finding in findings) == [
        "beacon",
        "brute_force",
        "flood",
        "host_sweep",
        "port_scan",
        "port_scan",
    ]
