"""Clusterers that go through the rows once, taking the first row that fits nowhere as a new leader."""

import numpy as np

from flowwarden.learning.clustering.assignment import NearestCentre, nearest, squared_distances
from flowwarden.learning.clustering.clusterer import Clusterer
from flowwarden.learning.estimator import Amount, Positive, Share, settings
from flowwarden.learning.sampling import some
from flowwarden.learning.stage import Array

_LEADER_ROWS, _RESTARTS, _ROUNDS = 20_000, 5, 100


@settings
class LeaderKernelKMeans(Clusterer):
    """Kernel k-means on leaders, weighted by their followers. A row belongs where its nearest leader does.

    `threshold` is a squared distance in the RBF kernel's space, so below 2. It is raised while there would be
    more than `most_leaders`, which bounds the kernel matrix.
    """

    n_clusters: Positive = 5
    threshold: Amount = 0.05
    most_leaders: Positive = 200

    def _cluster(self, rows: Array, random: np.random.Generator) -> NearestCentre:
        sample = rows[random.permutation(some(len(rows), _LEADER_ROWS, random))]
        gamma = 1 / max(2 * float(sample.var(axis=0).sum()), 1e-12)
        self.threshold_ = self.threshold
        while (leaders := self._leaders(sample, gamma)) is None:
            self.threshold_ = max(1.5 * self.threshold_, 1e-3)
        followers = np.bincount(nearest(rows, leaders), minlength=len(leaders)).astype(np.float64)
        kernel = np.exp(-gamma * squared_distances(leaders, leaders), dtype=np.float64)
        tries = [
            _kernel_kmeans(kernel, followers, min(self.n_clusters, len(leaders)), random) for _ in range(_RESTARTS)
        ]
        return NearestCentre(leaders, np.unique(min(tries, key=lambda one: one[1])[0], return_inverse=True)[1])

    def _leaders(self, waiting: Array, gamma: float) -> Array | None:
        """Each new leader takes its followers away at once, which picks the same leaders as one pass does."""
        leaders: list[Array] = []
        while len(waiting):
            if len(leaders) == self.most_leaders:
                return None
            leaders.append(waiting[0].copy())
            distances = 2 - 2 * np.exp(-gamma * squared_distances(waiting[1:], waiting[:1])[:, 0])
            waiting = waiting[1:][distances > self.threshold_]
        return np.array(leaders)


def _kernel_kmeans(kernel: Array, weights: Array, count: int, random: np.random.Generator) -> tuple[Array, float]:
    seeds = random.choice(len(kernel), count, replace=False, p=(weights + 1) / (weights + 1).sum())
    labels = kernel[:, seeds].argmax(axis=1)
    for _ in range(_ROUNDS):
        members = (labels[:, None] == np.arange(count)) * weights[:, None]
        members /= np.maximum(members.sum(axis=0), 1e-12)
        closeness = kernel @ members
        distances = 1 - 2 * closeness + (members * closeness).sum(axis=0)
        if np.array_equal(labels, labels := distances.argmin(axis=1)):
            break
    return labels, float(weights @ distances.min(axis=1))


@settings
class SimilarityGroups(Clusterer):
    """A group takes the waiting rows whose similarity to its first row is in a band.

    Similarity is 1 less the distance over the greatest distance from that row. Rows left over, and new rows,
    go to the group with the nearest mean.
    """

    n_clusters: Positive = 16
    least_similarity: Share = 0.55
    most_similarity: Share = 0.70

    def _cluster(self, rows: Array, random: np.random.Generator) -> NearestCentre:
        self._groups, means = np.full(len(rows), -1), []
        for group in range(self.n_clusters):
            if not len(waiting := np.flatnonzero(self._groups < 0)):
                break
            distances = np.sqrt(squared_distances(rows, rows[waiting[:1]])[:, 0])
            similarity = 1 - distances[waiting] / max(distances.max(), 1e-12)
            in_band = (similarity >= self.least_similarity) & (similarity <= self.most_similarity)
            members = np.r_[waiting[:1], waiting[in_band]]
            self._groups[members] = group
            means.append(rows[members].mean(axis=0))
        return NearestCentre.of(np.array(means))

    def _training_labels(self, rows: Array) -> Array:
        return np.where(self._groups < 0, self.stage_.apply(rows), self._groups)
