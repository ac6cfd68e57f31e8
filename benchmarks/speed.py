"""The main table of docs/performance.md, and the unfriendly shapes. Name sections to run only those."""

import json
import os
import sys
import tempfile
import time

import lightgbm
import numpy as np

import flowwarden
from benchmarks import captures, logs, tables
from benchmarks.common import (
    FLOWWARDEN,
    PEERS,
    WORK,
    made,
    peer_python,
    print_header,
    print_row,
    run_sections,
    side_by_side,
    timed,
)
from flowwarden.learning.batches import apply_in_pieces
from flowwarden.learning.trees.boosting import from_lightgbm
from flowwarden.run.training import read_examples

MANY = 10_000_000
DETECT = [*FLOWWARDEN, "detect"]


def row(work, ours, peer, theirs):
    ratio, digits = ours.seconds / theirs.seconds, 1 if theirs.seconds > 1 else 2
    cells = f"{ours.seconds:.{digits}f} s, {ours.peak_mb:,.0f} MB", f"{peer} {theirs.seconds:.{digits}f} s"
    print_row(work, *cells, f"{ratio:.1f}x its time" if ratio >= 1 else f"{1 / ratio:.1f}x as fast")


def capture():
    path, work = captures.real_traffic(MANY), "`detect`, 10 million packets"
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = side_by_side([*DETECT, path], ["nfpcapd", "-r", path, "-w", folder], runs=5)
    row(work, ours, "nfpcapd", theirs)
    row(work, ours, "NFStream", timed(peer_python("nfstream"), PEERS / "nfstream_flows.py", path, runs=1))


def flow_logs():
    for work, path, kind in [
        ("10 million VPC records", logs.vpc_text(MANY), "text"),
        ("10 million Zeek records", logs.zeek_text(MANY), "zeek"),
        ("the VPC records as Parquet", logs.vpc_parquet(MANY), "parquet"),
        ("the VPC records in 2,000 gzip files", logs.vpc_small_files(MANY), "text"),
    ]:
        peer = [peer_python("duckdb"), PEERS / "duckdb_rules.py", kind, path / "*.gz" if path.is_dir() else path]
        ours, theirs = side_by_side([*DETECT, path], peer)
        row(f"`detect`, {work}", ours, "DuckDB", theirs)


def scorer():
    def make(folder):
        folder.mkdir()
        examples, _ = read_examples(tables.kdd_csv(2_000_000))
        data = lightgbm.Dataset(examples.rows[:200_000], examples.families[:200_000] != "benign")
        lightgbm.train({"objective": "binary", "verbosity": -1}, data, 100).save_model(folder / "trees.txt")
        np.save(folder / "rows.npy", examples.rows[-1_000_000:])

    folder = made("trees", make)
    python = peer_python("tl2cgen", "treelite<4.5", "lightgbm", "onnxruntime", "onnxmltools")
    rates = json.loads(timed(python, PEERS / "tree_scorers.py", folder, runs=1).output.splitlines()[-1])
    rows, booster, times = np.load(folder / "rows.npy"), lightgbm.Booster(model_file=folder / "trees.txt"), []
    forest = from_lightgbm(booster)
    for _ in range(4):
        begin, logits = time.perf_counter(), apply_in_pieces(forest, rows)
        times.append(time.perf_counter() - begin)
    assert np.allclose(logits[:, 0], booster.predict(rows, raw_score=True))
    ratio = (ours := len(rows) / min(times)) / max(rates.values())
    peers = "; ".join(f"{name} {rate / 1e6:.2f}" for name, rate in rates.items())
    print_row(
        "Scoring 100 boosted trees, in process",
        f"{ours / 1e6:.1f} million rows/s",
        peers,
        f"{ratio:.1f}x as fast",
    )


def training():
    table, held_out, model = tables.kdd_csv(2_000_000), tables.kdd_held_out(), WORK / "trained.model"
    peer = [peer_python("pandas", "lightgbm"), PEERS / "pandas_lightgbm.py", table, held_out]
    ours, theirs = side_by_side([*FLOWWARDEN, "train", table, "-o", model], peer, runs=2)
    row("`train`, 2 million rows", ours, "pandas and LightGBM", theirs)
    strict, to_beat = flowwarden.train(table, false_positive_rate=0.0001), float(theirs.output.split()[-1])
    for work, trained in [("Its accuracy", model), ("The same with `--false-positive-rate 0.0001`", strict)]:
        accuracy = flowwarden.evaluate(held_out, trained)["accuracy"]
        print_row(work, f"{accuracy:.2%}", f"{to_beat:.2%}", "")


def start():
    polars, name = [sys.executable, "-c", "import polars"], "`import polars`"
    small = ["detect", logs.vpc_text(1000)]
    for work, arguments in [("`--help`", ["--help"]), ("`detect`, 1,000 lines", small)]:
        ours, theirs = side_by_side([*FLOWWARDEN, *arguments], polars, runs=10)
        row(work, ours, name, theirs)
    with tempfile.TemporaryDirectory() as cache:
        first = timed(*FLOWWARDEN, *small, runs=1, env=os.environ | {"NUMBA_CACHE_DIR": cache})
    print_row("The same, as the first run after installing", f"{first.seconds:.0f} s", "", "")


def shapes():
    count = MANY // 2
    print_header("5 million of", "Seconds", "Peak MB", "Against the ordinary case")
    for inputs in [
        {
            "packets of real traffic": captures.real_traffic(count),
            "the same as IPv6": captures.real_traffic(count, "ipv6"),
            "the same in VXLAN": captures.real_traffic(count, "vxlan"),
            "packets of one flow": captures.bare_packets(count, "one flow"),
            "one-packet flows from a million sources": captures.bare_packets(count, "many sources"),
            "one-packet flows to a million targets": captures.bare_packets(count, "many targets"),
        },
        {
            "VPC records": logs.vpc_text(count),
            "the same, shuffled": logs.vpc_shuffled(count),
            "records from a million sources": logs.vpc_spread(count, "srcaddr"),
            "records to a million targets": logs.vpc_spread(count, "dstaddr"),
        },
    ]:
        ordinary = None
        for name, path in inputs.items():
            timing = timed(*DETECT, path, runs=2)
            ordinary = ordinary or timing
            print_row(
                name, f"{timing.seconds:.1f}", f"{timing.peak_mb:,.0f}", f"{timing.seconds / ordinary.seconds:.1f}x"
            )


def tenfold():
    print_header("VPC records, in zstd files", "Seconds", "Peak MB", "")
    for tens in (1, 10):
        timing = timed(*DETECT, logs.vpc_months(tens), runs=2)
        print_row(
            f"{10 * tens} million", f"{timing.seconds:.1f}", f"{timing.peak_mb:,.0f}", timing.output.splitlines()[-1]
        )


if __name__ == "__main__":
    print_header("Work", "flowwarden", "Peer", "Ratio")
    run_sections(capture, flow_logs, scorer, training, start, shapes, tenfold)
