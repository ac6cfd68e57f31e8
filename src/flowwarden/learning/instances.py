"""Models that keep training rows, and voting among models."""

from dataclasses import dataclass

import numpy as np

from flowwarden.learning.clustering.assignment import squared_distances
from flowwarden.learning.stage import Array, Columns, Stage

_PIECE_ROWS = 512


@dataclass
class Neighbours(Stage):
    rows: Array
    classes: Array
    neighbours: int
    class_count: int

    def apply(self, rows: Array) -> Array:
        count, votes = min(self.neighbours, len(self.rows)), np.zeros((len(rows), self.class_count))
        half_norms = np.square(self.rows).sum(axis=1) / 2
        for begin in range(0, len(rows), _PIECE_ROWS):
            closeness = rows[begin : begin + _PIECE_ROWS] @ self.rows.T - half_norms
            own = np.arange(len(closeness))
            # For a few neighbours, repeated maxima beat a partition. The nearer one wins a tie.
            for rank in range(count):
                closest = closeness.argmax(axis=1)
                votes[begin + own, self.classes[closest]] += 1 + 1e-3 / 2**rank
                closeness[own, closest] = -np.inf
        return votes / votes.sum(axis=1, keepdims=True)


@dataclass
class RadialBasis(Stage):
    centres: Array
    gamma: float

    def apply(self, rows: Array) -> Array:
        return np.exp(-np.float32(self.gamma) * squared_distances(rows, self.centres))


@dataclass
class Vote(Stage):
    members: list[Stage]

    def apply(self, rows: Array) -> Array:
        return np.mean([member.apply(rows) for member in self.members], axis=0)

    def explain(self, row: Array, columns: Columns) -> list[str]:
        return next(filter(None, (member.explain(row, columns) for member in self.members)), [])
