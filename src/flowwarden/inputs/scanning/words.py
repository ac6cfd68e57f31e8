"""Steps that look at eight bytes of text at once, since a loop over bytes stalls on guessing where it ends."""

from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from flowwarden.kernels import Array, step

WORD_BYTES = 8
# Steps read this far before and after a cell.
MARGIN_BYTES = 2 * WORD_BYTES
ZERO_DIGITS = uint64(0x3030303030303030)
# Added to a byte, the first sets its top bit if it is over nine.
_OVER_NINE, _TOP_BITS = uint64(0x7676767676767676), uint64(0x8080808080808080)
_ALL_BITS = uint64(2**64 - 1)


class Cells(NamedTuple):
    """Some cells of one column."""

    text: Array
    starts: Array
    ends: Array
    # Room for two words of each cell. Once they lie side by side, the processor works on many at once.
    first_words: Array
    second_words: Array


def room_for_cells(text: np.ndarray, count: int) -> Cells:
    bounds, words = np.empty((2, count), np.int64), np.empty((2, count), np.uint64)
    return Cells(text, *bounds, *words)


@step
def byte_at(text: Array, at: int) -> int:
    return int64(text[uint64(at)])


@step
def word_at(text: Array, at: int) -> uint64:
    """Eight bytes, the first one lowest. It compiles to one load."""
    word = uint64(0)
    for place in range(WORD_BYTES):
        word |= uint64(text[uint64(at + place)]) << uint64(8 * place)
    return word


@step
def last_bytes(word: uint64, count: int) -> uint64:
    """With the others zero. `count` may be any number."""
    return word & _ALL_BITS << uint64(8 * (WORD_BYTES - min(count, WORD_BYTES))) if count > 0 else uint64(0)


@step
def lowest_bit(word: uint64) -> int:
    """The place of the lowest bit that is set, or 64. It compiles to one instruction."""
    place = 64
    while word:
        word, place = word << uint64(1), place - 1
    return place


@step
def non_digits(digits: uint64) -> uint64:
    """The top bit of each byte that is over nine."""
    return ((digits + _OVER_NINE) | digits) & _TOP_BITS
