"""k-means seeded by SMSLO; then for each cluster, PCA and a deep belief network that SMSLO tunes.

From Mohan et al., "Hybrid machine learning approach based intrusion detection in cloud: A metaheuristic assisted model".
"""

from functools import partial
from typing import ClassVar

import numpy as np

from flowwarden.errors import FlowwardenError
from flowwarden.learning.clustering.kmeans import SwarmKMeans
from flowwarden.learning.estimator import Amount, Count, Optimiser, Positive, Rate, Share, Widths, seed_from, settings
from flowwarden.learning.networks import boltzmann, swarm
from flowwarden.learning.networks.descent import Classifying, descend
from flowwarden.learning.networks.forward import Network, initial_parameters
from flowwarden.learning.scaling import Scaler, principal_components
from flowwarden.learning.stage import Array, Chain, Softmax, Stage
from flowwarden.methods.method import Method


@settings
class KMeansDbn(Method):
    published: ClassVar = {
        "log": False, "components": 10, "whiten": 0.0, "widths": (16, 8), "epochs": 0, "scope": "all", "radius": 4.0,
        "evaluations": 3000,
    }  # fmt: skip

    log: bool = True
    clusters: Positive = 2
    seeding_optimiser: Optimiser = "smslo"
    components: Positive = 40
    whiten: Share = 1.0
    widths: Widths = (128, 64)
    pretraining_epochs: Count = 2
    # Of back-propagation, before the swarm.
    epochs: Count = 60
    learning_rate: Rate = 0.02
    optimiser: Optimiser = "smslo"
    evaluations: Positive = 600
    scope: swarm.Scope = "head"
    radius: Amount = 0.1

    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        # A feature that the source never has is absent, and no gap in a row.
        gaps = ~np.isfinite(rows)
        whole = ~gaps[:, ~gaps.all(axis=0)].any(axis=1)
        self.report_["rows left out for missing values"] = int((~whole).sum())
        if len(np.unique(classes[whole])) < 2:
            raise FlowwardenError("kmeans-dbn leaves out rows with missing values, and only one class is left")
        scaler = Scaler.fit(rows := rows[whole], "symmetric", self.log)
        rows = scaler.apply(rows)
        kmeans = SwarmKMeans(
            n_clusters=self.clusters, optimiser=self.seeding_optimiser, random_state=seed_from(random)
        ).fit(rows)
        train = partial(self._belief_network, random=random)
        return Chain([scaler, self._for_each_cluster(kmeans.stage_, kmeans.labels_, rows, classes[whole], train)])

    def _belief_network(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        projection = principal_components(rows, self.components, self.whiten)
        rows = projection.apply(rows)
        head = initial_parameters("sigmoid", rows.shape[1], self.widths, len(self.classes_), random)[-2:]
        parameters = boltzmann.pretrain(rows, self.widths, self.pretraining_epochs, random) + head
        parameters, _ = descend(
            Classifying("sigmoid"), parameters, rows, classes, self.epochs, self.learning_rate, random
        )
        network, search = swarm.tune(
            Network("sigmoid", parameters),
            rows,
            classes,
            optimiser=self.optimiser,
            evaluations=self.evaluations,
            scope=self.scope,
            radius=self.radius,
            random=random,
        )
        self._note_search(search)
        return Chain([projection, network, Softmax()])
