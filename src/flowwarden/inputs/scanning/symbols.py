"""Numbering the distinct spellings of cells in a kernel, so that only those become strings."""

from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from flowwarden.inputs.scanning.words import WORD_BYTES, Cells, word_at
from flowwarden.kernels import Array, step

_SLOT_BITS = 17
_MAX_SYMBOLS, _MAX_WORDS, _MAX_PROBES = 2 ** (_SLOT_BITS - 1), 2**18, 64
# The multiplier of Fibonacci hashing.
_MIXER = uint64(0x9E3779B97F4A7C15)
# No cell holds a line end, so these fill a spelling's last word and set it off from the next.
_LINE_ENDS = uint64(0x0A0A0A0A0A0A0A0A)


class Symbols(NamedTuple):
    # A hash table of codes. Code 0 is no symbol's.
    slots: Array
    # The spellings, one after another, and where each code's begins.
    words: Array
    first_words: Array
    # One number: the last code given out.
    last_code: Array


def no_symbols() -> Symbols:
    slots, first_words = np.zeros(2**_SLOT_BITS, np.uint32), np.zeros(_MAX_SYMBOLS + 2, np.uint32)
    return Symbols(slots, np.empty(_MAX_WORDS, np.uint64), first_words, np.zeros(1, np.int64))


def spellings(symbols: Symbols) -> list[str]:
    """By code."""
    text = symbols.words[: symbols.first_words[symbols.last_code[0] + 1]].tobytes().decode(errors="replace")
    return ["", *filter(None, text.split("\n"))]


@step
def read_symbols(cells: Cells, count: int, symbols: Symbols, codes: Array, is_read: Array) -> None:
    for cell in range(count):
        start, end = cells.starts[uint64(cell)], cells.ends[uint64(cell)]
        code = _code_of(cells.text, start, end, symbols) if start < end else 0
        codes[uint64(cell)], is_read[uint64(cell)] = code, code != 0


@step
def _code_of(text: Array, start: int, end: int, symbols: Symbols) -> int:
    """0 if there is no room for another."""
    whole_words, rest_bytes = (end - start) // WORD_BYTES, (end - start) % WORD_BYTES
    kept = (uint64(1) << uint64(8 * rest_bytes)) - uint64(1)
    last = word_at(text, end - rest_bytes) & kept | _LINE_ENDS & ~kept
    mixed = last * _MIXER
    for place in range(whole_words):
        mixed = (mixed ^ mixed >> uint64(32) ^ word_at(text, start + WORD_BYTES * place)) * _MIXER
    for probe in range(_MAX_PROBES):
        slot = ((mixed >> uint64(64 - _SLOT_BITS)) + uint64(probe)) & uint64(2**_SLOT_BITS - 1)
        code = symbols.slots[slot]
        if code == 0:
            symbols.slots[slot] = _add(text, start, whole_words, last, symbols)
            return int64(symbols.slots[slot])
        # A shorter spelling differs at its last word, so nothing past that is looked at.
        first, place = int64(symbols.first_words[code]), 0
        while place < whole_words and symbols.words[uint64(first + place)] == word_at(text, start + WORD_BYTES * place):
            place += 1
        if place == whole_words and symbols.words[uint64(first + place)] == last:
            return int64(code)
    return 0


@step
def _add(text: Array, start: int, whole_words: int, last: uint64, symbols: Symbols) -> int:
    code = symbols.last_code[0] + 1
    first = int64(symbols.first_words[code])
    if code > _MAX_SYMBOLS or first + whole_words >= _MAX_WORDS:
        return 0
    for place in range(whole_words):
        symbols.words[first + place] = word_at(text, start + WORD_BYTES * place)
    symbols.words[first + whole_words] = last
    symbols.last_code[0], symbols.first_words[code + 1] = code, first + whole_words + 1
    return code
