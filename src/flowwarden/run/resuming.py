"""Going on from the last checkpoint. What is damaged in it is dropped and told, and findings and verdicts stay."""

import logging
import time
from typing import Any

from flowwarden.history.history import History
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.run.analysis import Analysis
from flowwarden.run.continued import ContinuedPipeline
from flowwarden.state import checkpoints
from flowwarden.state.database import State

_log = logging.getLogger("flowwarden")


def resumed_pipeline(state: State, analysis: Analysis, stats: IngestStats, has_positions: bool) -> ContinuedPipeline:
    for name in checkpoints.discard_damaged_notes(state):
        tell_loss(state, f"its note {name!r} begins anew")
    pipeline = ContinuedPipeline(analysis, stats, History(state, analysis.config.history), has_positions)
    pipeline.changed_days.update(state.note("unjudged_days", []))
    pipeline.unpaired_periods.update(state.note("unpaired_periods", []))
    return pipeline


def save_progress(state: State, pipeline: ContinuedPipeline) -> None:
    """Inside a transaction, once the pipeline has settled."""
    pipeline.history.commit()
    state.set_note("unjudged_days", sorted(pipeline.changed_days))
    state.set_note("unpaired_periods", [])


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
