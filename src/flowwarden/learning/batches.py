"""Running a stage over many rows: in pieces that stay in the cache, on every core."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from flowwarden.learning.stage import Array, Stage
from flowwarden.threads import core_count

_PIECE_ROWS = 1024


@cache
def _libraries() -> Any:
    """Finding the loaded libraries takes as long as scoring thousands of rows."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def apply_in_pieces(stage: Stage, rows: Array) -> Array:
    if len(rows) <= 8 * _PIECE_ROWS:
        return stage.apply(rows)
    pieces = [rows[begin : begin + _PIECE_ROWS] for begin in range(0, len(rows), _PIECE_ROWS)]
    with _libraries().limit(limits=1, user_api="blas"), ThreadPoolExecutor(core_count()) as pool:
        return np.concatenate(list(pool.map(stage.apply, pieces)))
