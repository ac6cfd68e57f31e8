"""The training sample of a run, whether its labels are the table's or the user's own."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from flowwarden.errors import FlowwardenError
from flowwarden.features.catalogue import FLOW
from flowwarden.features.examples import ExampleCollector, Examples
from flowwarden.features.label_rules import LabelRules
from flowwarden.model.flow import FlowBatch
from flowwarden.model.labels import BENIGN

_TABLE = "table"


class Sampler:
    """With rules, batches need their context. If they are of several meters, only the common columns are used."""

    def __init__(self, rules: LabelRules | None) -> None:
        self._rules = rules
        self._collectors: defaultdict[str, ExampleCollector] = defaultdict(ExampleCollector)
        self._meters: set[str] = set()

    def add(self, batch: FlowBatch) -> None:
        if self._rules is None:
            self._collectors[_TABLE].add(batch)
            return
        self._meters.add(batch.meter)
        labelled = batch.frame.with_columns(self._rules.labels(batch.frame))
        for meter in {FLOW, self._meter}:
            self._collectors[meter].add(FlowBatch(labelled, meter))

    @property
    def _meter(self) -> str:
        return min(self._meters) if len(self._meters) == 1 else FLOW

    def merge(self, other: "Sampler") -> None:
        self._meters |= other._meters
        for name, collector in other._collectors.items():
            self._collectors[name].merge(collector)

    def pieces(self) -> Iterator["Sampler"]:
        for name, collector in self._collectors.items():
            for rows in collector.pieces():
                piece = Sampler(None)
                piece._meters, piece._collectors[name] = self._meters, rows
                yield piece

    def examples(self) -> Examples:
        if self._rules is None:
            return self._collectors[_TABLE].examples()
        examples = self._collectors[self._meter].examples()
        if list(examples.read) == [BENIGN]:
            raise FlowwardenError(
                "no flow matches an attack in --labels; check its addresses, and that its times are UTC"
            )
        return replace(examples, is_own_traffic=True)
