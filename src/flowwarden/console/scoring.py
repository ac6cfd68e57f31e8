"""A request's body to scores."""

import io
from typing import TYPE_CHECKING

import polars as pl

from flowwarden.errors import FlowwardenError
from flowwarden.inputs.format import ReadOptions
from flowwarden.inputs.reader import FlowReader
from flowwarden.inputs.sources import Source
from flowwarden.model.flow import PROBLEM
from flowwarden.run.batch import no_scores, score_table
from flowwarden.run.models import for_models

if TYPE_CHECKING:
    from flowwarden.methods.model import Classifier

MAX_ROWS = 2_000_000


def scores_as_json(body: bytes, model: "Classifier", options: ReadOptions) -> str:
    """Where rows are not flows, as in one-way logs, each score comes with its flow's columns."""
    source = Source("the body", lambda: io.BytesIO(body), reopens=False, size_bytes=len(body))
    reader, tables = FlowReader(source, options, statistics=model.needs_statistics, keep_bad_rows=True), []
    for batch in for_models(reader, [model]):
        verdicts = model.score(batch)
        problems = [batch.frame[PROBLEM]] if PROBLEM in batch.frame.columns else []
        tables.append(verdicts.hstack(problems) if reader.keeps_rows else score_table(batch, verdicts))
        if reader.stats.records > MAX_ROWS:
            raise FlowwardenError(f"the body has more than {MAX_ROWS:,} rows, which is the limit")
    if reader.stats.unreadable:
        raise FlowwardenError(reader.stats.unreadable[0])
    table = tables[0] if len(tables) == 1 else pl.concat([no_scores(), *tables], how="diagonal_relaxed")
    return f'{{"scores":{table.write_json()},"bad_rows":{reader.stats.bad_rows.total()}}}'
