"""What a trained model is made of: stages that hold only data, and need only NumPy to run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

Array = np.ndarray


@dataclass(frozen=True)
class Columns:
    """What a stage's input columns stand for, so that it can explain itself in the user's terms."""

    names: Sequence[str]
    # A column's number and a value in it, to the value in the feature's own unit.
    in_own_unit: Callable[[int, float], float] = lambda column, value: value


class Stage:
    def apply(self, rows: Array) -> Array:
        raise NotImplementedError

    def explain(self, row: Array, columns: Columns) -> list[str]:
        """The reasons for one row's result, if this kind of stage can state them."""
        return []

    def columns_after(self, columns: Columns) -> Columns | None:
        """What the output columns stand for, if they are still features."""
        return None


@dataclass
class Chain(Stage):
    stages: list[Stage]

    def apply(self, rows: Array) -> Array:
        for stage in self.stages:
            rows = stage.apply(rows)
        return rows

    def explain(self, row: Array, columns: Columns) -> list[str]:
        for stage in self.stages:
            if reasons := stage.explain(row, columns):
                return reasons
            if (after := stage.columns_after(columns)) is None:
                break
            row, columns = stage.apply(row[None])[0], after
        return []


@dataclass
class Constant(Stage):
    values: Array

    def apply(self, rows: Array) -> Array:
        return np.tile(self.values, (len(rows), 1))


@dataclass
class Softmax(Stage):
    def apply(self, rows: Array) -> Array:
        return softmax(rows)


def softmax(logits: Array) -> Array:
    # Transposed, because NumPy reduces long rows far faster than many short ones.
    by_class = np.ascontiguousarray(logits.T)
    powers = np.exp(by_class - by_class.max(axis=0))
    return (powers / powers.sum(axis=0)).T


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{round(value, 6):.4g}"
