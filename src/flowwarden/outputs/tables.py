"""Tables as Parquet or CSV, to a file or to S3."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from flowwarden.aws import aws_client, aws_errors
from flowwarden.errors import FlowwardenError
from flowwarden.files import written_whole
from flowwarden.inputs import s3
from flowwarden.model.flow import COMMON_COLUMNS, with_text_addresses
from flowwarden.outputs.text import without_formulas
from flowwarden.tables.spill import Load, SpillBuffer

SUFFIXES = (".parquet", ".csv")
_ISO_TIME = "%Y-%m-%dT%H:%M:%S%.6fZ"


def empty_flows() -> pl.DataFrame:
    return with_text_addresses(pl.DataFrame(schema=COMMON_COLUMNS))


def stacked(tables: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    """One table with every column of any. Symbols become plain text."""
    symbols = pl.selectors.categorical() | pl.selectors.enum()
    return pl.concat([table.with_columns(symbols.cast(pl.String)) for table in tables], how="diagonal_relaxed")


class TableWriter:
    """Batches may differ in their columns, so they wait until all are known."""

    def __init__(self, empty: pl.DataFrame) -> None:
        self._empty = empty
        self._buffer = SpillBuffer()
        self._tables: list[pl.LazyFrame] = []
        self.rows = 0

    def add(self, table: pl.DataFrame) -> None:
        self.add_later(self._buffer.put(table), table.schema, len(table))

    def add_later(self, load: Load, schema: pl.Schema, rows: int) -> None:
        """A table that is loaded only when its turn to be written comes."""
        self._tables.append(pl.defer(load, schema=schema))
        self.rows += rows

    def write(self, path: Path, as_csv: bool) -> None:
        table = stacked(self._tables or [self._empty.lazy()])
        # Polars takes only UTF-8 paths.
        with path.open("wb") as file:
            if as_csv:
                without_formulas(table).sink_csv(file, datetime_format=_ISO_TIME)
            else:
                table.sink_parquet(file)


@contextmanager
def table_file(destination: str, empty: pl.DataFrame, s3_endpoint: str | None = None) -> Iterator[TableWriter]:
    """The destination is checked at once, and appears when the block succeeds."""
    if not destination.lower().endswith(SUFFIXES):
        raise FlowwardenError(f"{destination}: name a file that ends in .parquet or .csv")
    writer, as_csv = TableWriter(empty), destination.lower().endswith(".csv")
    with (
        _uploaded(destination, s3_endpoint) if destination.startswith("s3://") else written_whole(destination) as draft
    ):
        yield writer
        try:
            writer.write(draft, as_csv)
        except (OSError, pl.exceptions.PolarsError) as error:
            # Polars puts its own layers in front of the system's words, and calls a full disk a damaged file.
            cause = str(error).partition("\n")[0].rpartition(": ")[2]
            raise FlowwardenError(f"{destination}: cannot be written: {cause}") from error


@contextmanager
def _uploaded(url: str, endpoint: str | None) -> Iterator[Path]:
    client, (bucket, key) = aws_client("s3", endpoint), s3.split_url(url)
    with aws_errors(url):
        # A bucket that is not there should stop the run before the other destination is written.
        s3.check_bucket(client, bucket)
    with tempfile.TemporaryDirectory(prefix="flowwarden-") as folder:
        yield (draft := Path(folder) / "table")
        with aws_errors(url), draft.open("rb") as file:
            client.upload_fileobj(file, bucket, key)
