"""How far a row lies from those that were known to be normal."""

from dataclasses import dataclass

import numpy as np

from flowwarden.learning.stage import Array, Columns, Stage, number

_FEATURES_SHOWN = 4


@dataclass
class Distance(Stage):
    """The squared Mahalanobis distance."""

    mean: Array
    whitening: Array

    @classmethod
    def fit(cls, rows: Array, ridge: float) -> "Distance":
        """`ridge` is added to each variance, so that what never varied does not weigh infinitely."""
        mean = rows.mean(axis=0, dtype=np.float64)
        centred = rows - mean.astype(np.float32)
        variances, directions = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(rows))
        return cls(
            mean.astype(np.float32),
            (directions / np.sqrt(np.maximum(variances, 0) + ridge)).astype(np.float32),
        )

    def apply(self, rows: Array) -> Array:
        white = (rows - self.mean) @ self.whitening
        return np.einsum("ij,ij->i", white, white)

    def explain(self, row: Array, columns: Columns) -> list[str]:
        offset = row - self.mean
        parts = offset * (self.whitening @ (offset @ self.whitening))
        return [
            f"{columns.names[column]} is {number(columns.in_own_unit(column, float(row[column])))}, "
            f"usually about {number(columns.in_own_unit(column, float(self.mean[column])))}"
            for column in np.argsort(-parts)[:_FEATURES_SHOWN].tolist()
        ]


@dataclass
class TwoStageVerdict(Stage):
    """Flags a row if either the trees or the novelty score is above its threshold, and then names the family."""

    trees: Stage
    tree_threshold: float
    novelty: Stage
    novelty_threshold: float
    family: Stage  # to shares of the classes other than benign
    benign: int
    class_count: int

    def margins(self, rows: Array) -> tuple[Array, Array]:
        """Above zero, each stage flags the row."""
        known = self.trees.apply(rows)[:, 0] - self.tree_threshold
        novel = np.log((self.novelty.apply(rows) + 1e-9) / (self.novelty_threshold + 1e-9), dtype=np.float64)
        return known, 4 * novel

    def apply(self, rows: Array) -> Array:
        margin = np.maximum(*self.margins(rows))
        attack_share = 1 / (1 + np.exp(-np.clip(np.where(margin > 0, margin + 1e-6, margin - 1e-6), -30, 30)))
        attacks = np.delete(np.arange(self.class_count), self.benign)
        shares = np.zeros((len(rows), self.class_count))
        shares[:, attacks] = attack_share[:, None] / len(attacks)
        flagged = np.flatnonzero(margin > 0)
        if len(flagged):
            shares[flagged] = 0
            shares[flagged, attacks[self.family.apply(rows[flagged]).argmax(axis=1)]] = attack_share[flagged]
        shares[:, self.benign] = 1 - attack_share
        return shares

    def is_unfamiliar(self, rows: Array) -> Array:
        """Of flagged rows, those that only look new and that no known family claims."""
        unfamiliar = self.trees.apply(rows)[:, 0] <= self.tree_threshold
        if self.class_count > 2 and unfamiliar.any():
            unfamiliar[unfamiliar] = self.family.apply(rows[unfamiliar]).max(axis=1) < 0.5
        return unfamiliar

    def explain(self, row: Array, columns: Columns) -> list[str]:
        known, _ = self.margins(row[None])
        return (self.trees if known[0] > 0 else self.novelty).explain(row, columns)
