"""Going on from the last checkpoint. What is damaged in it is dropped and told, and findings and verdicts stay."""

import logging
import time
from functools import partial
from typing import Any

import polars as pl

from flowwarden.history.history import History
from flowwarden.history.tables import Table
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.run.analysis import Analysis
from flowwarden.run.continued import ContinuedPipeline
from flowwarden.run.review import Reviewer
from flowwarden.state import checkpoints
from flowwarden.state.blocks import enforced_during
from flowwarden.state.database import State

_WAITING_PART = "waiting"
_log = logging.getLogger("flowwarden")


def resumed_pipeline(state: State, analysis: Analysis, stats: IngestStats, has_positions: bool) -> ContinuedPipeline:
    for name in checkpoints.discard_damaged_notes(state):
        tell_loss(state, f"its note {name!r} begins anew")
    history = History(state, analysis.config.history)
    pipeline = ContinuedPipeline(analysis, stats, history, has_positions, partial(enforced_during, state))
    pipeline.changed_days.update(state.note("unjudged_days", []))
    pipeline.periods.unpaired.update(state.note("unpaired_periods", []))
    pipeline.paired_counts.update(state.note("paired_counts", {}))
    return pipeline


def save_progress(state: State, pipeline: ContinuedPipeline, reviewer: Reviewer) -> None:
    """Inside a transaction, once the pipeline has stored what it was given."""
    (history := pipeline.history).commit()
    kept = {part for day in history.days(Table.RECORDS) for part in history.parts(Table.RECORDS, day)}
    pipeline.paired_counts = {part: counts for part, counts in pipeline.paired_counts.items() if part in kept}
    state.set_note("unjudged_days", sorted(pipeline.changed_days))
    state.set_note("unpaired_periods", sorted(pipeline.periods.unpaired))
    state.set_note("paired_counts", pipeline.paired_counts)
    state.set_note("glanced_sources", sorted(reviewer.glanced_sources))


def resumed_reviewer(state: State, pipeline: ContinuedPipeline) -> Reviewer:
    return Reviewer(pipeline.analysis, pipeline.history, state.note("glanced_sources", []))


def waiting_records(history: History) -> list[pl.DataFrame]:
    """Those whose replies `watch` was still waiting for."""
    days = history.days(Table.RECORDS)
    return [records for day in days for records in history.read(Table.RECORDS, day, part=_WAITING_PART)]


def set_waiting_records(history: History, records: pl.DataFrame, today: int) -> None:
    """They are filed under one day, whatever their own."""
    history.replace(Table.RECORDS, today, [records], _WAITING_PART)
    for day in set(history.days(Table.RECORDS)) - {today}:
        history.replace(Table.RECORDS, day, [], _WAITING_PART)


def earlier_counts(state: State) -> IngestStats:
    try:
        return IngestStats.of(state.note("counts", {}))
    except (TypeError, AttributeError):
        tell_loss(state, "the counts of what was read begin anew")
        return IngestStats()


def positions(state: State) -> dict[str, Any]:
    from flowwarden.inputs.feeds.progress import is_sound

    if checkpoints.renew_if_damaged(state, "positions"):
        tell_loss(state, "all input positions are lost, so the files are read again")
    sound, damaged = checkpoints.positions(state, is_sound)
    if damaged:
        checkpoints.save_positions(state, dict.fromkeys(damaged))
        tell_loss(state, f"{len(damaged):,} of the input positions are lost, so those files may be read again")
    return sound


def tell_loss(state: State, loss: str) -> None:
    _log.info(f"The checkpoint was damaged: {loss}. Findings and verdicts are kept.")
    state.audit(time.time(), "watch", "dropped", "a damaged checkpoint", loss)
