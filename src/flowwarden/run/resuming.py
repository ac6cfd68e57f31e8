"""Going on from the last checkpoint. What is damaged in it is dropped and told, and findings and verdicts stay."""

import logging
import time
from typing import Any

import polars as pl

from flowwarden.config import Config
from flowwarden.errors import FlowwardenError
from flowwarden.inputs.feeds.progress import is_sound
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.run.learner import Learner
from flowwarden.run.live import LiveAnalysis
from flowwarden.run.models import Models
from flowwarden.state import checkpoints
from flowwarden.state.database import State

_LOST_WITH_TABLE = {
    "positions": "all input positions are lost, so the files are read again",
    "frames": "all stored traffic is lost, and is no longer judged",
}
_log = logging.getLogger("flowwarden")


def earlier_counts(state: State) -> IngestStats:
    """Call it first: it also clears the tables and notes that cannot be read."""
    for table in checkpoints.renew_damaged_tables(state):
        _tell(state, _LOST_WITH_TABLE[table])
    for name in checkpoints.discard_damaged_notes(state):
        _tell(state, f"its note {name!r} begins anew")
    try:
        return IngestStats.of(state.note("counts", {}))
    except (TypeError, AttributeError):
        _tell(state, "the counts of what was read begin anew")
        return IngestStats()


def learner(state: State, learning_hours: float) -> Learner:
    try:
        return Learner(state.folder, learning_hours, state.note("learned_until_hour"))
    except FlowwardenError as error:
        _tell(state, f"the baseline is learned anew ({error})")
        return Learner(state.folder, learning_hours, None)


def analysis(state: State, config: Config, models: Models, learner: Learner, stats: IngestStats) -> LiveAnalysis:
    for name, pieces in checkpoints.discard_damaged_frames(state).items():
        _tell(state, f"{pieces:,} of the stored pieces of {name!r} are lost, and that traffic is no longer judged")
    resumed = LiveAnalysis(config, models, learner, stats)
    try:
        resumed.restore(state, time.time())
        resumed.windows.settled()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        checkpoints.discard_frames(state)
        _tell(state, "its tables do not fit together, so earlier traffic is no longer judged")
        return LiveAnalysis(config, models, learner, stats)
    return resumed


def positions(state: State) -> dict[str, Any]:
    sound, damaged = checkpoints.positions(state, is_sound)
    if damaged:
        checkpoints.save_positions(state, dict.fromkeys(damaged))
        _tell(state, f"{len(damaged):,} of the input positions are lost, so those files may be read again")
    return sound


def _tell(state: State, loss: str) -> None:
    _log.info(f"The checkpoint was damaged: {loss}. Findings and verdicts are kept.")
    state.audit(time.time(), "watch", "dropped", "a damaged checkpoint", loss)
