import polars as pl

from flowwarden.tables import spill
from flowwarden.tables.spill import Partitions


def test_parts_hold_every_row_once_and_each_key_whole(monkeypatch):
    monkeypatch.setattr(spill, "PART_BYTES", 5000)
    monkeypatch.setattr(spill, "MEMORY_BUDGET_BYTES", 50_000)
    rows = pl.DataFrame({"row": range(50_000)}).with_columns(
        key=pl.when(pl.col("row") < 9000).then(0).otherwise(pl.col("row") % 997)
    )
    store = Partitions(pl.col("key"))
    for piece in rows.iter_slices(10_000):
        store.add(piece)
    parts = [load() for load in store.loads()]
    assert len(parts) > 32
    assert pl.concat(parts).sort("row").equals(rows)
    assert sum(part["key"].n_unique() for part in parts) == 997
