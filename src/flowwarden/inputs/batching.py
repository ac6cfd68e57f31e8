"""Putting small parts together: each step has a fixed cost that would otherwise dominate."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from flowwarden.inputs.blocks import BLOCK_BYTES
from flowwarden.inputs.delimited_rows import SmallFile
from flowwarden.inputs.format import Rows
from flowwarden.model.flow import FlowBatch

_FILES_AT_ONCE = 512
# How text spells its dates and numbers is judged on a whole batch, so such batches are larger.
_CELLS_AT_ONCE, _TYPED_ROWS_AT_ONCE = 2**22, 2**15


def alike_files(files: Iterable[SmallFile]) -> Iterator[list[SmallFile]]:
    """Neighbours of one layout, up to a block of them."""
    held: list[SmallFile] = []
    size_bytes = 0
    for file in files:
        is_full = size_bytes + len(file.body) > BLOCK_BYTES or len(held) == _FILES_AT_ONCE
        if held and (is_full or file.layout != held[0].layout):
            yield held
            held, size_bytes = [], 0
        held.append(file)
        size_bytes += len(file.body)
    if held:
        yield held


def gathered(parts: Iterable[Rows | FlowBatch]) -> Iterator[Rows | FlowBatch]:
    held: list[Rows] = []
    row_count = 0
    for part in filter(lambda part: len(part.frame), parts):
        if held and not (isinstance(part, Rows) and _kind(part) == _kind(held[0])):
            yield _joined(held)
            held, row_count = [], 0
        if isinstance(part, FlowBatch):
            yield part
            continue
        held.append(part)
        row_count += len(part.frame)
        if row_count * part.frame.width >= _CELLS_AT_ONCE or (
            row_count >= _TYPED_ROWS_AT_ONCE and not part.has_numbers_as_text
        ):
            yield _joined(held)
            held, row_count = [], 0
    if held:
        yield _joined(held)


def _kind(rows: Rows) -> tuple[object, ...]:
    return rows.format, rows.meter, rows.semicolons, rows.is_scanned, rows.frame.schema


def _joined(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return replace(parts[0], frame=pl.concat([rows.frame for rows in parts], rechunk=True))
