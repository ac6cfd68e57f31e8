import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from flowwarden.learning.fuzzy.rules import grades
from flowwarden.learning.networks import boltzmann, swarm
from flowwarden.learning.networks.forward import Network, hidden, initial_parameters, outputs
from flowwarden.learning.selection import Partition, information_gain, prepare

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.random((400, 7), np.float32)
CLASSES = (ROWS[:, 2] > 0.5).astype(int)


@pytest.mark.parametrize("kind", ["relu", "sigmoid", "maxout", "convolution", "lstm", "gru"])
def test_numpy_serves_what_jax_trains(kind):
    parameters = initial_parameters(kind, 7, [6, 5], 3, RANDOM)
    trained = outputs(jnp, kind, [jnp.asarray(array) for array in parameters], jnp.asarray(ROWS))
    assert Network(kind, parameters).apply(ROWS) == pytest.approx(np.asarray(trained), abs=1e-4)


def test_contrastive_divergence_learns_the_structure():
    hidden_cause = RANDOM.choice([-1.0, 1.0], (2000, 1))
    rows = np.hstack([hidden_cause.repeat(4, axis=1), RANDOM.normal(size=(2000, 12))]).astype(np.float32)

    def best_correlation(epochs):
        codes = hidden(np, "sigmoid", boltzmann.pretrain(rows, [2], epochs, np.random.default_rng(1)), rows)
        return np.abs(np.corrcoef(codes.T, hidden_cause.T)[-1, :-1]).max()

    assert best_correlation(0) < 0.8 < 0.9 < best_correlation(30)


@pytest.mark.parametrize("scope", ["all", "head"])
def test_a_swarm_lowers_a_networks_error(scope):
    network = Network("maxout", initial_parameters("maxout", 7, [4], 2, RANDOM))
    settings = {"scope": scope, "radius": 2.0, "random": np.random.default_rng(0)}
    _, untouched = swarm.tune(network, ROWS, CLASSES, optimiser="none", evaluations=1, **settings)
    tuned, search = swarm.tune(network, ROWS, CLASSES, optimiser="spwcc", evaluations=1500, **settings)
    assert search.best_cost < 0.9 * untouched.best_cost
    assert np.array_equal(tuned.parameters[0], network.parameters[0]) == (scope == "head")


def test_information_gain_is_mutual_information():
    expected = [mutual_info_score(CLASSES, np.ceil(column * 15)) / np.log(2) for column in ROWS.T]
    assert information_gain(ROWS, CLASSES)[1] == pytest.approx(expected, abs=1e-6)


def test_a_partition_selects_and_oversamples():
    classes = np.where(np.arange(400) < 3, 2, CLASSES)
    prepared = prepare(Partition(ROWS, classes, features_a_class=1, least_class_share=0.1, seed=0))
    assert 2 in prepared.columns and len(prepared.columns) <= 2
    assert prepared.added_classes.tolist() == [2] * 37


def test_memberships_are_triangles_that_cross_at_the_cuts():
    low, medium, high = grades(np.array([[0.0], [2], [3], [4], [10], [99]]), np.array([[0.0, 2, 4, 10]]))[:, 0]
    assert (low.tolist(), medium.tolist(), high.tolist()) == (
        [1, 0.5, 0, 0, 0, 0],
        [0, 0.5, 1, 0.5, 0, 0],
        [0, 0, 0, 0.5, 1, 1],
    )
