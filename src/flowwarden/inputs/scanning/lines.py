"""The kernel that reads lines of delimited text into columns.

It takes a tile of text that fits the processor's cache, finds the cells in it, and then reads one column at a time.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy import int64, uint8, uint64

from flowwarden.inputs.scanning.addresses import read_addresses
from flowwarden.inputs.scanning.numbers import read_decimals, read_integers, read_truths
from flowwarden.inputs.scanning.symbols import Symbols, read_symbols
from flowwarden.inputs.scanning.words import (
    MARGIN_BYTES,
    WORD_BYTES,
    Cells,
    byte_at,
    lowest_bit,
    room_for_cells,
    word_at,
)
from flowwarden.kernels import Array, Record, kernel, step

TILE_BYTES = 2**14
_LINE_END, _RETURN, _SPACE, _DASH, _QUOTE = b'\n\r -"'
_LAST_ASCII = 127
# What became of a cell. An odd one is for a more careful reader. The steps write whether they read it: 0 or 1.
ODD, READ, UNSET = range(3)
_MISSHAPEN = -1
# As many bytes as a word has bits. Multiplied by this, the lowest bits of a word's bytes meet in its top byte.
_GROUP_BYTES, _BYTES_TO_BITS = 64, uint64(0x0102040810204080)


class Spelling(IntEnum):
    INTEGER = 0
    DECIMAL = 1
    ADDRESS = 2
    SYMBOL = 3
    TRUTH = 4


# A cell to read: its position in the line, and where its value goes. Only an address has upper bits.
FIELD = np.dtype([(name, np.int64) for name in ("position", "spelling", "column", "upper_column")])


class Dialect(NamedTuple):
    separator: int
    comment_mark: int
    width: int


class Columns(NamedTuple):
    # By column and line: 64 bits of each value.
    values: Array
    # By field and line: `READ`, `UNSET` or `ODD`.
    states: Array
    # Where each line begins in its text.
    offsets: Array


class Tile(NamedTuple):
    # A copy of some text, between margins.
    text: Array
    # For each byte, whether a cell may end there: at a separator, a line end, or anything that needs care.
    is_stop: Array
    # Where those are, after one for the line end before the tile.
    stops: Array
    # For each line, which of those is just before it, or `_MISSHAPEN`.
    first_stops: Array
    cells: Cells


def empty_tile() -> Tile:
    size = MARGIN_BYTES + TILE_BYTES + _GROUP_BYTES
    text = np.zeros(size, np.uint8)
    stops, first_stops = np.empty((2, size), np.int32)
    return Tile(text, np.zeros_like(text), stops, first_stops, room_for_cells(text, size))


@kernel
def count_lines(text: Array) -> int:
    count = 0
    for at in range(len(text)):
        if text[uint64(at)] == _LINE_END:
            count += 1
    return count


@kernel
def scan_lines(
    text: Array, dialect: Dialect, fields: Array, columns: Columns, row: int, symbols: Symbols, tile: Tile
) -> int:
    """Fill the columns from `row` on. Returns how many bytes were read: all, unless a line is longer than a tile."""
    start = 0
    while start < len(text):
        stop_count = _find_stops(text[start : start + TILE_BYTES], dialect.separator, tile)
        line_count, size = _find_lines(tile, stop_count, dialect, start, columns.offsets[row:])
        if line_count == 0:
            break
        for number in range(len(fields)):
            _read_column(tile, line_count, fields[number], symbols, columns.values, row, columns.states[number, row:])
        start, row = start + size, row + line_count
    return start


@step
def _find_stops(text: Array, separator: int, tile: Tile) -> int:
    """Copies the text into the tile. Returns how many stops it has."""
    copy = tile.text[MARGIN_BYTES:]
    for at in range(len(text)):
        byte = copy[uint64(at)] = text[uint64(at)]
        tile.is_stop[uint64(at)] = (byte == uint8(separator)) | (byte < uint8(_SPACE)) | (byte == uint8(_QUOTE))
    if separator == _SPACE:
        # Of several spaces only the last separates. The others pad the cell before them.
        for at in range(len(text)):
            is_padding = (copy[uint64(at)] == uint8(_SPACE)) & (copy[uint64(at + 1)] <= uint8(_SPACE))
            tile.is_stop[uint64(at)] = (tile.is_stop[uint64(at)] != 0) & (not is_padding)
    for at in range(len(text), len(text) + _GROUP_BYTES):
        tile.is_stop[uint64(at)] = False
    tile.stops[0], count = MARGIN_BYTES - 1, 1
    for group in range(0, len(text), _GROUP_BYTES):
        bits = uint64(0)
        for at in range(0, _GROUP_BYTES, WORD_BYTES):
            bits |= (word_at(tile.is_stop, group + at) * _BYTES_TO_BITS) >> uint64(56) << uint64(at)
        while bits:
            tile.stops[uint64(count)] = MARGIN_BYTES + group + lowest_bit(bits)
            bits, count = bits & (bits - uint64(1)), count + 1
    return count


@step
def _find_lines(tile: Tile, stop_count: int, dialect: Dialect, offset: int, offsets: Array) -> tuple[int, int]:
    """How many whole lines the tile has, and their size."""
    text, stops, first, line = tile.text, tile.stops, 0, 0
    while True:
        start, last = stops[uint64(first)] + 1, first + 1
        while last < stop_count and byte_at(text, stops[uint64(last)]) == dialect.separator:
            last += 1
        cells_end = uint64(last)
        while last < stop_count and byte_at(text, stops[uint64(last)]) != _LINE_END:
            last += 1
        if last >= stop_count:
            return line, start - MARGIN_BYTES
        ending_bytes = stops[uint64(last)] - stops[cells_end]
        ends_well = ending_bytes == 0 or (ending_bytes == 1 and byte_at(text, stops[cells_end]) == _RETURN)
        # Not so a comment, an empty row, or a byte order mark.
        opening = byte_at(text, start)
        opens_well = opening != dialect.comment_mark and opening != dialect.separator and opening <= _LAST_ASCII
        is_row = int64(cells_end) - first == dialect.width and opens_well and ends_well
        tile.first_stops[uint64(line)] = first if is_row else _MISSHAPEN
        offsets[uint64(line)] = offset + start - MARGIN_BYTES
        first, line = last, line + 1


@step
def _read_column(
    tile: Tile, count: int, field: Record, symbols: Symbols, values: Array, row: int, states: Array
) -> None:
    cells, position, column = tile.cells, field.position, values[field.column, row:]
    for line in range(count):
        # The cells of a misshapen line end before they start, which no reader takes.
        first, start, end = tile.first_stops[uint64(line)], MARGIN_BYTES + 1, MARGIN_BYTES
        if first != _MISSHAPEN:
            start, end = tile.stops[uint64(first + position)] + 1, tile.stops[uint64(first + position + 1)]
        cells.starts[uint64(line)], cells.ends[uint64(line)] = start, end
    if field.spelling == Spelling.INTEGER:
        read_integers(cells, count, column, states)
    elif field.spelling == Spelling.DECIMAL:
        read_decimals(cells, count, column, states)
    elif field.spelling == Spelling.TRUTH:
        read_truths(cells, count, column, states)
    elif field.spelling == Spelling.ADDRESS:
        read_addresses(cells, count, values[field.upper_column, row:], column, states)
    else:
        read_symbols(cells, count, symbols, column, states)
    _mark_unset(cells, count, column, states)


@step
def _mark_unset(cells: Cells, count: int, values: Array, states: Array) -> None:
    """Among the cells that were not read, the empty ones and the dashes. All of them get the value 0."""
    is_all_read = True
    for cell in range(count):
        is_all_read &= states[uint64(cell)] == READ
    if is_all_read:
        return
    for cell in range(count):
        if states[uint64(cell)] != READ:
            start, end = cells.starts[uint64(cell)], cells.ends[uint64(cell)]
            is_unset = start == end or (start + 1 == end and byte_at(cells.text, start) == _DASH)
            states[uint64(cell)], values[uint64(cell)] = UNSET if is_unset else ODD, 0
