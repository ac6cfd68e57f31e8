"""The searches that the papers compare theirs with, and the control."""

import numpy as np

from flowwarden.learning.optimisers.search import Search

# Clerc and Kennedy's constriction.
_INERTIA, _PULL = 0.7298, 1.49618
_CROSSOVER_RATE, _MUTATION_SPREAD = 0.9, 0.1


def random_search(search: Search) -> None:
    search.first_population()
    while True:
        search.evaluate(search.anywhere(search.agents))


def particle_swarm(search: Search) -> None:
    """Kennedy and Eberhart, 1995, with one global best."""
    points, own_costs = search.first_population()
    own_bests, speeds, fastest = points.copy(), np.zeros_like(points), search.width / 2
    while True:
        own, social = search.random.random((2, *points.shape), np.float32)
        speeds = _INERTIA * speeds + _PULL * (own * (own_bests - points) + social * (search.best - points))
        points += np.minimum(np.maximum(speeds, -fastest, out=speeds), fastest, out=speeds)
        search.keep_better(own_bests, own_costs, points)


def genetic(search: Search) -> None:
    """Tournaments of two, uniform crossover, one Gaussian mutation a child, and the best kept."""
    points, costs = search.first_population()
    count, children_numbers = search.agents, np.arange(search.agents)
    while True:
        one, other = search.others(4 * count, count).reshape(2, 2, count)
        mothers, fathers = points[np.where(costs[one] < costs[other], one, other)]
        crossed = search.random.random(points.shape, np.float32) < 0.5 * (
            search.random.random((count, 1)) < _CROSSOVER_RATE
        )
        points, genes = np.asarray(np.where(crossed, fathers, mothers)), search.others(count, search.dimensions)
        points[children_numbers, genes] += search.random.normal(0, _MUTATION_SPREAD, count) * search.width[genes]
        costs = search.evaluate(points)
        worst = costs.argmax()
        points[worst], costs[worst] = search.best, search.best_cost
