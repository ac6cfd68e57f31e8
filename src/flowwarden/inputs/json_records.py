"""Lines of JSON to rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from flowwarden.errors import UnreadableError
from flowwarden.inputs.blocks import numbered_lines
from flowwarden.inputs.format import LINE, NUMERIC_CELLS, Format, Rows, nulls
from flowwarden.inputs.json_text import parse_record
from flowwarden.model.flow import PROBLEM
from flowwarden.model.ingest_stats import IngestStats

Path = tuple[str, ...]
# In a path, this steps into each element of a list.
EACH = "[]"
_SAMPLE_BYTES, _SAMPLE_RECORDS = 2**18, 100
_MAX_MISSHAPEN = 200


def sample_records(block: bytes) -> list[dict[str, Any]]:
    lines = block[: block.find(b"\n", _SAMPLE_BYTES) + 1 or None].split(b"\n")
    step = max(len(lines) // _SAMPLE_RECORDS, 1)
    return [record for record in map(parse_record, lines[::step]) if isinstance(record, dict)]


def leaves(records: Iterable[Mapping[str, Any]], above: Path = ()) -> dict[Path, object]:
    """Every path in the records, with one of its values."""
    found: dict[Path, object] = {}
    for record in records:
        for key, value in record.items():
            if isinstance(value, dict) and len(above) < 4:
                found |= leaves([value], (*above, key))
            elif value is not None:
                found[*above, key] = value
    return found


def read_records(
    blocks: Iterable[bytes], known: Format, sample: Mapping[Path, object], unseen: Iterable[str], stats: IngestStats
) -> Iterator[Rows]:
    """`unseen` are the fields that records may have though the sample does not show them."""
    spelled = list(sample)
    header = ["/".join(path) for path in spelled]
    paths = {name: spelled[at] for name, at in known.fields_of(header).items()}
    numeric = {path for name, path in paths.items() if known.fields[name] in NUMERIC_CELLS}
    paths = {name: tuple(name.split("/")) for name in unseen} | paths
    quick = {
        path: pl.Float64() if path in numeric and type(sample[path]) in (int, float) else pl.String()
        for path in paths.values()
    }
    for frame in read_paths(blocks, quick, stats):
        yield Rows(picked(frame, {LINE: (LINE,), PROBLEM: (PROBLEM,), **paths}), known, known.meter(header))


def picked(frame: pl.DataFrame, paths: Mapping[str, Path]) -> pl.DataFrame:
    """The columns at the paths, under new names. Without nesting this needs no query, which matters for one row."""
    if any(len(path) > 1 for path in paths.values()):
        return frame.select(**{name: at_path(path) for name, path in paths.items()})
    return pl.DataFrame([frame[path[0]].alias(name) for name, path in paths.items()])


def at_path(path: Path) -> pl.Expr:
    value = pl.col(path[0])
    for key in path[1:]:
        value = value.explode() if key == EACH else value.struct.field(key)
    return value


def read_paths(
    blocks: Iterable[bytes], dtypes: Mapping[Path, pl.DataType], stats: IngestStats
) -> Iterator[pl.DataFrame]:
    """Frames with the top-level keys of the paths, `LINE` and `PROBLEM`."""
    next_line, quick, lenient = 1, _schema(dtypes), _schema(dict.fromkeys(dtypes, pl.String()))
    for block in blocks:
        line_count = block.count(b"\n")
        frame = _try_read(block, quick)
        if frame is not None and len(frame) == line_count:
            yield frame.with_row_index(LINE, next_line).hstack([nulls(pl.String(), len(frame)).alias(PROBLEM)])
        else:
            yield _read_untidy(numbered_lines(block, next_line), lenient, stats)
        next_line += line_count


def _schema(dtypes: Mapping[Path, pl.DataType]) -> dict[str, pl.DataType]:
    by_key: defaultdict[str, dict[Path, pl.DataType]] = defaultdict(dict)
    for path, dtype in dtypes.items():
        by_key[path[0]][path[1:]] = dtype

    def below(inner: dict[Path, pl.DataType]) -> pl.DataType:
        if () in inner:
            return inner[()]
        nested = _schema(inner)
        return pl.List(nested[EACH]) if EACH in nested else pl.Struct(nested)

    return {key: below(inner) for key, inner in by_key.items()}


def _try_read(block: bytes, schema: dict[str, pl.DataType]) -> pl.DataFrame | None:
    try:
        return pl.read_ndjson(block, schema=schema)
    except (pl.exceptions.PolarsError, TypeError):
        return None


def _read_untidy(lines: pl.DataFrame, schema: dict[str, pl.DataType], stats: IngestStats) -> pl.DataFrame:
    text = pl.col("text")
    filled = lines.with_columns(text.str.strip_chars().str.strip_chars_start("\ufeff")).filter(text != "")
    stats.skip("empty lines", len(lines) - len(filled))
    is_object = text.str.starts_with("{") & text.str.json_path_match("$").is_not_null()
    marked = filled.with_columns(pl.when(~is_object).then(pl.lit("not a JSON record")).alias(PROBLEM))
    parts = [pl.DataFrame(schema=schema), marked.filter(pl.col(PROBLEM).is_not_null()).drop("text")]
    # Valid JSON may still have a number where an object belongs. Halving finds such records.
    pending: list[pl.DataFrame] = [marked.filter(pl.col(PROBLEM).is_null())]
    misshapen = 0
    while pending:
        if (part := pending.pop()).is_empty():
            continue
        frame = _try_read(part["text"].str.join("\n").item().encode(), schema)
        if frame is not None and len(frame) == len(part):
            parts.append(frame.hstack(part.drop("text")))
        elif len(part) > 1:
            pending += [part.head(len(part) // 2), part.slice(len(part) // 2)]
        elif (misshapen := misshapen + 1) > _MAX_MISSHAPEN:
            raise UnreadableError(f"line {part[LINE][0]:,} and many others hold JSON of another shape")
        else:
            parts.append(part.select(LINE, pl.lit("JSON of another shape").alias(PROBLEM)))
    return pl.concat(parts, how="diagonal").sort(LINE)


def has_path(records: Sequence[Any], path: Path) -> bool:
    """Whether the path leads to text, or into a list that may hold it."""
    values: Sequence[Any] = records
    for key in path:
        if key == EACH:
            lists = [value for value in values if isinstance(value, list)]
            values = [element for elements in lists for element in elements[:8]]
            if lists and not values:
                return True
        else:
            values = [value[key] for value in values if isinstance(value, dict) and key in value]
    return any(isinstance(value, str) for value in values)
