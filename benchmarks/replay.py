"""Old logs through the live analysis and the default policy, with the clock set to their time."""

import tempfile

import polars as pl

from flowwarden.config import Config
from flowwarden.inputs.feeds.feed import Delivery
from flowwarden.inputs.reader import FlowReader
from flowwarden.model.flow import FlowBatch
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.response.responder import Responder
from flowwarden.run.analysis import Analysis
from flowwarden.run.live import LiveAnalysis
from flowwarden.state.blocks import active_blocks
from flowwarden.state.database import State


def blocked_in_replay(inputs, step_s=900):
    """Every address that is blocked at some time, if flows are delivered in steps, each after it has ended."""
    flows, config = pl.concat([batch.frame for batch in FlowReader(inputs)], how="diagonal"), Config()
    steps = flows.with_columns(now_s=(pl.col("end").dt.epoch("s") // step_s + 1) * step_s).sort("now_s")
    with tempfile.TemporaryDirectory() as folder, State(folder, create=True) as state:
        analysis = LiveAnalysis(state, Analysis(config), IngestStats())
        responder = Responder(state, config.response, [], None)
        for (now_s,), step in steps.partition_by("now_s", as_dict=True).items():
            analysis.take(Delivery("replay", [FlowBatch(step.drop("now_s"))]), now_s)
            analysis.store()
            analysis.review()
            with state.transaction():
                analysis.save(now_s)
            analysis.mark_saved()
            responder.decide(now_s)
        return {block.address for block in active_blocks(state, 0)}
