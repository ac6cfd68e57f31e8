"""Whatever stops records coming in shows in health, is logged once, and is retried."""

import gzip
import json
import logging
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from threading import Event, Thread

import pytest

import flowwarden
from flowwarden.config import Config, Watching
from flowwarden.inputs import s3
from flowwarden.inputs.feeds.files import FilesFeed
from flowwarden.inputs.format import ReadOptions
from tests.support import renderers, traffic
from tests.support.processes import (
    BOUND_BY_PERMISSIONS,
    FLOWWARDEN,
    append,
    eventually,
    note,
    problems,
    records_stored,
    running,
    stored,
    watching,
)
from tests.support.renderers import zeek

FLOWS = traffic.browsing(flows=60)
ROWS = [row for row in zeek(FLOWS).splitlines(keepends=True) if not row.startswith(b"#")]
HEADER = zeek(FLOWS).partition(ROWS[0])[0]
QUICK_POLLS = Config(watch=Watching(s3_poll_s=0.1))


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("flowwarden.inputs.feeds.faults.PATIENCE_S", 0.3)
    monkeypatch.setattr("flowwarden.inputs.feeds.following.LONGEST_WAIT_S", 0.2)
    monkeypatch.setattr("flowwarden.inputs.feeds.listing.MISSING_FOR_S", 0.3)
    monkeypatch.setattr("flowwarden.inputs.feeds.feed._RESTART_PAUSE_S", 0.1)


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def said(monkeypatch, caplog):
    """How often the log has said these words."""
    monkeypatch.setattr(logging.getLogger("flowwarden"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("flowwarden"), "propagate", True)
    caplog.set_level(logging.INFO, "flowwarden")
    return lambda words: sum(words in message for message in caplog.messages)


@contextmanager
def growing(path, line):
    stopping = Event()

    def write():
        while not stopping.wait(0.05):
            append(path, line)

    (thread := Thread(target=write)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def the_problem(state):
    (problem,) = eventually(lambda: problems(state), within_s=10)
    return problem


def recovers(state, records):
    eventually(lambda: records_stored(state) == records and not problems(state), within_s=10)


@pytest.mark.parametrize(
    ("watched", "closed"),
    [("logs", "logs/a/conn.log"), ("logs/a/conn.log", "logs/a/conn.log"), ("logs", "logs/a"), ("logs/*/c*", "logs/a")],
)
def test_what_may_not_be_opened_is_a_problem_until_it_may(watched, closed, logs, state, tmp_path):
    (logs / "a").mkdir()
    (logs / "a/conn.log").write_bytes(zeek(FLOWS))
    (tmp_path / closed).chmod(0)
    arguments = [*BOUND_BY_PERMISSIONS, *FLOWWARDEN, "watch", tmp_path / watched, "--state", state]
    with running(*arguments, until="Local networks") as process:
        assert the_problem(state) == f"{tmp_path / closed}: cannot be opened: Permission denied"
        (tmp_path / closed).chmod(0o700)
        recovers(state, len(FLOWS))
        process.terminate()
        assert process.stderr.read().count(f"Problem: {tmp_path / closed}") == 1


def test_a_run_on_a_timer_tries_again_what_it_could_not_open(logs, state):
    (logs / "conn.log").write_bytes(zeek(traffic.guessing()))
    (logs / "conn.log").chmod(0)
    once = [*BOUND_BY_PERMISSIONS, *FLOWWARDEN, "watch", logs, "--state", state, "--once"]
    assert subprocess.run(once, capture_output=True).returncode == 3
    assert "Permission denied" in the_problem(state)
    (logs / "conn.log").chmod(0o600)
    assert subprocess.run(once, capture_output=True).returncode == 0
    assert [finding.kind for finding in stored(state)] == ["brute_force"] and not problems(state)


@pytest.mark.parametrize("watched", ["logs", "logs/*.log", "logs/conn.log"])
def test_a_source_that_is_deleted_is_a_problem_until_it_is_back(watched, logs, state, tmp_path, said):
    (logs / "conn.log").write_bytes(zeek(FLOWS[:20]))
    with watching(tmp_path / watched, state):
        recovers(state, 20)
        shutil.rmtree(logs)
        assert "No such file or directory" in the_problem(state)
        logs.mkdir()
        (logs / "conn.log").write_bytes(zeek(FLOWS[20:]))
        recovers(state, len(FLOWS))
    assert said("Problem: ") == said("No longer a problem: ") == 1


def test_a_glob_on_a_missing_folder_is_a_problem_and_one_that_matches_nothing_yet_is_not(state, tmp_path):
    with watching(tmp_path / "later/*.log", state):
        assert the_problem(state) == f"{tmp_path}/later: cannot be listed: No such file or directory"
        (tmp_path / "later").mkdir()
        recovers(state, 0)


@pytest.mark.parametrize("watched", ["logs", "logs/flows.log"])
@pytest.mark.parametrize("line", [b"Jan 4 kernel: IN=eth0 OUT=\n", b'{"from": "10.0.0.1"}\n', b"from,to,size\n"])
def test_a_growing_log_of_unknown_format_is_a_problem_until_it_is_replaced(watched, line, logs, state, tmp_path, said):
    (log := logs / "flows.log").touch()
    with watching(tmp_path / watched, state):
        with growing(log, line):
            assert "flows.log" in (problem := the_problem(state)) and "that we know" in problem
        log.write_bytes(zeek(FLOWS))
        recovers(state, len(FLOWS))
    assert said("Problem: ") == 1 and said("Could not read") <= 2


def test_rows_that_all_turn_bad_are_a_problem_though_another_file_is_well(logs, state, said):
    (log := logs / "conn.log").write_bytes(HEADER + ROWS[0])
    (logs / "other.log").write_bytes(HEADER + ROWS[1])
    with watching(logs, state) as results:
        recovers(state, 2)
        with growing(log, ROWS[2].replace(b"\t", b" ")), growing(logs / "other.log", ROWS[3]):
            assert the_problem(state).startswith(f"{log}: ")
            told = said("Could not read")
            time.sleep(1)
            assert problems(state) and said("Could not read") == told
        append(log, b"".join(ROWS[4:]))
        eventually(lambda: not problems(state), within_s=10)
    assert said("Problem: ") == 1 and results[0].incomplete


def test_torn_lines_do_not_take_the_good_ones_beside_them_along(logs, state):
    (log := logs / "conn.log").write_bytes(HEADER + b"".join(ROWS[:20]))
    with watching(logs, state) as results:
        recovers(state, 20)
        append(log, b"".join([row[:40] + b"\n" for row in ROWS[20:30]] + ROWS[30:39]))
        recovers(state, 39)
    assert (results[0].flows, results[0].bad_rows.total(), results[0].unreadable) == (29, 10, [])


def test_one_torn_line_is_a_bad_row_and_no_problem(logs, state):
    (log := logs / "conn.log").write_bytes(HEADER + b"".join(ROWS[:20]))
    flowwarden.watch(logs, state, once=True)
    append(log, ROWS[20][:40] + b"\n")
    stats = flowwarden.watch(logs, state, once=True)
    assert (stats.bad_rows.total(), stats.unreadable, problems(state)) == (1, [], [])


def test_new_files_that_are_all_damaged_are_a_problem_and_one_is_not(logs, state):
    def put(name, content):
        (logs / ".draft").write_bytes(content)
        os.utime(logs / ".draft", (0, 0))
        (logs / ".draft").rename(logs / name)

    put("0.log", zeek(FLOWS[:20]))
    with watching(logs, state):
        recovers(state, 20)
        put("1.log.gz", b"\x1f\x8b\x08 not really")
        eventually(lambda: note(state, "sensor")["unreadable"])
        time.sleep(0.6)
        assert not problems(state)
        put("2.log.gz", b"\x1f\x8b\x08 nor this")
        assert "1.log.gz" in the_problem(state)
        put("3.log", zeek(FLOWS[20:]))
        recovers(state, len(FLOWS))


@pytest.mark.parametrize("line", [b"1767268800.1\t::1\t::1\tudp\ta\n", b'{"ts": 1767268800.1, "query": "a"}\n'])
def test_unrelated_and_empty_files_and_a_quiet_source_are_no_problem(line, logs, state, said):
    (logs / "conn.log").write_bytes(zeek(FLOWS))
    (logs / "next.log").touch()
    header = b"#path\tdns\n#fields\tts\tid.orig_h\tid.resp_h\tproto\tquery\n"
    (logs / "dns.log").write_bytes(b"" if line.startswith(b"{") else header)
    with watching(logs, state) as results, growing(logs / "dns.log", line):
        recovers(state, len(FLOWS))
        time.sleep(1.5)
    assert not said("Problem") and not results[0].incomplete
    assert results[0].skipped == {"files that hold no flows": 1}


@pytest.mark.parametrize("is_same_file", [False, True])
def test_a_folder_whose_flows_another_source_has_taken_is_no_problem(is_same_file, logs, state, tmp_path, said):
    (first := logs / "conn.log" if is_same_file else tmp_path / "conn.log").write_bytes(zeek(FLOWS))
    flowwarden.watch(first, state, once=True)
    (logs / "conn.log").write_bytes(zeek(FLOWS))
    with watching([first, logs], state), growing(logs / "notes.txt", b"Collected on Friday.\n"):
        time.sleep(1.5)
    assert not said("Problem")


@pytest.mark.parametrize(
    "text",
    [
        "When,From,To,N\n2026-01-01 12:00,10.0.0.1,10.0.0.2,3\n",
        '{"When": "2026-01-01 12:00", "From": "10.0.0.1", "To": "10.0.0.2", "N": 3}\n' * 2,
    ],
)
def test_a_file_that_gave_nothing_is_tried_again_under_other_settings(text, logs, state):
    (table := logs / "flows").write_text(text)
    assert flowwarden.watch(table, state, once=True).unreadable and problems(state)
    assert not flowwarden.watch(table, state, once=True).unreadable and problems(state)
    columns = {"start": "When", "src_ip": "From", "dst_ip": "To", "src_packets": "N"}
    assert flowwarden.watch(table, state, once=True, config=Config(input=ReadOptions(columns=columns))).flows
    assert not problems(state)


def test_a_feed_that_breaks_off_is_a_problem_and_is_started_again(logs, state, monkeypatch, said):
    (logs / "conn.log").write_bytes(zeek(FLOWS))
    with monkeypatch.context() as patch:
        patch.setattr(FilesFeed, "_read_all", lambda *_: 1 / 0)
        with watching(logs, state):
            assert "an unexpected ZeroDivisionError" in the_problem(state)
            patch.undo()
            recovers(state, len(FLOWS))
    assert said("Problem: ") == 1


def test_a_source_that_does_not_answer_is_a_problem(logs, state, monkeypatch):
    answering, read_all = Event(), FilesFeed._read_all
    monkeypatch.setattr("flowwarden.inputs.feeds.feed._STUCK_AFTER_S", 0.5)
    monkeypatch.setattr(FilesFeed, "_read_all", lambda *arguments: answering.wait(15) and read_all(*arguments))
    with watching(logs, state):
        assert "has not answered" in the_problem(state)
        answering.set()
        recovers(state, 0)


def test_flows_that_break_the_analysis_stop_neither_this_run_nor_the_next(logs, state, monkeypatch):
    (logs / "0.log").write_bytes(zeek(FLOWS))
    with monkeypatch.context() as patch:
        patch.setattr("flowwarden.ingest.summarising.Summariser.add", lambda *_: 1 / 0)
        assert "ZeroDivisionError" in flowwarden.watch(logs, state, once=True).unreadable[0] and problems(state)
    (logs / "1.log").write_bytes(zeek(traffic.guessing()))
    assert not flowwarden.watch(logs, state, once=True).incomplete and len(stored(state)) == 1


def test_standard_input_that_ends_beside_another_source_is_a_problem(logs, state):
    arguments = [*FLOWWARDEN, "watch", "-", logs, "--state", state]
    with running(*arguments, until="Local networks", stdin=subprocess.PIPE) as process:
        process.stdin.buffer.write(zeek(FLOWS))
        process.stdin.flush()
        recovers(state, len(FLOWS))
        process.stdin.close()
        assert "standard input: has ended" in the_problem(state)


def test_standard_input_of_unknown_format_is_a_problem(state, monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading) as pipe, os.fdopen(writing, "wb", buffering=0) as writer:
        monkeypatch.setattr("sys.stdin", pipe)
        with watching("-", state):
            writer.write(b"Jan 4 kernel: IN=eth0 OUT=\n" * 10)
            assert the_problem(state) == "standard input: not a capture or a flow log that we know"


def test_an_interface_that_goes_away_is_a_problem_until_it_is_made_anew(network, program, state, tmp_path):
    def link(*words):
        network.run("server", program("ip"), "link", *words)

    def make():
        link("add", "tap", "type", "veth", "peer", "name", "feed")
        for name in ("tap", "feed"):
            link("set", name, "up")

    make()
    (capture := tmp_path / "a.pcap").write_bytes(renderers.capture(traffic.scan(gap_s=0.001)))
    with running(*network.inside("server", *FLOWWARDEN, "watch", "iface:tap", "--state", state), until="Local net"):
        link("set", "feed", "down")
        assert the_problem(state) == "iface:tap: the interface has no carrier"
        link("delete", "tap")
        eventually(lambda: problems(state) == ["iface:tap: the interface is gone"], within_s=10)
        make()
        recovers(state, 0)
        network.run("server", program("tcpreplay"), "-q", "-t", "-i", "feed", capture)
        assert [finding.kind for finding in eventually(lambda: stored(state))] == ["port_scan"]


def test_a_bucket_that_goes_away_is_a_problem_until_it_is_back(aws, state, said):
    (client := aws("s3")).create_bucket(Bucket="fickle")
    with watching("s3://fickle/", state, config=QUICK_POLLS):
        client.delete_bucket(Bucket="fickle")
        assert "NoSuchBucket" in the_problem(state)
        client.create_bucket(Bucket="fickle")
        client.put_object(Bucket="fickle", Key="conn.log", Body=zeek(FLOWS))
        recovers(state, len(FLOWS))
    assert said("Problem: ") == 1


def test_an_object_that_is_refused_is_fetched_by_the_next_run(aws, state):
    (client := aws("s3")).create_bucket(Bucket="denied")
    client.put_object(Bucket="denied", Key="conn.log", Body=zeek(FLOWS))
    denial = {"Effect": "Deny", "Principal": "*", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::denied/*"}
    client.put_bucket_policy(Bucket="denied", Policy=json.dumps({"Version": "2012-10-17", "Statement": [denial]}))
    assert flowwarden.watch("s3://denied/", state, once=True).unreadable and "cannot be opened" in the_problem(state)
    client.delete_bucket_policy(Bucket="denied")
    assert flowwarden.watch("s3://denied/", state, once=True).records == len(FLOWS) and not problems(state)


@pytest.mark.parametrize("storage", ["GLACIER", "DEEP_ARCHIVE"])
def test_an_archived_object_is_asked_for_once_and_again_when_it_is_restored(storage, aws, state, monkeypatch, said):
    (client := aws("s3")).create_bucket(Bucket=(bucket := storage.lower().replace("_", "-")))
    client.put_object(Bucket=bucket, Key="old.log.gz", Body=gzip.compress(zeek(FLOWS[:20])), StorageClass=storage)
    client.put_object(Bucket=bucket, Key="new.log.gz", Body=gzip.compress(zeek(FLOWS[20:])))
    fetched, polls, restore_status = [], [], {}

    def listed(parsed, **_):
        """As S3 does it, and moto does not."""
        polls.append(parsed["Contents"][1].update(restore_status))

    client.meta.events.register("provide-client-params.s3.GetObject", lambda params, **_: fetched.append(params["Key"]))
    client.meta.events.register("after-call.s3.ListObjectsV2", listed)
    monkeypatch.setattr(s3, "aws_client", lambda *_: client)
    with watching(f"s3://{bucket}/", state, config=QUICK_POLLS):
        eventually(lambda: len(polls) > 8)
        recovers(state, 40)
        assert fetched.count("old.log.gz") == said("old.log.gz: is archived") == 1
        client.restore_object(Bucket=bucket, Key="old.log.gz", RestoreRequest={"Days": 1})
        restore_status["RestoreStatus"] = {"IsRestoreInProgress": False}
        recovers(state, 60)
