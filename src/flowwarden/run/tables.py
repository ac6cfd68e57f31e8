"""The commands that write tables: flows, scores, and the storage gate, which keeps normal records apart."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from flowwarden.config import Config
from flowwarden.errors import FlowwardenError
from flowwarden.inputs.reader import FlowReader
from flowwarden.model.flow import FlowBatch
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.model.labels import BENIGN
from flowwarden.outputs.tables import SUFFIXES, empty_flows, table_file
from flowwarden.run.batch import Inputs, Spark, as_table, no_scores, score_table
from flowwarden.run.models import ModelInput, for_models, open_classifier
from flowwarden.threads import one_ahead

if TYPE_CHECKING:
    from flowwarden.methods.model import Classifier


def write_flows(inputs: Inputs, output: str, config: Config, spark: Spark = None) -> IngestStats:
    return _write(inputs, [output], empty_flows(), lambda batch: [as_table(batch)], None, config, spark)[0]


def write_scores(
    inputs: Inputs,
    model: ModelInput,
    output: str | None,
    gate: tuple[str, str] | None,
    config: Config,
    spark: Spark = None,
) -> tuple[IngestStats, list[int]]:
    """`gate` is where to admit, and where to quarantine. Also returns the rows that each destination got."""
    classifier = open_classifier(model)
    destinations = [*filter(None, [output]), *(_gate_files(*gate) if gate else [])]
    tables_of = partial(_scored, classifier, bool(output), bool(gate))
    return _write(inputs, destinations, no_scores(), tables_of, classifier, config, spark)


def _scored(classifier: "Classifier", has_output: bool, has_gate: bool, batch: FlowBatch) -> list[pl.DataFrame]:
    verdicts = classifier.score(batch)
    tables = [score_table(batch, verdicts)] if has_output else []
    if has_gate:
        # A row that could not be judged is not admitted.
        table, is_normal = as_table(batch).hstack(verdicts), pl.col("predicted").eq_missing(BENIGN)
        tables += [table.filter(is_normal), table.filter(~is_normal)]
    return tables


def _gate_files(admit: str, quarantine: str) -> list[str]:
    """A destination that names no file is a folder or prefix, and each run adds a Parquet file to it."""
    places = [
        place.rstrip("/") if place.startswith("s3://") else str(Path(place).resolve()) for place in (admit, quarantine)
    ]
    if places[0] == places[1]:
        raise FlowwardenError("--admit and --quarantine name the same place")
    name = f"part-{uuid.uuid4().hex}.parquet"
    for place in places:
        if not place.lower().endswith(SUFFIXES) and not place.startswith("s3://"):
            Path(place).mkdir(parents=True, exist_ok=True)
    return [place if place.lower().endswith(SUFFIXES) else f"{place}/{name}" for place in places]


def _write(
    inputs: Inputs,
    destinations: Sequence[str],
    empty: pl.DataFrame,
    tables_of: Callable[[FlowBatch], list[pl.DataFrame]],
    classifier: "Classifier | None",
    config: Config,
    spark: Spark,
) -> tuple[IngestStats, list[int]]:
    """Destinations appear in reverse, so nothing is admitted unless the quarantine is safely stored."""
    options, classifiers = config.input, [classifier] if classifier else []
    reading = {"statistics": not classifier or classifier.needs_statistics, "keep_bad_rows": bool(classifier)}
    with ExitStack() as stack:
        scratch = stack.enter_context(ExitStack())
        writers = [stack.enter_context(table_file(place, empty, options.s3_endpoint)) for place in destinations]
        if spark is None:
            stats = (reader := FlowReader(inputs, options, **reading)).stats
            for tables in one_ahead(map(tables_of, for_models(reader, classifiers))):
                for writer, table in zip(writers, tables, strict=True):
                    writer.add(table)
        else:
            from flowwarden.run.cluster.flows import map_batches
            from flowwarden.run.cluster.reading import ClusterReader
            from flowwarden.run.cluster.session import connected
            from flowwarden.run.cluster.staging import staging_beside

            folder = scratch.enter_context(staging_beside(destinations[0], options.s3_endpoint))
            spread = ClusterReader(scratch.enter_context(connected(spark)), inputs, options, **reading)
            stats, needs_context = spread.stats, any(model.needs_context for model in classifiers)
            for staged in map_batches(spread, needs_context, lambda batch: list(map(folder.put, tables_of(batch)))):
                for writer, one in zip(writers, staged, strict=True):
                    writer.add_later(folder.loader(one), one.schema, one.rows)
    return stats, [writer.rows for writer in writers]
