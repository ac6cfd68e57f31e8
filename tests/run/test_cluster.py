import gzip
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from threading import Thread

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

import flowwarden
from flowwarden import spark as frames
from flowwarden.config import Config
from flowwarden.errors import FlowwardenError
from flowwarden.history.manifest import stored_entries
from flowwarden.history.tables import HistorySettings
from flowwarden.run.cluster import findings, session, tasks
from flowwarden.run.tables import write_flows
from flowwarden.state.database import State
from flowwarden.triage.suppression import Suppression
from tests.detection.test_logged_logins import LIKE_LOGINS, ssh_log
from tests.support import renderers, tables, traffic
from tests.support.processes import FLOWWARDEN, stored
from tests.test_docs import ROOT, examples

pytestmark = pytest.mark.xdist_group("spark")
URL = "local-cluster[2,1,1024]"
DAY = traffic.eventful_day() + traffic.periodic(port=4444)


@pytest.fixture(scope="module")
def spark(program, moto_server):
    program("java")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_SUBMIT_ARGS", "--conf spark.sql.shuffle.partitions=2 pyspark-shell")
        patch.setenv("AWS_ENDPOINT_URL", moto_server)
        started, _ = session._session(URL)
    # Commands run in this thread, and use its session.
    started._jvm.SparkSession.setActiveSession(started._jsparkSession)
    yield started
    started.stop()


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Half as Zeek logs, and half as VPC records whose two directions lie in different files."""
    folder, records = tmp_path_factory.mktemp("logs"), list(renderers.aws_records(DAY[1::2]))
    for number in range(2):
        (folder / f"conn-{number}.log").write_bytes(renderers.zeek(DAY[::2][number::2]))
        (folder / f"vpc-{number}.log").write_bytes(renderers.lines(renderers.aws_lines(records[number::2])))
    return folder


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    (path := tmp_path_factory.mktemp("rules") / "rules.csv").write_text("label,source\nbrute_force,203.0.113.8\n")
    return path


@pytest.fixture(scope="module")
def model(logs, rules):
    """It needs host-window features."""
    return flowwarden.train(logs, labels=rules, method="decision-tree")


def as_json(found):
    return [finding.to_json() for finding in found]


def assert_same_with_states(runs, spark, folder, config=None, **options):
    """Each run is its input, and whether Spark reads it. The other state never sees Spark."""
    for inputs, uses_spark in runs:
        expected = flowwarden.detect(inputs, state=folder / "here", **options)
        found = flowwarden.detect(
            inputs, state=folder / "there", config=config, spark=spark if uses_spark else None, **options
        )
        assert as_json(found) == as_json(expected)
        assert (found.stats.flows, found.stats.known) == (expected.stats.flows, expected.stats.known)
    assert as_json(stored(folder / "there")) == as_json(stored(folder / "here")) != []
    with State(folder / "here") as here, State(folder / "there") as there:
        assert here.pairs("SELECT address, profile FROM hosts") == there.pairs("SELECT address, profile FROM hosts")
        return {entry.name for entry in stored_entries(there)}


def executors():
    found = []
    for child in psutil.Process().children(recursive=True):
        # Spark's short-lived children may end while they are listed.
        with suppress(psutil.NoSuchProcess):
            if "CoarseGrainedExecutorBackend" in " ".join(child.cmdline()):
                found.append(child)
    return found


@pytest.mark.parametrize(("name", "task_bytes"), [("rita-cloud-vm", 2**27), ("rita-cloud-vm-as-vpc", 2**22)])
def test_the_cloud_vms_findings_are_those_of_one_machine_though_an_executor_dies(
    spark, data, name, task_bytes, monkeypatch
):
    def kill_one():
        while not spark.sparkContext.statusTracker().getActiveStageIds():
            time.sleep(0.05)
        time.sleep(3)
        killed.append(executors()[0])
        killed[0].send_signal(signal.SIGKILL)

    monkeypatch.setattr(tasks, "_TASK_BYTES", task_bytes)
    monkeypatch.setattr(findings, "_MIN_STRETCH_DAYS", 1)
    monkeypatch.setattr(findings, "_MIN_STRETCH_ROWS", 1)
    killed, killer = [], Thread(target=kill_one, daemon=True)
    if "vpc" in name:
        killer.start()
    found, expected = flowwarden.detect(data / "flows" / name, spark=spark), flowwarden.detect(data / "flows" / name)
    assert as_json(found) == as_json(expected) and found.stats.flows == expected.stats.flows
    assert len(killed) == ("vpc" in name)


def test_own_labels_train_the_same_model_which_finds_and_scores_the_same(spark, logs, rules, model, command, tmp_path):
    here, there = model, flowwarden.train(logs, labels=rules, method="decision-tree", spark=spark)
    here.save(tmp_path / "here"), there.save(tmp_path / "there")
    assert (tmp_path / "here").read_bytes() == (tmp_path / "there").read_bytes()
    assert as_json(flowwarden.detect(logs, models=[here], spark=spark)) == as_json(
        flowwarden.detect(logs, models=[here])
    )
    assert (
        command("score", logs, "--model", tmp_path / "here", "-o", tmp_path / "s.parquet", "--spark", URL).status == 0
    )
    assert_frame_equal(pl.read_parquet(tmp_path / "s.parquet"), flowwarden.score(logs, here), check_row_order=False)


def test_a_baseline_is_the_same(spark, logs):
    assert flowwarden.learn_baseline(logs, spark=spark).tables == flowwarden.learn_baseline(logs).tables


def test_findings_are_weighed_together_and_suppressed_on_the_executors(spark, logs, tmp_path, monkeypatch):
    monkeypatch.setattr(findings, "_PARTITION_FINDINGS", 3)
    crowd = [replace(one, src=f"198.18.{n % 6}.{n % 250 + 1}") for n, one in enumerate(traffic.flood(attempts=9000))]
    logins = traffic.guessing("203.0.113.77", **LIKE_LOGINS)
    (tmp_path / "conn.log").write_bytes(renderers.zeek(DAY + traffic.later(crowd, 7200) + logins))
    (tmp_path / "ssh.log").write_bytes(ssh_log(logins, accepted=False))
    options = {"config": Config(suppress=[Suppression("port_scan")]), "models": [flowwarden.learn_baseline(logs)]}
    found, expected = (flowwarden.detect(tmp_path, spark=on, **options) for on in (spark, None))
    assert (as_json(found), as_json(found.hidden)) == (as_json(expected), as_json(expected.hidden))
    assert (found[0], found[-2:], found.suppressed) == (expected[0], expected[-2:], 1)
    floods = {one.source: one.campaign for one in found if one.kind == "flood"}
    assert floods[None] is not None and floods[None] == floods["203.0.113.9"]
    assert ("brute_force", "203.0.113.77") in tables.kinds_and_sources(found)


def test_input_without_traffic_has_nothing_to_judge(spark, command, tmp_path):
    (log := tmp_path / "conn.log").write_bytes(renderers.zeek(DAY))
    arguments = ["detect", log, "--until", "2020-01-01", "--fail-on", "low"]
    assert command(*arguments, "--spark", URL) == command(*arguments)
    assert command(*arguments, "--spark", URL, "--state", tmp_path / "state").out.startswith("Nothing to judge")


def test_repeated_and_overlapping_runs_on_a_state_are_those_of_one_machine(spark, model, tmp_path):
    # Midnight is the edge of a day and of a period. Requests and their replies are in different files.
    night, logins = traffic.later(DAY, 43200 - 700), traffic.guessing("203.0.113.77", **LIKE_LOGINS)
    records = list(renderers.aws_records(night[1::2]))
    still_open = traffic.Connection(0, traffic.CLIENT, traffic.OUTSIDER, 443, sent=9**10, received=9, duration_s=3600)
    contents = {
        "conn-0.log": renderers.zeek(night[0::4] + logins),
        "ssh.log": ssh_log(logins, accepted=False),
        "vpc-0.log": renderers.lines(renderers.aws_lines(records[0::2])),
        "conn_long.log": renderers.zeek([still_open]),
        "vpc-1.log": renderers.lines(renderers.aws_lines(records[1::2])),
        "conn-1.log": renderers.zeek([*night[2::4], replace(still_open, duration_s=7200)]),
    }
    files = [tmp_path / name for name in contents]
    for path in files:
        path.write_bytes(contents[path.name])
    runs = [(files[:4], True), (files[2:5], False), (files, True), (files, False)]
    assert_same_with_states(runs, spark, tmp_path, models=[model])


def test_the_cloud_vms_days_go_into_a_history_in_s3(spark, data, aws, tmp_path):
    (s3 := aws("s3")).create_bucket(Bucket="sparked-history")
    first, second = data / "flows/rita-cloud-vm/2024-04-19", data / "flows/rita-cloud-vm-as-vpc/2024-04-20.log.gz"
    config = Config(history=HistorySettings("s3://sparked-history/a"))
    entries = assert_same_with_states([([first, second], True)], spark, tmp_path, config)
    objects = s3.list_objects_v2(Bucket="sparked-history")["Contents"]
    assert {one["Key"].removeprefix("a/") for one in objects} == entries


def test_a_file_of_the_history_that_an_executor_finds_damaged_is_dropped_and_told(spark, tmp_path):
    for day in range(2):
        (tmp_path / f"{day}.log").write_bytes(renderers.zeek(traffic.later(traffic.scan(), day * 86400)))
    flowwarden.detect(tmp_path / "0.log", state=(state := tmp_path / "state"))
    (contacts,) = state.glob("history/contacts/*/*.parquet")
    contacts.write_bytes(b"damaged")
    assert len(flowwarden.detect(tmp_path / "1.log", state=state, spark=spark)) == 1 and not contacts.exists()
    with State(state) as opened:
        assert opened.value("SELECT count(*) FROM audit WHERE action = 'dropped'") == 1


def test_a_history_that_executors_cannot_see_gives_one_line(spark, logs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Each process has a working folder of its own.
    config = Config(history=HistorySettings("/proc/self/cwd/history"))
    with pytest.raises(FlowwardenError, match=r"^Spark's executors cannot see the history's folder; [^\n]*$"):
        flowwarden.detect(logs, state=tmp_path / "state", config=config, spark=spark)


def test_flows_go_from_s3_to_s3(spark, aws, moto_server, command, tmp_path):
    (s3 := aws("s3")).create_bucket(Bucket="sparked")
    s3.put_object(Bucket="sparked", Key="in/conn.log", Body=renderers.zeek(DAY))
    (config := tmp_path / "c.toml").write_text(f"input.s3_endpoint = '{moto_server}'")
    assert (
        command("flows", "s3://sparked/in/", "-o", "s3://sparked/out/f.csv", "--spark", URL, "--config", config).status
        == 0
    )
    assert [entry["Key"] for entry in s3.list_objects_v2(Bucket="sparked", Prefix="out")["Contents"]] == ["out/f.csv"]
    assert len(flowwarden.read_flows("s3://sparked/out/f.csv")) == len(DAY)


def test_split_parquet_is_scored_in_order_and_a_failed_job_leaves_nothing(spark, logs, command, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_MIN_ROWS_TO_SPLIT", 10)
    flowwarden.read_flows(tables.source(tables.kdd())).write_parquet(table := tmp_path / "kdd.parquet")
    flowwarden.train(table, method="decision-tree").save(model := tmp_path / "model")
    (out := tmp_path / "out").mkdir()
    failed = command("score", table, logs, "--model", model, "-o", out / "s.parquet", "--spark", URL)
    assert (failed.status, failed.err.count("\n"), list(out.iterdir())) == (2, 1, []) and "KDD table" in failed.err
    assert "1 flowwarden file" in command("score", table, "--model", model, "-o", out / "s.parquet", "--spark", URL).err
    assert_frame_equal(pl.read_parquet(out / "s.parquet"), flowwarden.score(table, model))
    scored = frames.score(spark.read.parquet(str(table)).drop("start", "end").selectExpr("*", "null AS start"), model)
    assert [row.predicted for row in scored.select("predicted").collect()] == pl.read_parquet(out / "s.parquet")[
        "predicted"
    ].to_list()


def test_flibcm_maxout_meets_its_target_with_the_executors(spark, data):
    model = flowwarden.train(
        data / "benchmarks/nsl-kdd/KDDTrain+.txt.gz", method="flibcm-maxout", holdout=0.2, spark=spark
    )
    held = model.notes["holdout"]
    assert held["accuracy"] >= 0.994 and min(held["sensitivity"], held["specificity"]) >= 0.99


def test_a_data_frame_of_records_gives_findings_and_scores(spark, rules, tmp_path):
    (log := tmp_path / "vpc.log").write_bytes(renderers.aws(DAY))
    records = spark.read.csv(str(log), sep=" ", header=True).repartition(3)
    rows = [(row.id, row.scope, json.loads(row.evidence)) for row in frames.detect(records).collect()]
    assert rows == [(finding.id, finding.scope, finding.evidence) for finding in flowwarden.detect(log)]
    model = flowwarden.train(log, labels=rules, method="decision-tree")
    assert frames.score(records, model).filter("predicted = 'brute_force' AND src_ip = '203.0.113.8'").count() == 40


def test_the_manuals_example_runs(spark, logs, model, tmp_path):
    flowwarden.read_flows(logs).write_parquet(tmp_path / "flows.parquet")
    model.save(tmp_path / "own.model")
    (example,) = examples(ROOT / "docs/spark.md", "python")
    exec(re.sub(r'"(flows.parquet|own.model)"', rf'"{tmp_path}/\1"', example), names := {"spark": spark})
    assert names["findings"].count() == len(flowwarden.detect(logs)) and names["scores"].count() == len(DAY)


def test_no_java_no_extra_and_no_master_each_give_one_line(logs):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        port = closed.getsockname()[1]
    no_extra = [sys.executable, "-c", "import sys; sys.modules['pyspark'] = None; import flowwarden.__main__"]
    for start, url, environment, word in [
        (FLOWWARDEN, "local[1]", {"JAVA_HOME": "/absent"}, "Java 17"),
        (no_extra, "local[1]", {}, "flowwarden[spark]"),
        (FLOWWARDEN, f"spark://127.0.0.1:{port}", {}, "cannot reach"),
    ]:
        arguments = [*start, "detect", logs, "--spark", url]
        done = subprocess.run(arguments, env=os.environ | environment, capture_output=True, text=True, timeout=30)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1) and word in done.stderr


def test_copies_count_once_and_a_name_need_not_be_utf_8(spark, tmp_path):
    content = renderers.zeek(DAY)
    (tmp_path / os.fsdecode(b"caf\xe9.log")).write_bytes(content)
    (tmp_path / "conn.log.gz").write_bytes(gzip.compress(content[:-5000]))
    found = flowwarden.detect([tmp_path, tmp_path], spark=spark)
    assert (found.stats.flows, found.stats.skipped["files that repeat other input"]) == (len(DAY), 3)
    assert as_json(found) == as_json(tables.detect(DAY))


def test_a_connection_with_only_interim_reports_counts_once_whichever_tasks_read_them(spark, tmp_path, monkeypatch):
    def report(src_port, hours):
        sizes = {"sent": 5000 * hours, "received": 900, "duration_s": 3600 * hours}
        return traffic.Connection(0, traffic.CLIENT, traffic.OUTSIDER, 443, src_port=src_port, **sizes)

    monkeypatch.setattr(tasks, "_TASK_BYTES", 1)
    (logs := tmp_path / "logs").mkdir()
    (logs / "conn.log").write_bytes(renderers.zeek([report(40001, 3)]))
    for hours in (1, 2):
        (logs / f"conn_long.{hours}.log").write_bytes(renderers.zeek([report(40001, hours), report(40002, hours)]))
    for cluster in (None, spark):
        stats = write_flows(logs, str(tmp_path / "flows.parquet"), Config(), cluster)
        flows = pl.read_parquet(tmp_path / "flows.parquet").select("src_port", "src_payload_bytes")
        assert flows.rows() == [(40001, 15000), (40002, 10000)] and (stats.flows, stats.skipped.total()) == (2, 3)
