"""Gradient-boosted trees, grown by LightGBM."""

from typing import Any

import numpy as np

from flowwarden.learning.batches import apply_in_pieces
from flowwarden.learning.sampling import some
from flowwarden.learning.scaling import Linear
from flowwarden.learning.stage import Array, Chain, Softmax, Stage
from flowwarden.learning.trees.forest import Forest, Tree

_MOST_ROWS, _PILOT_ROWS, _PILOT_ROUNDS = 200_000, 50_000, 25
_EASY_ROWS, _HARD_ROWS, _HARD_FACTOR = 50_000, 100_000, 20


def boost(
    rows: Array, classes: Array, class_count: int, seed: int, rounds: int, weights: Any = None, **settings: Any
) -> Forest:
    """Logits: one for each class, or for two classes just the second's."""
    import lightgbm

    parameters = {
        "objective": "binary" if class_count == 2 else "multiclass",
        "num_class": 1 if class_count == 2 else class_count,
        "min_data_in_leaf": int(np.clip(len(rows) // 50, 1, 20)),
        "min_data_in_bin": 1,
        # Without a bound on a leaf's step, a class of a few rows makes the loss diverge.
        "lambda_l2": 1.0,
        "max_delta_step": 4.0,
        "use_missing": False,
        "deterministic": True,
        "force_col_wise": True,
        "seed": seed,
        "verbosity": -1,
        **settings,
    }
    return from_lightgbm(
        lightgbm.train(parameters, lightgbm.Dataset(rows, classes, weight=weights, params=parameters), rounds)
    )


def telling_rows(
    rows: Array, is_positive: Array, usable: Array, random: np.random.Generator
) -> tuple[Array, Array | None]:
    """Of many usable rows, those worth boosting on, and their weights.

    Quick trees on a sample show which rows are hard. Those all stay, and a weighted few of the easy ones stand for the rest.
    """
    if len(usable) <= _MOST_ROWS:
        return usable, None
    sample = usable[some(len(usable), _PILOT_ROWS, random)]
    pilot = boost(rows[sample], is_positive[sample], 2, 0, _PILOT_ROUNDS, learning_rate=0.4)
    logits = apply_in_pieces(pilot, rows)[usable, 0]
    error = np.abs(is_positive[usable] - 1 / (1 + np.exp(-np.clip(logits, -30, 30))))
    chance = np.minimum(_EASY_ROWS / len(usable) + error * min(_HARD_ROWS / max(error.sum(), 1e-9), _HARD_FACTOR), 1)
    kept = random.random(len(usable)) < chance
    return usable[kept], 1 / chance[kept]


def as_shares(logits: Forest) -> Stage:
    second_only = [Linear(np.array([[0.0, 1.0]]), np.zeros(2))] if logits.outputs == 1 else []
    return Chain([logits, *second_only, Softmax()])


def from_lightgbm(booster: Any) -> Forest:
    """Numeric splits only, and missing values as zero."""
    outputs = booster.num_model_per_iteration()
    trees = []
    for number, text in enumerate(booster.model_to_string().split("end of trees")[0].split("\nTree=")[1:]):
        entries = dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
        lists = {key: [float(item) for item in entries.get(key, "").split()] for key in entries}
        splits, leaves = len(lists["split_feature"]), len(lists["leaf_value"])
        left, right = (
            [int(child) if child >= 0 else splits + ~int(child) for child in lists[side]] + [-1] * leaves
            for side in ("left_child", "right_child")
        )
        columns, visits = (
            [int(column) for column in lists["split_feature"]],
            lists["internal_count"] + lists["leaf_count"],
        )
        values = [0.0] * splits + lists["leaf_value"]
        trees.append(Tree(columns, lists["threshold"], left, right, visits, values, number % outputs))
    return Forest.of(trees, outputs)
