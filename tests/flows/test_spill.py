import polars as pl

from flowwarden.flows.spill import Partitions


def test_parts_hold_every_row_once_and_each_key_whole():
    rows = pl.DataFrame({"row": range(50_000)}).with_columns(
        key=pl.when(pl.col("row") < 9000).then(0).otherwise(pl.col("row") % 997)
    )
    store = Partitions(pl.col("key"), budget_bytes=20_000)
    for piece in rows.iter_slices(10_000):
        store.add(piece)
    parts = list(store.drain())
    assert len(parts) > 16
    assert pl.concat(parts).sort("row").equals(rows)
    assert sum(part["key"].n_unique() for part in parts) == 997
