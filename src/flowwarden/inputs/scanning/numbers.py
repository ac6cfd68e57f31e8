"""Steps that read columns of numbers. Signs, exponents and more than sixteen digits are left to other readers."""

import numpy as np
from numpy import float64, int64, uint64

from flowwarden.inputs.scanning.words import (
    WORD_BYTES,
    ZERO_DIGITS,
    Cells,
    byte_at,
    last_bytes,
    lowest_bit,
    non_digits,
    word_at,
)
from flowwarden.kernels import Array, step

_POINT = ord(".")
_MAX_DIGITS = 2 * WORD_BYTES
_POWERS_OF_TEN = 10 ** np.arange(_MAX_DIGITS + 1)
# Up to here a float holds every integer, so that one division rounds a decimal correctly.
_MAX_EXACT = 2**53
_TRUTHS = np.array([1 if byte in b"Tt1" else 0 if byte in b"Ff0" else -1 for byte in range(256)])


@step
def read_integers(cells: Cells, count: int, values: Array, is_read: Array) -> None:
    for cell in range(count):
        end = cells.ends[uint64(cell)]
        cells.first_words[uint64(cell)] = word_at(cells.text, end - 2 * WORD_BYTES)
        cells.second_words[uint64(cell)] = word_at(cells.text, end - WORD_BYTES)
    for cell in range(count):
        size = cells.ends[uint64(cell)] - cells.starts[uint64(cell)]
        upper = last_bytes(cells.first_words[uint64(cell)] ^ ZERO_DIGITS, size - WORD_BYTES)
        lower = last_bytes(cells.second_words[uint64(cell)] ^ ZERO_DIGITS, size)
        values[uint64(cell)] = _value_of(upper) * uint64(10**WORD_BYTES) + _value_of(lower)
        is_read[uint64(cell)] = (size > 0) & (size <= _MAX_DIGITS) & (non_digits(upper) | non_digits(lower) == 0)


@step
def read_decimals(cells: Cells, count: int, values: Array, is_read: Array) -> None:
    """The values are the bits of floats. The byte after a cell must be no digit or point."""
    for cell in range(count):
        start, end = cells.starts[uint64(cell)], cells.ends[uint64(cell)]
        whole, whole_digits = _leading_digits(cells.text, start)
        at, fraction, places = start + whole_digits, 0, 0
        if byte_at(cells.text, at) == _POINT:
            fraction, places = _leading_digits(cells.text, at + 1)
            at += 1 + places
        scale = _POWERS_OF_TEN[uint64(places)]
        scaled = whole * scale + fraction
        values[uint64(cell)] = float64(scaled / scale).view(uint64)
        is_exact = (whole_digits + places <= _MAX_DIGITS) & (scaled <= _MAX_EXACT)
        is_read[uint64(cell)] = (at == end) & (whole_digits > 0) & is_exact


@step
def read_truths(cells: Cells, count: int, values: Array, is_read: Array) -> None:
    """`T` or `1` to 1, and `F` or `0` to 0."""
    for cell in range(count):
        start = cells.starts[uint64(cell)]
        truth = _TRUTHS[uint64(byte_at(cells.text, start))]
        values[uint64(cell)], is_read[uint64(cell)] = truth, (truth >= 0) & (cells.ends[uint64(cell)] == start + 1)


@step
def _leading_digits(text: Array, at: int) -> tuple[int, int]:
    """The value of up to sixteen, and their count."""
    value, count = _leading_digits_of(word_at(text, at))
    if count < WORD_BYTES:
        return value, count
    rest, more = _leading_digits_of(word_at(text, at + WORD_BYTES))
    return value * _POWERS_OF_TEN[uint64(more)] + rest, count + more


@step
def _leading_digits_of(word: uint64) -> tuple[int, int]:
    digits = word ^ ZERO_DIGITS
    count = lowest_bit(non_digits(digits)) >> 3
    value = _value_of(digits << uint64(8 * (WORD_BYTES - count))) if count else uint64(0)
    return int64(value), count


@step
def _value_of(digits: uint64) -> uint64:
    """Each product joins neighbours: eight digits to pairs, pairs to fours, and those to the whole."""
    pairs = (digits * uint64(10 << 8 | 1)) >> uint64(8) & uint64(0x00FF00FF00FF00FF)
    fours = (pairs * uint64(100 << 16 | 1)) >> uint64(16) & uint64(0x0000FFFF0000FFFF)
    return (fours * uint64(10_000 << 32 | 1)) >> uint64(32)
