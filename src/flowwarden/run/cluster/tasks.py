"""Sharing out the input: which executor task reads what."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from flowwarden.errors import FlowwardenError
from flowwarden.inputs.sources import Source

_TASK_BYTES, _TASK_ROWS, _MIN_ROWS_TO_SPLIT = 2**27, 2**21, 2**16
_PACKED_FACTOR = 8
_CAPTURE = re.compile(r"\.(pcap|pcapng|cap)(\d|\.|$)", re.IGNORECASE)


def shared_out(sources: Sequence[Source], cores: int) -> list[list[Source]]:
    """Neighbouring files go together, so that the rows keep their order. Only Parquet can be split."""
    if any(source.name == "standard input" for source in sources):
        raise FlowwardenError("--spark cannot read standard input; executors need files in a shared folder or in S3")
    # Connections run on from one capture into the next, so one meter must see them all.
    captures = [source for source in sources if _CAPTURE.search(source.name)]
    pieces = [piece for source in sources if not _CAPTURE.search(source.name) for piece in _pieces(source, cores)]
    max_bytes = min(sum(map(_work_bytes, pieces)) / cores, _TASK_BYTES)
    tasks: list[list[Source]] = []
    task_bytes = 0
    for piece in pieces:
        if not tasks or task_bytes >= max_bytes or piece.rows:
            tasks.append([])
            task_bytes = 0
        tasks[-1].append(piece)
        task_bytes += _work_bytes(piece)
    return [*tasks, captures] if captures else tasks


def _work_bytes(source: Source) -> int:
    return source.size_bytes * (_PACKED_FACTOR if source.name.endswith((".gz", ".zst", ".zip", ".parquet")) else 1)


def _pieces(source: Source, cores: int) -> Iterator[Source]:
    rows = 0
    if source.reopens and source.name.endswith(".parquet") and source.size_bytes > _MIN_ROWS_TO_SPLIT:
        # The executor will say what is wrong with it.
        with suppress(pl.exceptions.PolarsError, OSError), source.open() as file:
            rows = pl.scan_parquet(file).select(pl.len()).collect().item()
    if rows < 2 * _MIN_ROWS_TO_SPLIT:
        yield source
        return
    count = cores * -(-rows // (cores * _TASK_ROWS))
    for number in range(count):
        part = range(rows * number // count, rows * (number + 1) // count)
        yield replace(source, rows=part, size_bytes=source.size_bytes // count)
