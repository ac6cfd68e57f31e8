"""Numbering the distinct values in a stretch of rows, in a hash table that is only as large as the stretch."""

import os
from typing import NamedTuple

import numpy as np

from flowwarden.kernels import Array, step

_VACANT = -1
# Odd and random, so that nobody can choose ports that share their slots.
_MULTIPLIER = np.uint64(int.from_bytes(os.urandom(8)) | 1)


class Scratch(NamedTuple):
    slots: Array
    multiplier: np.uint64
    # By number: the value, and room for a count.
    values: Array
    counts: Array
    # By place in the stretch: its value's number.
    numbers: Array


def scratch_for(rows: int) -> Scratch:
    counts, numbers = np.empty((2, rows), np.uint32)
    return Scratch(np.empty(4 * rows + 2, np.int32), _MULTIPLIER, np.empty(rows, np.uint64), counts, numbers)


@step
def number_distinct(edges: Array, by: np.uint64, rows: Array, scratch: Scratch) -> int:
    """Numbers the rows' values in the order that they first appear, and returns how many there are."""
    slots, values, bits = scratch.slots, scratch.values, 1
    while 1 << bits < 2 * len(rows):
        bits += 1
    for slot in range(1 << bits):
        slots[slot] = _VACANT
    count, mask = 0, np.uint64((1 << bits) - 1)
    for place in range(len(rows)):
        value = edges[np.uint64(rows[place])] & by
        spread = value * scratch.multiplier
        at = (spread ^ spread >> np.uint64(32)) * scratch.multiplier >> np.uint64(64 - bits)
        while slots[at] != _VACANT and values[np.uint32(slots[at])] != value:
            at = (at + np.uint64(1)) & mask
        if slots[at] == _VACANT:
            slots[at], values[count] = count, value
            count += 1
        scratch.numbers[place] = slots[at]
    return count
