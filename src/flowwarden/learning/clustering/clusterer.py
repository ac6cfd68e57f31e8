"""What the clusterers share."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from flowwarden.learning.estimator import generator_from, settings
from flowwarden.learning.stage import Array, Stage


@settings
class Clusterer(ClusterMixin, BaseEstimator):
    """After `fit`, `labels_` are the training rows' clusters and `stage_` places new rows."""

    random_state: int | None = 0

    def _cluster(self, rows: Array, random: np.random.Generator) -> Stage:
        raise NotImplementedError

    def _training_labels(self, rows: Array) -> Array:
        return self.stage_.apply(rows)

    def fit(self, X: Any, y: Any = None) -> Self:
        rows = validate_data(self, X, dtype=np.float32)
        self.stage_ = self._cluster(rows, generator_from(self.random_state))
        self.labels_ = self._training_labels(rows)
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.stage_.apply(validate_data(self, X, dtype=np.float32, reset=False))
