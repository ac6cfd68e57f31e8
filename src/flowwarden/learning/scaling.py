"""Bringing features to one scale, and projecting them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from flowwarden.learning.stage import Array, Columns, Stage

Scale = Literal["standard", "symmetric", "unit", "range"]
_LARGEST = 1e30
_SAMPLE_ROWS = 200_000


@dataclass
class Scaler(Stage):
    """Missing values become 0; then a signed logarithm if wanted, a shift, a stretch and a clip."""

    log: bool
    offset: Array
    factor: Array
    low: float
    high: float

    @classmethod
    def fit(cls, rows: Array, scale: Scale, log: bool, clip: float = 5.0) -> "Scaler":
        """`symmetric` is [-1, 1] and `unit` [0, 1]; `range` takes off the mean and divides by the range."""
        if scale == "standard":
            rows = rows[:: len(rows) // _SAMPLE_ROWS + 1]
        values = compressed(rows, log)
        least, most = values.min(axis=0).astype(np.float64), values.max(axis=0).astype(np.float64)
        mean = values.mean(axis=0, dtype=np.float64)
        offset, spread, low, high = {
            "standard": lambda: (mean, values.std(axis=0, dtype=np.float64), -clip, clip),
            "symmetric": lambda: ((least + most) / 2, (most - least) / 2, -1, 1),
            "unit": lambda: (least, most - least, 0, 1),
            "range": lambda: (mean, most - least, -1, 1),
        }[scale]()
        factor = 1 / np.where(spread > 1e-9, spread, 1)
        return cls(log, offset.astype(np.float32), factor.astype(np.float32), low, high)

    def apply(self, rows: Array) -> Array:
        values = compressed(rows, self.log)
        values -= self.offset
        with np.errstate(over="ignore"):
            values *= self.factor
        return np.clip(values, self.low, self.high, out=values)

    def columns_after(self, columns: Columns) -> Columns:
        def in_own_unit(column: int, value: float) -> float:
            plain = value / float(self.factor[column]) + float(self.offset[column])
            if self.log and np.isfinite(plain):
                plain = float(np.sign(plain) * np.expm1(abs(plain)))
            # Below this, a value is rounding left by the way there and back.
            return columns.in_own_unit(column, plain if abs(plain) > 1e-5 / self.factor[column] else 0.0)

        return Columns(columns.names, in_own_unit)


def compressed(rows: Array, log: bool) -> Array:
    """A finite copy. Float64 stays so; anything else becomes float32."""
    values = np.clip(rows if rows.dtype == np.float64 else np.asarray(rows, np.float32), -_LARGEST, _LARGEST)
    least = values.min(initial=0)
    if np.isnan(least):
        np.copyto(values, 0, where=np.isnan(values))
    if not log:
        return values
    negative = None if least >= 0 else np.flatnonzero(values < 0)
    np.abs(values, out=values)
    values += 1
    np.log(values, out=values)
    if negative is not None:
        values.flat[negative] *= -1
    return values


@dataclass
class Selection(Stage):
    columns: Array

    def apply(self, rows: Array) -> Array:
        return rows.take(self.columns, axis=1)

    def columns_after(self, columns: Columns) -> Columns:
        names = [columns.names[column] for column in self.columns]
        return Columns(names, lambda column, value: columns.in_own_unit(self.columns[column], value))


@dataclass
class Linear(Stage):
    weights: Array
    bias: Array

    def apply(self, rows: Array) -> Array:
        return rows @ self.weights + self.bias


def principal_components(rows: Array, count: int, whiten: float = 0.0, floor: float = 1e-3) -> Linear:
    """`whiten` is the power to which each component's spread is evened out: 0 not at all, 1 wholly.

    `floor`, as a share of the largest variance, keeps the faintest components from being blown up.
    """
    mean = rows.mean(axis=0, dtype=np.float64)
    centred = rows[:: len(rows) // _SAMPLE_ROWS + 1] - mean
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    variances, directions = variances[::-1][:count], directions[:, ::-1][:, :count]
    weights = directions / (np.maximum(variances, 0) + floor * variances[0] + 1e-12) ** (whiten / 2)
    return Linear(weights.astype(np.float32), (-mean @ weights).astype(np.float32))
