from collections import Counter

import numpy as np
import pytest

from flowwarden.tables import row_buffer


@pytest.mark.parametrize("budget_bytes", [0, 5000, 2**30])
@pytest.mark.parametrize("spread", [1, 10**12])
def test_rows_come_back_by_key_from_memory_and_disk(budget_bytes, spread, monkeypatch):
    monkeypatch.setattr(row_buffer, "MEMORY_BUDGET_BYTES", budget_bytes)
    rows = np.zeros(1000, [("key", "i8"), ("place", "u2")])
    rows["key"], rows["place"] = spread * np.random.default_rng(0).integers(-5, 20, 1000), range(1000)
    buffer = row_buffer.RowBuffer(rows.dtype, keys_a_group=4)
    for piece in np.split(rows, [0, 1, 300, 700]):
        buffer.add(piece, piece["key"].copy())
    assert buffer.counts() == Counter(rows["key"].tolist())
    for key in range(-6 * spread, 21 * spread, spread):
        assert buffer.take(range(key, key + spread)).tolist() == rows[rows["key"] == key].tolist()
