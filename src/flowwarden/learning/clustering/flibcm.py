"""FLIBCM: fuzzy local information c-means (Krinidis and Chatzis, 2010) with the Bhattacharyya distance."""

from dataclasses import dataclass

import numpy as np

from flowwarden.learning.clustering.assignment import memberships
from flowwarden.learning.clustering.clusterer import Clusterer
from flowwarden.learning.clustering.fuzzy import TOLERANCE, weighted_centres
from flowwarden.learning.estimator import Count, Fuzzifier, Positive, settings
from flowwarden.learning.sampling import some
from flowwarden.learning.scaling import principal_components
from flowwarden.learning.stage import Array, Stage

_FITTED_ROWS = 100_000


def _distributions(rows: Array, least: Array) -> Array:
    masses = np.maximum(rows - least, 0) + np.float32(1e-6)
    return masses / masses.sum(axis=1, keepdims=True)


def _bhattacharyya(roots: Array, centres: Array) -> Array:
    return -np.log(np.clip(roots @ np.sqrt(centres).T, 1e-12, 1))


@dataclass
class _NearestDistribution(Stage):
    least: Array
    centres: Array

    def apply(self, rows: Array) -> Array:
        return _bhattacharyya(np.sqrt(_distributions(rows, self.least)), self.centres).argmin(axis=1)


@settings
class Flibcm(Clusterer):
    """Rows have no pixel window. A row's neighbours are those next to it along the first principal component.

    That costs one sort, and then linear time each round. A row outside the fitted sample has no neighbours.
    """

    n_clusters: Positive = 2
    fuzzifier: Fuzzifier = 2.0
    neighbours_each_side: Count = 2
    rounds: Positive = 50

    def _cluster(self, rows: Array, random: np.random.Generator) -> Stage:
        least, fitted = rows.min(axis=0), some(len(rows), _FITTED_ROWS, random)
        spread = _distributions(rows[fitted], least)
        order = principal_components(np.sqrt(spread), 1).apply(np.sqrt(spread))[:, 0].argsort(kind="stable")
        spread, count = spread[order], min(self.n_clusters, len(fitted))
        roots = np.sqrt(spread)
        # Even slices along the line are a start that, unlike random memberships, is not already a fixed point.
        shares = np.eye(count, dtype=np.float32)[np.arange(len(spread)) * count // len(spread)]
        for _ in range(self.rounds):
            centres = weighted_centres(spread, shares, self.fuzzifier)
            distances = _bhattacharyya(roots, centres)
            before, shares = shares, memberships(distances + self._fuzzy_factor(shares, distances), self.fuzzifier)
            if np.abs(shares - before).max() < TOLERANCE:
                break
        self.cluster_centers_, self._fitted = centres, (fitted[order], shares.argmax(axis=1))
        return _NearestDistribution(least, centres)

    def _fuzzy_factor(self, shares: Array, distances: Array) -> Array:
        pull, factor = (1 - shares) ** self.fuzzifier * distances, np.zeros_like(distances)
        for apart in range(1, self.neighbours_each_side + 1):
            factor[apart:] += pull[:-apart] / (1 + apart)
            factor[:-apart] += pull[apart:] / (1 + apart)
        return factor

    def _training_labels(self, rows: Array) -> Array:
        labels = self.stage_.apply(rows)
        labels[self._fitted[0]] = self._fitted[1]
        return labels
