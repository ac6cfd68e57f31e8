"""Small labelled tables in the benchmarks' layouts, and short ways to run the product on bytes."""

import io
import random
import warnings

import polars as pl

import flowwarden
from flowwarden.inputs.format import ReadOptions
from flowwarden.inputs.reader import FlowReader
from flowwarden.inputs.sources import Source
from flowwarden.model.flow import with_text_addresses
from tests.support.renderers import lines, zeek

# What every reader must agree on for the same traffic.
COMPARED = "src_ip src_port dst_ip dst_port src_packets dst_packets src_bytes dst_bytes outcome".split()


def kdd_rows(count=600, seed=0):
    chance, rows = random.Random(seed), []
    for _ in range(count):
        label = chance.choices(["normal", "neptune", "satan"], [5, 3, 2])[0]
        row = [0, "tcp", "http", "SF", chance.randint(100, 900), chance.randint(500, 9000)] + [0] * 35
        row[22], row[31] = chance.randint(1, 20), chance.randint(1, 255)
        if label == "neptune":
            row[2:6], row[22], row[24] = ["private", "S0", 0, 0], chance.randint(100, 500), 1.0
        if label == "satan":
            row[2:6], row[26], row[29] = ["other", "REJ", 0, 0], 1.0, round(chance.uniform(0.5, 1), 2)
        rows.append([*row, label, chance.randint(2, 21)])
    return rows


def kdd(count=600, seed=0, columns=43):
    return lines(",".join(map(str, row[:columns])) for row in kdd_rows(count, seed))


def source(content, name="input.log"):
    return Source(name, lambda: io.BytesIO(content))


def read(content, **options):
    """The flows, with addresses as text, and the ingest stats."""
    inputs = source(content) if isinstance(content, bytes) else content
    reader = FlowReader(inputs, ReadOptions(**options))
    frames = [with_text_addresses(batch.frame) for batch in reader]
    return pl.concat(frames, how="diagonal") if frames else pl.DataFrame(), reader.stats


def detect(connections, render=zeek, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return flowwarden.detect(source(render(connections)), **options).findings


def kinds_and_sources(findings):
    return {(finding.kind, finding.source) for finding in findings}
