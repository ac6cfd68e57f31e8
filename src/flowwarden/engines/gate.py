"""The storage gate: normal records to one place, and everything else to another."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import polars as pl

from flowwarden.engines.batch import as_table, no_scores
from flowwarden.errors import FlowwardenError
from flowwarden.flows.labels import BENIGN
from flowwarden.flows.schema import FlowBatch
from flowwarden.outputs.tables import SUFFIXES, TableWriter, table_file


class Gate:
    def __init__(self, admitted: TableWriter, quarantined: TableWriter) -> None:
        self.admitted, self.quarantined = admitted, quarantined

    def add(self, batch: FlowBatch, verdicts: pl.DataFrame) -> None:
        """A row that could not be judged is not admitted."""
        table, is_normal = as_table(batch).hstack(verdicts), pl.col("predicted").eq_missing(BENIGN)
        self.admitted.add(table.filter(is_normal))
        self.quarantined.add(table.filter(~is_normal))


@contextmanager
def open_gate(admit: str, quarantine: str, s3_endpoint: str | None) -> Iterator[Gate]:
    """A destination that names no file is a folder or prefix, and each run adds a Parquet file to it."""
    places = [
        place.rstrip("/") if place.startswith("s3://") else str(Path(place).resolve()) for place in (admit, quarantine)
    ]
    if places[0] == places[1]:
        raise FlowwardenError("--admit and --quarantine name the same place")
    name, writers = f"part-{uuid.uuid4().hex}.parquet", []
    with ExitStack() as stack:
        # They are written in reverse, so nothing is admitted unless the quarantine is safely stored.
        for place in places:
            if not place.lower().endswith(SUFFIXES):
                if not place.startswith("s3://"):
                    Path(place).mkdir(parents=True, exist_ok=True)
                place = f"{place}/{name}"
            writers.append(stack.enter_context(table_file(place, no_scores(), s3_endpoint)))
        yield Gate(*writers)
