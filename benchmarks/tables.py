"""Large labelled tables: NSL-KDD's rows, repeated with their measurements jittered."""

import numpy as np
import polars as pl

from benchmarks.common import data_folder, made
from flowwarden.model.kdd import KDD_COLUMNS


def _parts():
    """Four fifths to repeat, and one fifth that no training sees."""
    path = data_folder() / "benchmarks/nsl-kdd/KDDTrain+.txt.gz"
    table = pl.read_csv(
        path, has_header=False, new_columns=[*KDD_COLUMNS, "label", "difficulty"], infer_schema_length=None
    )
    table = table.drop("difficulty").unique(maintain_order=True).sample(fraction=1, shuffle=True, seed=0)
    return table[len(table) // 5 :], table[: len(table) // 5]


def _repeated(rows):
    table, chance = _parts()[0].sample(rows, with_replacement=True, seed=0), np.random.default_rng(0)
    measured = [name for name in table.columns if name.endswith(("bytes", "count"))]
    return table.with_columns(
        (table[name] * chance.uniform(0.9, 1.1, rows)).round().cast(pl.Int64) for name in measured
    )


def kdd_csv(rows):
    return made(f"kdd-{rows}.csv", lambda path: _repeated(rows).write_csv(path))


def kdd_parquet(rows):
    return made(f"kdd-{rows}.parquet", lambda path: _repeated(rows).write_parquet(path))


def kdd_held_out():
    return made("kdd-held-out.csv", lambda path: _parts()[1].write_csv(path))
