"""How trained clusterers place new rows, and sending rows on by their cluster."""

from dataclasses import dataclass

import numpy as np

from flowwarden.learning.stage import Array, Columns, Stage

_PIECE_ROWS = 8192


def squared_distances(rows: Array, centres: Array) -> Array:
    """Centres may have leading axes, as a population's do."""
    distances = rows @ (-2 * centres.mT)
    distances += np.square(centres).sum(axis=-1)[..., None, :]
    distances += np.square(rows).sum(axis=-1)[:, None]
    return np.maximum(distances, 0, out=distances)


def nearest(rows: Array, centres: Array) -> Array:
    if len(rows) > _PIECE_ROWS:
        return np.concatenate(
            [nearest(rows[at : at + _PIECE_ROWS], centres) for at in range(0, len(rows), _PIECE_ROWS)]
        )
    closeness = rows @ centres.T
    closeness -= np.square(centres).sum(axis=1) / 2
    return closeness.argmax(axis=1)


def memberships(costs: Array, fuzzifier: float) -> Array:
    """Fuzzy memberships from each row's cost in each cluster."""
    costs = np.maximum(costs, 1e-12)
    closeness = (costs.min(axis=1, keepdims=True) / costs) ** (1 / (fuzzifier - 1))
    return closeness / closeness.sum(axis=1, keepdims=True)


@dataclass
class NearestCentre(Stage):
    centres: Array
    # The cluster of each centre. Several may share one, as leaders do.
    clusters: Array

    @classmethod
    def of(cls, centres: Array) -> "NearestCentre":
        return cls(centres.astype(np.float32), np.arange(len(centres)))

    def apply(self, rows: Array) -> Array:
        return self.clusters[nearest(rows, self.centres)]


@dataclass
class MergingPoint(Stage):
    """A row that is sure of its fuzzy cluster keeps it. The others go to a sub-cluster, numbered after those."""

    centres: Array
    fuzzifier: float
    sure_membership: float
    sub_clusters: list[NearestCentre]  # one set for each cluster

    def apply(self, rows: Array) -> Array:
        shares = memberships(squared_distances(rows, self.centres), self.fuzzifier)
        top = shares.argmax(axis=1)
        unsure, labels = shares.max(axis=1) < self.sure_membership, top.copy()
        for cluster, sub_clusters in enumerate(self.sub_clusters):
            members = np.flatnonzero(unsure & (top == cluster))
            labels[members] = sub_clusters.apply(rows[members])
        return labels


@dataclass
class Router(Stage):
    assign: Stage
    # For each cluster, which member handles its rows.
    routes: Array
    members: list[Stage]
    outputs: int

    def apply(self, rows: Array) -> Array:
        chosen, results = self.routes[self.assign.apply(rows)], np.zeros((len(rows), self.outputs))
        for number, member in enumerate(self.members):
            if len(own := np.flatnonzero(chosen == number)):
                results[own] = member.apply(rows[own])
        return results

    def explain(self, row: Array, columns: Columns) -> list[str]:
        return self.members[self.routes[self.assign.apply(row[None])[0]]].explain(row, columns)
