"""FLIBCM partitions; information gain and oversampling in each; then a deep Maxout network that SPWCC tunes.

From "Fuzzy Local Information and Bhattacharya-Based C-Means Clustering and Optimized Deep Learning in Spark Framework
for Intrusion Detection".
"""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import numpy as np

from flowwarden.learning.clustering.flibcm import Flibcm
from flowwarden.learning.estimator import Amount, Count, Optimiser, Positive, Rate, Share, Widths, seed_from, settings
from flowwarden.learning.networks import swarm
from flowwarden.learning.networks.descent import Classifying, descend
from flowwarden.learning.networks.forward import Network, initial_parameters
from flowwarden.learning.scaling import Scaler, Selection
from flowwarden.learning.selection import Partition, Prepared, prepare
from flowwarden.learning.stage import Array, Chain, Softmax, Stage
from flowwarden.methods.method import Method

Workers = Callable[[Callable[[Partition], Prepared], list[Partition]], Iterable[Prepared]]


@settings
class FlibcmMaxout(Method):
    published: ClassVar = {
        "log": False, "features_a_class": 10, "widths": (16, 8), "epochs": 0, "scope": "all", "radius": 1.0,
        "evaluations": 6000,
    }  # fmt: skip

    log: bool = True
    partitions: Positive = 4
    features_a_class: Positive = 30
    # Within a partition, rarer classes are oversampled up to this share.
    least_class_share: Share = 0.01
    widths: Widths = (96, 48)
    # Of gradient descent, before the swarm.
    epochs: Count = 40
    learning_rate: Rate = 0.005
    optimiser: Optimiser = "spwcc"
    evaluations: Positive = 600
    scope: swarm.Scope = "head"
    radius: Amount = 0.02

    def fit(self, X: Any, y: Any, workers: Workers = map) -> Self:
        """`workers` maps a function over the partitions, as Spark's executors can."""
        self._workers = workers
        try:
            return super().fit(X, y)
        finally:
            del self._workers

    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        scaler = Scaler.fit(rows, "unit", self.log)
        rows = scaler.apply(rows)
        labels = Flibcm(n_clusters=self.partitions, random_state=seed_from(random)).fit(rows).labels_
        parts = [
            Partition(rows[own], classes[own], self.features_a_class, self.least_class_share, seed_from(random))
            for own in (labels == label for label in np.unique(labels))
        ]
        columns, added_rows, added_classes = map(np.concatenate, zip(*self._workers(prepare, parts), strict=True))
        # If every partition is of one class, none has anything to select by.
        selection = Selection(np.unique(columns) if len(columns) else np.arange(rows.shape[1]))
        self.report_ |= {
            "cluster sizes": np.bincount(labels).tolist(),
            "features kept": len(selection.columns),
            "rows added": len(added_rows),
        }
        rows, classes = selection.apply(np.concatenate([rows, added_rows])), np.r_[classes, added_classes]
        centring = Scaler.fit(rows, "standard", log=False)
        rows = centring.apply(rows)

        parameters = initial_parameters("maxout", rows.shape[1], self.widths, len(self.classes_), random)
        parameters, self.report_["loss"] = descend(
            Classifying("maxout"), parameters, rows, classes, self.epochs, self.learning_rate, random
        )
        network, search = swarm.tune(
            Network("maxout", parameters),
            rows,
            classes,
            optimiser=self.optimiser,
            evaluations=self.evaluations,
            scope=self.scope,
            radius=self.radius,
            random=random,
        )
        self._note_search(search)
        return Chain([scaler, selection, centring, network, Softmax()])
