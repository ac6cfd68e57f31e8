"""Each reader on 10 million records, or as many as the argument says, in process, beside a bare Polars read."""

import sys
import time

import polars as pl

from benchmarks import tables
from benchmarks.common import WORK, data_folder, print_header, print_row
from flowwarden.inputs.reader import FlowReader
from flowwarden.inputs.sources import local_sources, opened
from tests.support import traffic
from tests.support.renderers import RENDERERS

RECORDS = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
FILES = max(RECORDS // 500_000, 1)


def samples():
    """A small file in each format."""
    day = traffic.browsing(flows=20_000)
    for name, render in RENDERERS.items():
        if name != "capture":
            yield name, render(day)
    yield "kdd", tables.kdd_csv(20_000).read_bytes()
    with opened(local_sources(str(data_folder() / "benchmarks/cse-cic-ids2018"))[0]) as (_, stream):
        yield "cic", (text := stream.take(2**22))[: text.rindex(b"\n") + 1]


def repeated(text, times):
    """A file with the records that many times over, and the bare read of it."""
    if b'"records"' in text[:30] or text.startswith(b"["):
        first, last = text.index(b"[") + 1, text.rindex(b"]")
        return text[:first] + b",".join([text[first:last]] * times) + text[last:], pl.read_json
    if text.startswith(b"{"):
        return text * times, pl.read_ndjson
    lines = [line for line in text.splitlines(keepends=True) if not line.startswith(b"#close")]
    above = sum(line.startswith(b"#") for line in lines) or 1
    separator = max("\t, ", key=lambda mark: lines[above].count(mark.encode()))
    options = {
        "separator": separator,
        "skip_lines": above,
        "has_header": False,
        "null_values": "-",
        "ignore_errors": True,
    }
    return b"".join(lines[:above] + lines[above:] * times), lambda path: pl.read_csv(path, **options)


def seconds(work):
    begin = time.perf_counter()
    work()
    return time.perf_counter() - begin


def measure(name, text):
    """The records lie in one file of half a million that is read again and again, as a folder of hourly logs would be."""
    (path := WORK / "records").write_bytes(text)
    list((reader := FlowReader(path)).unpaired())
    content, bare = repeated(text, round(RECORDS / FILES / reader.stats.records))
    path.write_bytes(content)
    # One reader would leave out the copies.
    readers = [FlowReader(path) for _ in range(FILES)]
    ours, theirs = (
        seconds(lambda: sum(1 for reader in readers for _ in reader.unpaired())),
        seconds(lambda: [len(bare(path)) for _ in range(FILES)]),
    )
    assert not any(reader.stats.incomplete for reader in readers)
    scale = RECORDS / sum(reader.stats.records for reader in readers)
    print_row(name, f"{ours * scale:.1f}", f"{theirs * scale:.1f}", f"{ours / theirs:.1f}x")
    path.unlink()


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    print_header("Reader", "Seconds", "Bare Polars", "Ratio")
    for name, text in samples():
        measure(name, text)
