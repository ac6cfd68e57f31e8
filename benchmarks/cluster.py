"""Spark on two executors of one core: scoring beside MLlib, and how `detect` grows from 5 to 50 million records."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

import flowwarden
from benchmarks import logs, tables
from benchmarks.common import FLOWWARDEN, PEERS, WORK, made, print_header, print_row, run_sections, side_by_side, timed

URL = "local-cluster[2,1,1024]"


def scoring():
    table, few, mllib = (
        tables.kdd_parquet(10_000_000),
        tables.kdd_parquet(20_000),
        [sys.executable, PEERS / "mllib_trees.py"],
    )
    theirs = made("mllib.model", lambda path: timed(*mllib, "local[2]", "train", few, path, runs=1))
    ours = made("kdd-20000.model", lambda path: flowwarden.train(few).save(path))
    score = [*FLOWWARDEN, "score", table, "--model", ours, "-o", WORK / "scores.parquet"]
    timings = side_by_side(
        [*score, "--spark", URL], [*mllib, URL, "score", table, theirs, WORK / "mllib-scores"], runs=2
    )
    print_header("10 million rows of Parquet", "Seconds")
    for name, timing in zip(
        ["`score --spark`", "MLlib", "`score`, without Spark"], [*timings, timed(*score, runs=1)], strict=True
    ):
        print_row(name, f"{timing.seconds:.0f}")


def growth():
    print_header(
        "VPC records", "Seconds", "Findings", "Driver's Python, MB", "Driver's Java, MB", "Shuffled bytes a record"
    )
    for millions, path in [(5, logs.vpc_months(1, 5_000_000)), (50, logs.vpc_months(10, 5_000_000))]:
        with tempfile.TemporaryDirectory() as events:
            logging = f"--conf spark.eventLog.enabled=true --conf spark.eventLog.compress=false --conf spark.eventLog.dir={events}"
            environment, peaks = os.environ | {"PYSPARK_SUBMIT_ARGS": f"{logging} pyspark-shell"}, [0, 0]
            begin = time.perf_counter()
            driver = psutil.Popen(
                [*FLOWWARDEN, "detect", path, "--spark", URL], env=environment, stdout=subprocess.PIPE, text=True
            )
            while driver.poll() is None:
                with suppress(psutil.Error):
                    for at, process in enumerate([driver, *driver.children()[:1]]):
                        peaks[at] = max(peaks[at], process.memory_info().rss / 2**20)
                time.sleep(0.2)
            seconds, findings = time.perf_counter() - begin, driver.stdout.read().splitlines()[-1].split()[0]
            lines = [line for log in Path(events).rglob("events*") for line in log.read_text().splitlines()]
        metrics = [json.loads(line).get("Task Metrics") for line in lines if "SparkListenerTaskEnd" in line]
        shuffled = sum(task["Shuffle Write Metrics"]["Shuffle Bytes Written"] for task in filter(None, metrics))
        print_row(
            f"{millions} million",
            f"{seconds:.0f}",
            findings,
            *(f"{peak:,.0f}" for peak in peaks),
            f"{shuffled / millions / 1e6:.0f}",
        )


if __name__ == "__main__":
    run_sections(scoring, growth)
