"""Fuzzy c-means, and the Cluster Merging Point that settles its unsure rows."""

import numpy as np

from flowwarden.learning.clustering.assignment import MergingPoint, NearestCentre, memberships, squared_distances
from flowwarden.learning.clustering.clusterer import Clusterer
from flowwarden.learning.clustering.kmeans import SwarmKMeans
from flowwarden.learning.estimator import Amount, Count, Fuzzifier, Optimiser, Positive, seed_from, settings
from flowwarden.learning.sampling import some
from flowwarden.learning.stage import Array

TOLERANCE = 1e-4
_FITTED_ROWS = 100_000


def weighted_centres(rows: Array, shares: Array, fuzzifier: float) -> Array:
    weights = shares**fuzzifier
    return weights.T @ rows / np.maximum(weights.sum(axis=0)[:, None], 1e-12)


@settings
class FuzzyCMeans(Clusterer):
    """Bezdek, 1981."""

    n_clusters: Positive = 2
    fuzzifier: Fuzzifier = 2.0
    rounds: Positive = 100

    def _cluster(self, rows: Array, random: np.random.Generator) -> NearestCentre:
        sample = rows[some(len(rows), _FITTED_ROWS, random)]
        centres = sample[random.choice(len(sample), min(self.n_clusters, len(sample)), replace=False)]
        # Two equal rows would stay one cluster for ever.
        centres = centres + (random.normal(0, 1e-2, centres.shape) * sample.std(axis=0)).astype(np.float32)
        shares = np.zeros(1)
        for _ in range(self.rounds):
            before, shares = shares, memberships(squared_distances(sample, centres), self.fuzzifier)
            centres = weighted_centres(sample, shares, self.fuzzifier)
            if np.abs(shares - before).max() < TOLERANCE:
                break
        self.cluster_centers_ = centres
        return NearestCentre.of(centres)

    def predict_memberships(self, rows: Array) -> Array:
        return memberships(squared_distances(np.asarray(rows, np.float32), self.cluster_centers_), self.fuzzifier)


@settings
class ClusterMergingPoint(Clusterer):
    """A row keeps its fuzzy cluster if its membership is at least `sure_membership`; above 1, none does.

    The others go to the nearest of that cluster's sub-clusters, whose centres a swarm places.
    """

    n_clusters: Positive = 2
    fuzzifier: Fuzzifier = 2.0
    sure_membership: Amount = 0.84
    sub_clusters: Positive = 8
    optimiser: Optimiser = "spider-monkey"
    evaluations: Positive = 600
    rounds: Count = 0

    def _cluster(self, rows: Array, random: np.random.Generator) -> MergingPoint:
        fuzzy = FuzzyCMeans(n_clusters=self.n_clusters, fuzzifier=self.fuzzifier, random_state=seed_from(random)).fit(
            rows
        )
        unsure = fuzzy.predict_memberships(rows).max(axis=1) < self.sure_membership
        parts, self.label_count_ = [], len(fuzzy.cluster_centers_)
        self.history_: list[tuple[int, float]] = []
        for cluster, centre in enumerate(fuzzy.cluster_centers_):
            members = rows[unsure & (fuzzy.labels_ == cluster)]
            if not len(members):
                parts.append(NearestCentre(centre[None], np.array([cluster])))
                continue
            swarm = SwarmKMeans(
                n_clusters=max(self.sub_clusters // self.n_clusters, 1),
                optimiser=self.optimiser,
                evaluations=self.evaluations,
                rounds=self.rounds,
                random_state=seed_from(random),
            ).fit(members)
            centres = swarm.cluster_centers_
            parts.append(NearestCentre(centres, self.label_count_ + np.arange(len(centres))))
            self.label_count_ += len(centres)
            self.history_ = self.history_ or swarm.history_
        return MergingPoint(fuzzy.cluster_centers_, self.fuzzifier, self.sure_membership, parts)
