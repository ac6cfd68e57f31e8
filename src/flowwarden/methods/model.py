"""A trained classifier with its features and classes: what a model file holds."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from flowwarden.features.context import CONTEXT_UNITS
from flowwarden.features.space import Feature, FeatureSpace
from flowwarden.learning import storage
from flowwarden.learning.batches import apply_in_pieces
from flowwarden.learning.novelty import TwoStageVerdict
from flowwarden.learning.registry import STAGES
from flowwarden.learning.stage import Array, Columns, Stage, number
from flowwarden.model.flow import PROBLEM, FlowBatch
from flowwarden.model.labels import BENIGN, UNKNOWN_ATTACK

_FEATURES_SHOWN = 5


@dataclass
class Classifier:
    method: str
    space: FeatureSpace
    classes: list[str]
    stage: Stage
    # The median benign training row, against which a row's features are weighed.
    usual: Array
    # The share of benign training rows that it flags, or is set to flag.
    false_positive_rate: float
    notes: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # One trial row shows whether the parts of a file fit together.
        width = len(self.space.names)
        if self.usual.shape != (width,) or self.stage.apply(self.usual[None]).shape != (1, len(self.classes)):
            raise ValueError("the model's parts do not fit together")
        self._benign = self.classes.index(BENIGN)

    @property
    def needs_context(self) -> bool:
        return any(feature.name in CONTEXT_UNITS for feature in self.space.features)

    @property
    def needs_statistics(self) -> bool:
        return self.space.meter.startswith("cic")

    def save(self, path: str | os.PathLike[str]) -> None:
        storage.save(self, path)

    def classify(self, rows: Array) -> pl.DataFrame:
        """`predicted` and `score` for a feature matrix."""
        shares = apply_in_pieces(self.stage, rows)
        best = shares.argmax(axis=1)
        if isinstance(self.stage, TwoStageVerdict) and len(flagged := np.flatnonzero(best != self._benign)):
            best[flagged[self.stage.is_unfamiliar(rows[flagged])]] = len(self.classes)
        names = pl.Series([*self.classes, UNKNOWN_ATTACK])
        scores = np.clip(1 - shares[:, self._benign].astype(np.float64), 0, 1)
        return pl.DataFrame({"predicted": names.gather(best), "score": scores})

    def score(self, batch: FlowBatch) -> pl.DataFrame:
        """`predicted` and `score` for each flow; both are null for a row that could not be read."""
        verdicts = self.classify(self.space.matrix(batch))
        if PROBLEM not in batch.frame.columns:
            return verdicts
        return verdicts.select(pl.when(batch.frame[PROBLEM].is_null()).then(pl.all()).name.keep())

    def explain(self, row: Array) -> list[str]:
        return self.stage.explain(row, Columns(self.space.names)) or self._weightiest_features(row)

    def _weightiest_features(self, row: Array) -> list[str]:
        """A feature weighs much if its usual value would clear this row, and its value here would taint a usual one."""
        row = np.nan_to_num(row)
        differing = np.flatnonzero(row != self.usual)
        trials = []
        for start, swapped in [(row, self.usual), (self.usual, row)]:
            trial = np.tile(start, (len(differing), 1))
            trial[np.arange(len(differing)), differing] = swapped[differing]
            benign_share = np.clip(self.stage.apply(trial)[:, self._benign].astype(np.float64), 1e-30, 1)
            trials.append(np.log(benign_share))
        weights = trials[0] - trials[1]
        return [
            f"{self.space.names[column]} is {number(float(row[column]))}, usually {number(float(self.usual[column]))}"
            for column in differing[np.argsort(-weights, kind="stable")[:_FEATURES_SHOWN]].tolist()
        ]


MODEL_TYPES = (Classifier, FeatureSpace, Feature, *STAGES)
