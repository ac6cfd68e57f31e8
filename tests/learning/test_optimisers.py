import numpy as np
import pytest

from flowwarden.learning.optimisers import OPTIMISERS, minimise

LOW, HIGH = np.full(8, -5.0), np.full(8, 5.0)
# Off the centre of the box, since several of these rules drift towards zero.
OPTIMUM = np.linspace(-2, 3, 8)


def sphere(points):
    return np.square(points - OPTIMUM).sum(axis=1)


@pytest.mark.parametrize("name", OPTIMISERS)
def test_the_budget_the_box_and_the_seed_hold(name):
    seen = []

    def objective(points):
        seen.append(points.copy())
        return np.where(points[:, 0] > 4, np.nan, sphere(points))

    search = minimise(name, objective, LOW, HIGH, evaluations=1234, seed=3)
    points = np.concatenate(seen)
    assert len(points) == search.evaluations == 1234 and len(seen) < 60
    assert (np.abs(points) <= 5).all()
    assert search.best_cost == sphere(points[points[:, 0] <= 4]).min() == search.history[-1][1]
    assert np.array_equal(minimise(name, objective, LOW, HIGH, evaluations=1234, seed=3).best, search.best)


@pytest.mark.parametrize("name", [name for name in OPTIMISERS if name != "random"])
def test_each_beats_random_search(name):
    def median(optimiser):
        return np.median(
            [minimise(optimiser, sphere, LOW, HIGH, evaluations=5000, seed=seed).best_cost for seed in range(5)]
        )

    assert median(name) < median("random")


@pytest.mark.parametrize("name", ["spider-monkey", "smslo", "wcc", "spwcc"])
def test_a_flat_cost_reaches_the_stall_rules_without_harm(name):
    search = minimise(name, lambda points: np.ones(len(points)), LOW[:1], HIGH[:1], evaluations=3000, agents=8)
    assert search.evaluations == 3000 and np.isfinite(search.best).all()


def test_a_starting_point_is_never_lost():
    assert minimise("whale", sphere, LOW, HIGH, evaluations=99, start=OPTIMUM[None]).best_cost == 0
