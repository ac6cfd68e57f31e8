import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from flowwarden.kernels import kernel, step
from tests.support.kernels import check_bounds

SCRIPT = """
import sys, numpy
from flowwarden.kernels import kernel, step
FACTOR = {factor}
@step
def scaled(value): return FACTOR * value
@kernel
def first(values) -> int: return scaled(values[0])
print(first(numpy.array([7])), "numba" in sys.modules)
"""


class Pair(NamedTuple):
    values: np.ndarray
    weight: float


@step
def _at(values, place):
    return values[place]


@kernel
def _weighed(pair, table, place, is_negative, seed) -> tuple[int, int]:
    table[1, 2].size = _at(pair.values, place) * pair.weight
    return -1 if is_negative else 1, np.int64(seed >> np.uint64(60))


@kernel
def _allocating(count) -> int:
    return len(np.zeros(count))


def test_every_kind_of_argument_reaches_the_kernel():
    table = np.zeros((2, 3), [("flag", "?"), ("size", "f8")])
    assert _weighed(Pair(np.array([1, 6], np.uint16), 0.25), table, 1, True, np.uint64(2**64 - 1)) == (-1, 15)
    assert table["size"].tolist() == [[0, 0, 0], [0, 0, 1.5]]
    with pytest.raises(ValueError, match="contiguous"):
        _weighed(Pair(np.arange(4)[::2], 1.0), table, 0, True, np.uint64(0))


def test_a_kernel_that_needs_numbas_runtime_is_refused():
    with pytest.raises(TypeError, match="allocates"):
        _allocating(3)


def test_bounds_can_be_checked_in_steps_too(monkeypatch):
    check_bounds(monkeypatch.setattr)
    with pytest.raises(IndexError):
        _weighed(Pair(np.arange(2), 1.0), np.zeros((2, 3), [("size", "f8")]), 2, True, np.uint64(0))


def test_later_runs_do_without_numba_until_a_constant_of_a_step_changes(tmp_path):
    def run(factor):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", SCRIPT.format(factor=factor)], env=environment, text=True)

    assert [run(2), run(2), run(3)] == ["14 True\n", "14 False\n", "21 True\n"]
