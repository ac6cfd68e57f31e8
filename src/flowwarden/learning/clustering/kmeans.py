"""k-means whose starting centres a swarm chooses."""

import numpy as np

from flowwarden.learning.clustering.assignment import NearestCentre, nearest, squared_distances
from flowwarden.learning.clustering.clusterer import Clusterer
from flowwarden.learning.estimator import Count, Optimiser, Positive, settings
from flowwarden.learning.optimisers import minimise
from flowwarden.learning.sampling import some
from flowwarden.learning.stage import Array

_SWARM_ROWS, _LLOYD_ROWS, _AGENTS = 2000, 100_000, 20


@settings
class SwarmKMeans(Clusterer):
    """The swarm's agents start on random rows and lower the sum of squares. `rounds` of Lloyd's steps follow."""

    n_clusters: Positive = 2
    optimiser: Optimiser = "smslo"
    evaluations: Positive = 600
    rounds: Count = 30

    def _cluster(self, rows: Array, random: np.random.Generator) -> NearestCentre:
        count, sample = min(self.n_clusters, len(rows)), rows[some(len(rows), _SWARM_ROWS, random)]

        def mean_squares(points: Array) -> Array:
            centres = points.reshape(len(points), count, -1).astype(np.float32)
            return np.array([squared_distances(one, sample).min(axis=0).mean() for one in centres])

        search = minimise(
            self.optimiser,
            mean_squares,
            np.tile(rows.min(axis=0), count),
            np.tile(rows.max(axis=0), count),
            evaluations=self.evaluations,
            seed=random,
            agents=_AGENTS,
            start=np.array([rows[random.choice(len(rows), count, replace=False)].ravel() for _ in range(_AGENTS)]),
        )
        self.history_ = search.history
        centres = search.best.reshape(count, -1).astype(np.float32)
        self.cluster_centers_ = _lloyd(rows[some(len(rows), _LLOYD_ROWS, random)], centres, self.rounds)
        return NearestCentre.of(self.cluster_centers_[np.unique(nearest(rows, self.cluster_centers_))])


def _lloyd(rows: Array, centres: Array, rounds: int) -> Array:
    labels = np.empty(0)
    for _ in range(rounds):
        if np.array_equal(labels, labels := nearest(rows, centres)):
            break
        members = (labels == np.arange(len(centres))[:, None]).astype(np.float32)
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ rows / np.maximum(sizes, 1), centres)
    return centres
