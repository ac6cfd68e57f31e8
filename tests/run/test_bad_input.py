"""One bad name or file stops nothing else, and input with nothing to judge is not passed as clean."""

import json
import os
import subprocess

import polars as pl
import pytest

import flowwarden
from flowwarden.cli import shared
from flowwarden.inputs import reader
from flowwarden.inputs.conversion import Conversion
from flowwarden.inputs.recognise import Recogniser
from tests.support import renderers, traffic
from tests.support.processes import FLOWWARDEN, records_stored, stored
from tests.support.renderers import zeek

LATIN_1 = os.fsdecode("café".encode("latin-1"))


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


def test_names_that_are_not_utf_8_pass_through_every_command(tmp_path, command):
    (logs := tmp_path / LATIN_1).mkdir()
    (logs / f"{LATIN_1}.log").write_bytes(zeek(traffic.guessing()) + b"nonsense\n")
    (logs / f"{LATIN_1}.log.gz").write_bytes(b"\x1f\x8b\x08 not really")
    (logs / f"{LATIN_1}.txt").write_text("Collected on Friday.\n")
    out, state = tmp_path / f"{LATIN_1}-out", tmp_path / f"{LATIN_1}-state"
    for arguments in [
        ("detect", logs, "--state", f"{state}-batch", "--report", f"{out}.html", "-o", f"{out}.json"),
        ("inspect", logs / "*", "--format", "json"),
        ("flows", logs, "-o", f"{out}.parquet"),
        ("flows", logs / f"{LATIN_1}.log", "-o", f"{out}.csv"),
        ("watch", logs, "--state", state, "--once"),
    ]:
        result = command(*arguments)
        assert result.status == 3 and r"caf\xe9.log" in result.err + result.out.replace("\\\\", "\\"), arguments
    assert command("watch", logs, "--state", state, "--once").status == 0
    assert [finding.kind for finding in stored(state)] == ["brute_force"] and records_stored(state) == 41
    assert json.loads(command("health", "--state", state).out)["sources"] == [rf"{tmp_path}/caf\xe9"]
    assert len(flowwarden.read_flows(f"{out}.parquet")) == 40


def is_poisoned(rows):
    return "id.resp_p" in rows.frame.columns and 22 in rows.frame["id.resp_p"]


STAGES = {
    "recognising": (Recogniser, "rows", lambda self, source, *_: source.name.endswith("bad.log")),
    "parsing": (reader, "read_together", lambda files, *_: any(b"\t22\t" in file.body for file in files)),
    "converting": (Conversion, "convert", lambda self, rows: is_poisoned(rows)),
}


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("kind", [ZeroDivisionError, pl.exceptions.PanicException])
def test_an_unforeseen_error_is_reported_against_its_file_and_stops_no_other(
    stage, kind, logs, tmp_path, monkeypatch, command
):
    owner, name, fails = STAGES[stage]
    real = getattr(owner, name)

    def failing(*arguments, **options):
        if fails(*arguments):
            raise kind("out of the blue")
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)
    (logs / "bad.log").write_bytes(zeek(traffic.guessing()))
    (logs / "good.log").write_bytes(zeek(traffic.sweep()))
    once = ("watch", logs, "--state", tmp_path / "state", "--once")
    for arguments in (("detect", logs), once):
        result = command(*arguments)
        assert result.status == 3 and "host_sweep" in result.out
        assert f"bad.log: an unexpected {kind.__name__} (out of the blue)" in result.err
    assert command(*once).status == 0


@pytest.mark.parametrize("name", ["flows.parquet", "flows.csv"])
def test_a_table_on_a_full_disk_is_one_line_and_leaves_nothing(name, root, logs, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    (logs / "conn.log").write_bytes(zeek(traffic.eventful_day()))
    flows = " ".join(map(str, [*FLOWWARDEN, "flows", logs, "-o", disk / name]))
    script = f"mount -t tmpfs -o size=4k none {disk} && {flows}; echo $?; ls -A {disk}"
    done = subprocess.run(["unshare", "--mount", "sh", "-c", script], capture_output=True, text=True)
    assert done.stdout == "2\n" and done.stderr.count("\n") == 1
    assert f"{name}: cannot be written: No space left on device" in done.stderr


def silent_interface(status):
    return f"2 123456789012 eni-0aa11111 - - - - - - - 1767268800 1767268860 - {status}\n".encode() * 3


def without_flows():
    events = map(json.loads, renderers.suricata(traffic.scan()).splitlines())
    return renderers.lines(json.dumps(event | {"event_type": "alert"}) for event in events)


# The content, the options, the exit status, and the reason that is given.
EMPTY_HANDED = {
    "a silent interface": (silent_interface("NODATA"), [], 0, "3 NODATA records"),
    "records that AWS lost": (silent_interface("SKIPDATA"), [], 0, "3 SKIPDATA records"),
    "too early": (zeek(traffic.scan()), ["--since", "2030-01-01"], 0, "60 records outside the time range"),
    "only a header": (zeek([]), [], 0, "no records were read"),
    "not flows": (without_flows(), [], 2, "Suricata events that are not flows"),
}


@pytest.mark.parametrize("name", EMPTY_HANDED)
def test_input_that_was_all_skipped_says_that_there_was_nothing_to_judge(name, logs, tmp_path, command):
    content, options, status, reason = EMPTY_HANDED[name]
    (logs / "flows.log").write_bytes(content)
    assert command("detect", logs, *options).status == status
    result = command("watch", logs, "--state", tmp_path / "state", "--once", *options)
    (verdict,) = [line for line in result.err.splitlines() if line.startswith("Nothing to judge: ")]
    assert result.status == status and reason in verdict
    stats = flowwarden.watch(logs, tmp_path / "other", once=True, config=shared.configure(None, since="2030-01-01"))
    assert shared.findings_text([], "table", set(), False, False, stats) == f"{verdict}\n"


def test_a_run_on_a_timer_that_finds_no_new_flow_is_not_bad_input(logs, tmp_path, command):
    (logs / "0.json").write_bytes(renderers.suricata(traffic.browsing(flows=5)))
    once = ("watch", logs, "--state", tmp_path / "state", "--once")
    assert command(*once).status == 0
    (logs / "1.json").write_bytes(without_flows())
    assert command(*once).status == command("health", "--state", tmp_path / "state").status == 0
