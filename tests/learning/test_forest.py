from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from flowwarden.learning.stage import Columns
from flowwarden.learning.trees.boosting import from_lightgbm
from flowwarden.learning.trees.forest import Forest, Tree, from_sklearn

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.lognormal(size=(3001, 6)).astype(np.float32)
CLASSES = (ROWS[:, 0] * ROWS[:, 3] > 1).astype(int) + (RANDOM.random(3001) < 0.2)
STUMP = Forest.of([Tree([1, 0, 0], [2.5, 0, 0], [1, -1, -1], [2, -1, -1], [3, 1, 2], [0, -1.0, 4.0])], 1)


@pytest.mark.parametrize("leaves", [2, 31, 200])
def test_boosted_trees_score_as_lightgbm_does(leaves):
    settings = {
        "objective": "multiclass",
        "num_class": 3,
        "num_leaves": leaves,
        "min_data_in_leaf": 2,
        "verbosity": -1,
    }
    booster = lightgbm.train(settings, lightgbm.Dataset(ROWS[:2000], CLASSES[:2000]), 8)
    assert from_lightgbm(booster).apply(ROWS) == pytest.approx(booster.predict(ROWS, raw_score=True), abs=1e-12)


def test_deep_trees_score_as_scikit_learn_does():
    forest = RandomForestClassifier(5, random_state=0).fit(ROWS[:2000], CLASSES[:2000])
    assert from_sklearn(forest.estimators_, [0, 1, 2], 3).apply(ROWS) == pytest.approx(forest.predict_proba(ROWS))


def test_missing_is_zero_and_the_path_explains():
    assert STUMP.apply(np.array([[0, np.nan], [0, np.inf]])).ravel().tolist() == [-1, 4]
    assert STUMP.explain(np.array([0, 7.0]), Columns(["a", "b"])) == ["b is 7, above 2.5"]


@pytest.mark.parametrize(
    "nodes",
    [[[0, 0, -2]], [[0, 5, -2]], [[0, -1, -9]], [[3, -1, -2]]],
    ids=["loop", "node", "leaf", "column"],
)
def test_unsound_trees_never_reach_the_kernel(nodes):
    with pytest.raises(ValueError, match="unsound"):
        replace(STUMP, nodes=np.array(nodes))
