"""Old logs through the live analysis and the default policy, with the clock set to their time."""

import tempfile
from pathlib import Path

import polars as pl

from flowwarden.config import Config
from flowwarden.inputs.feeds.feed import Delivery
from flowwarden.inputs.reader import FlowReader
from flowwarden.model.flow import FlowBatch
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.response.responder import Responder
from flowwarden.run.learner import Learner
from flowwarden.run.live import LiveAnalysis
from flowwarden.run.models import NO_MODELS
from flowwarden.state.blocks import active_blocks
from flowwarden.state.database import State
from flowwarden.state.findings import store_findings


def blocked_in_replay(inputs, step_s=900):
    """Every address that is blocked at some time, if flows are delivered in steps, each after it has ended."""
    flows, config = pl.concat([batch.frame for batch in FlowReader(inputs)], how="diagonal"), Config()
    steps = flows.with_columns(now_s=(pl.col("end").dt.epoch("s") // step_s + 1) * step_s).sort("now_s")
    with tempfile.TemporaryDirectory() as folder, State(folder, create=True) as state:
        analysis = LiveAnalysis(config, NO_MODELS, Learner(Path(folder), 0, None), IngestStats())
        responder = Responder(state, config.response, [], None)
        for number, ((now_s,), step) in enumerate(steps.partition_by("now_s", as_dict=True).items()):
            analysis.take(Delivery("replay", [FlowBatch(step.drop("now_s"))]), now_s)
            store_findings(state, analysis.judge_sources() if number else analysis.judge_everything(), now_s)
            responder.decide(now_s)
        return {block.address for block in active_blocks(state, 0)}
