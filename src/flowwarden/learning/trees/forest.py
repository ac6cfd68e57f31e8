"""Trees as arrays, whoever grew them."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flowwarden.learning.stage import Array, Columns, Stage, number
from flowwarden.learning.trees.scorer import BLOCK_ROWS, add_leaves

_CONDITIONS_SHOWN = 8


class Tree(NamedTuple):
    """One entry for each node. A leaf has a negative `left`; rows at or below the threshold go left."""

    columns: Sequence[int]
    thresholds: Sequence[float]
    left: Sequence[int]
    right: Sequence[int]
    visits: Sequence[float]
    values: Any
    first_output: int = 0


@dataclass
class Forest(Stage):
    """The sum of its trees' leaves. A missing value counts as zero."""

    used_columns: Array
    trees: Array
    nodes: Array
    thresholds: Array
    leaves: Array  # a row for each of a leaf's values
    outputs: int

    def __post_init__(self) -> None:
        """The kernel checks no bounds, and this may come from a file."""
        for name, dtype, dimensions in [
            ("used_columns", np.int32, 1), ("trees", np.int32, 2), ("nodes", np.int32, 2),
            ("thresholds", np.float32, 1), ("leaves", np.float64, 2),
        ]:  # fmt: skip
            setattr(self, name, np.ascontiguousarray(getattr(self, name), dtype))
            if getattr(self, name).ndim != dimensions:
                raise ValueError("misshapen trees")
        (roots, firsts, ends, first_outputs), (columns, *children) = self.trees.T, self.nodes.T
        sizes, leaf_count = ends.astype(np.int64) - firsts, self.leaves.shape[1]
        sound = (
            len(children) == 2
            and len(self.thresholds) == len(columns)
            and np.array_equal(np.r_[firsts, len(columns)], np.r_[0, ends])
            and np.all(sizes >= 0)
            and np.all(np.where(sizes > 0, roots == firsts, (roots < 0) & (~roots < leaf_count)))
            and np.all((first_outputs >= 0) & (first_outputs <= self.outputs - len(self.leaves)))
            and np.all((columns >= 0) & (columns < len(self.used_columns)))
            and np.all(self.used_columns >= 0)
        )
        for child in children if sound else []:
            onward = (child > np.arange(len(child))) & (child < np.repeat(ends, sizes))
            sound = sound and np.all(np.where(child < 0, ~child < leaf_count, onward))
        if not sound:
            raise ValueError("unsound trees")

    @classmethod
    def of(cls, trees: Sequence[Tree], outputs: int) -> "Forest":
        nodes: list[tuple[int, int, int]] = []
        leaves: list[Any] = []
        spans, thresholds = [], []
        for tree in trees:
            # Busiest nodes first, and each after its parent.
            order: list[int] = []
            waiting, places = [(0.0, 0)], {}
            while waiting:
                node = heapq.heappop(waiting)[1]
                if tree.left[node] < 0:
                    places[node] = ~len(leaves)
                    leaves.append(tree.values[node])
                    continue
                places[node] = len(nodes) + len(order)
                order.append(node)
                for child in (tree.left[node], tree.right[node]):
                    heapq.heappush(waiting, (-tree.visits[child], child))
            spans.append((places[0], len(nodes), len(nodes) + len(order), tree.first_output))
            nodes += [(tree.columns[node], places[tree.left[node]], places[tree.right[node]]) for node in order]
            thresholds += [tree.thresholds[node] for node in order]
        table = np.array(nodes, np.int32).reshape(-1, 3)
        used_columns, table[:, 0] = np.unique(table[:, 0], return_inverse=True)
        values = np.array(leaves).reshape(len(leaves), -1).T.copy()
        return cls(used_columns, np.array(spans), table, _rounded_down(np.array(thresholds)), values, outputs)

    def apply(self, rows: Array) -> Array:
        with np.errstate(over="ignore"):
            rows = np.ascontiguousarray(rows, np.float32)
        if rows.ndim != 2 or rows.shape[1] <= self.used_columns.max(initial=-1):
            raise ValueError("too few columns for these trees")
        sums = np.empty((len(rows), self.outputs))
        block = np.empty((len(self.used_columns), BLOCK_ROWS + 16), np.float32)  # padded against cache aliasing
        scratch = block, np.empty(BLOCK_ROWS, np.int32), np.empty((self.outputs, BLOCK_ROWS))
        leaves = np.ascontiguousarray(self.leaves)  # stored models have them by column
        add_leaves(rows, self.used_columns, self.trees, self.nodes, self.thresholds, leaves, *scratch, sums)
        return sums

    def explain(self, row: Array, columns: Columns) -> list[str]:
        """The path through the tree that spoke most strongly for the row's largest output."""
        strongest = int(self.apply(row[None])[0].argmax())
        paths = [(*self._path(row, root), output) for root, _, _, output in self.trees.tolist()]
        weighed = [
            (self.leaves[strongest - output, leaf], bounds)
            for bounds, leaf, output in paths
            if 0 <= strongest - output < len(self.leaves) and bounds
        ]
        if not weighed:
            return []
        conditions = []
        for column, (low, high) in max(weighed, key=lambda entry: entry[0])[1].items():
            value, above, at_most = (columns.in_own_unit(column, float(v)) for v in (row[column], low, high))
            limits = []
            if low > -np.inf:
                limits.append(f"above {number(above)}")
            if high < np.inf:
                limits.append(f"at most {number(at_most)}")
            conditions.append(f"{columns.names[column]} is {number(value)}, {' and '.join(limits)}")
        return conditions[:_CONDITIONS_SHOWN]

    def _path(self, row: Array, place: int) -> tuple[dict[int, tuple[float, float]], int]:
        bounds: dict[int, tuple[float, float]] = {}
        while place >= 0:
            used, left, right = self.nodes[place].tolist()
            column, threshold = int(self.used_columns[used]), float(self.thresholds[place])
            low, high = bounds.get(column, (-np.inf, np.inf))
            value = row[column] if row[column] == row[column] else 0
            place, bounds[column] = (left, (low, threshold)) if value <= threshold else (right, (threshold, high))
        return bounds, ~place


def _rounded_down(thresholds: Array) -> Array:
    """So that every float32 goes the way that it did against the float64 threshold."""
    rounded = np.clip(thresholds, np.finfo(np.float32).min, np.finfo(np.float32).max).astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, -np.inf, dtype=np.float32), rounded)


def from_sklearn(estimators: Sequence[Any], classes: Sequence[int], class_count: int) -> Forest:
    """Class shares, averaged over fitted scikit-learn trees that know only `classes`."""
    trees = []
    for tree in (estimator.tree_ for estimator in estimators):
        shares = np.zeros((tree.node_count, class_count))
        shares[:, classes] = tree.value[:, 0] / tree.value[:, 0].sum(axis=1, keepdims=True) / len(estimators)
        arrays = tree.feature, tree.threshold, tree.children_left, tree.children_right, tree.n_node_samples
        trees.append(Tree(*(array.tolist() for array in arrays), shares))  # type: ignore[call-arg]
    return Forest.of(trees, class_count)
