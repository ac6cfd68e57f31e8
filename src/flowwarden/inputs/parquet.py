"""Parquet to rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import IO

import polars as pl

from flowwarden.errors import UnreadableError
from flowwarden.inputs.format import LINE, Format, Rows, recognise
from flowwarden.inputs.json_records import Path, at_path
from flowwarden.model.flow import PROBLEM

_ROWS_AT_ONCE, _MAX_ROWS_AT_ONCE, _ROWS_IN_A_PART = 2**18, 2**20, 2**17


def read_parquet(
    source: IO[bytes] | bytes, formats: Sequence[Format], rows: range | None = None
) -> tuple[Format | None, Iterator[Rows]]:
    table = pl.scan_parquet(source, hive_partitioning=False)
    try:
        paths = list(_paths(table.collect_schema()))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise UnreadableError(f"damaged or cut-off Parquet: {str(error).splitlines()[0]}") from error
    header = ["/".join(path) for path in paths]
    if (known := recognise(header, formats)) is None:
        return None, iter(())
    chosen = table.select(**{name: at_path(paths[at]) for name, at in known.fields_of(header).items()})
    return known, _slices(chosen, known, known.meter(header), rows or range(2**62))


def frame_rows(frame: pl.DataFrame, formats: Sequence[Format]) -> Rows | None:
    """A table that is already in memory."""
    paths = list(_paths(frame.schema))
    header = ["/".join(path) for path in paths]
    if (known := recognise(header, formats)) is None:
        return None
    chosen = frame.select(**{name: at_path(paths[at]) for name, at in known.fields_of(header).items()})
    return _numbered(chosen, 0, known, known.meter(header))


def _paths(schema: Mapping[str, object], above: Path = ()) -> Iterator[Path]:
    for name, dtype in schema.items():
        if isinstance(dtype, pl.Struct):
            yield from _paths(dtype.to_schema(), (*above, name))
        else:
            yield (*above, name)


def _numbered(frame: pl.DataFrame, offset: int, known: Format, meter: str) -> Rows:
    numbered = frame.with_row_index(LINE, offset + 1).with_columns(pl.lit(None, pl.String).alias(PROBLEM))
    return Rows(numbered, known, meter)


def _slices(table: pl.LazyFrame, known: Format, meter: str, rows: range) -> Iterator[Rows]:
    offset, slice_rows = rows.start, _ROWS_AT_ONCE
    while offset < rows.stop:
        try:
            frame = table.slice(offset, min(slice_rows, rows.stop - offset)).collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise UnreadableError(f"damaged after row {offset:,}: {str(error).splitlines()[0]}") from error
        *whole_groups, last_group = frame.to_series().chunk_lengths()
        is_last = len(frame) < slice_rows
        # A row group that two slices share is decoded twice, and most files' groups are of one size.
        if offset == rows.start and whole_groups and not is_last:
            frame, slice_rows = frame[:-last_group], sum(whole_groups)
        elif not whole_groups:
            slice_rows = min(2 * slice_rows, _MAX_ROWS_AT_ONCE)
        yield from _in_parts(_numbered(frame, offset, known, meter))
        if is_last:
            return
        offset += len(frame)


def _in_parts(rows: Rows) -> Iterator[Rows]:
    """Cut where the row groups meet, so that no part has to be copied into one piece."""
    if rows.has_numbers_as_text:
        yield rows
        return
    for first, end in pairwise(accumulate(rows.frame.drop(LINE).to_series().chunk_lengths(), initial=0)):
        yield from (replace(rows, frame=part) for part in rows.frame[first:end].iter_slices(_ROWS_IN_A_PART))
