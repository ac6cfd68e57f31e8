"""From what readers give to contacts. Without a state they stay in the run's own buffers."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial

import polars as pl

from flowwarden.ingest.pairing import Pairer
from flowwarden.inputs.reader import FlowReader
from flowwarden.model.flow import FlowBatch
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.run.analysis import Analysis
from flowwarden.run.models import for_models
from flowwarden.threads import in_threads


class Pipeline:
    def __init__(self, analysis: Analysis, stats: IngestStats) -> None:
        self.analysis, self.stats = analysis, stats
        self._begin()

    def _begin(self) -> None:
        self.intake = self.analysis.new_intake()
        self._pairer = Pairer(self.intake.hosts, self.stats)

    def read(self, reader: FlowReader) -> None:
        """To the end of the input."""
        if self.analysis.models.classifiers:
            self._add_in_turn(reader.to_the_end())
        else:
            deque(in_threads(partial(self._add, part) for part in reader.to_the_end()), maxlen=0)
        for logins in reader.logins:
            self.add_logins(logins)
        self.settle()

    def _add(self, part: FlowBatch | pl.DataFrame) -> None:
        if isinstance(part, FlowBatch):
            self.add_flows(part)
        else:
            self.add_records(part)

    def _add_in_turn(self, parts: Iterable[FlowBatch | pl.DataFrame]) -> None:
        def two_way() -> Iterator[FlowBatch]:
            for part in parts:
                if isinstance(part, FlowBatch):
                    yield part
                else:
                    self.add_records(part)

        for batch in for_models(two_way(), self.analysis.models.classifiers):
            self.add_flows(batch)

    def add_flows(self, batch: FlowBatch) -> None:
        self.intake.add(batch)

    def add_records(self, records: pl.DataFrame) -> None:
        self._pairer.push(records)

    def add_logins(self, logins: pl.DataFrame) -> None:
        self.intake.all.add_logins(logins)

    def settle(self) -> None:
        """Pairs the one-way records. After this, everything that was added is in the contacts."""
        models = self.analysis.models
        if models.need_context:
            deque(map(self.intake.add, for_models(self._pairer.flows(), models.classifiers)), maxlen=0)
        else:
            self._pairer.drain(self.intake.add_paired)
