"""Each optimiser against random search on standard functions, and its speed beside mealpy's."""

import json
import time

import numpy as np

from benchmarks.common import PEERS, peer_python, print_header, print_row, timed
from flowwarden.learning.optimisers import OPTIMISERS, minimise

DIMENSIONS, AGENTS, EVALUATIONS, SEEDS = 30, 50, 20_000, 10
# Each has its least value, 0, moved off the centre of the box: several of the rules drift towards zero.
SHIFT = np.random.default_rng(0).uniform(-0.4, 0.4, DIMENSIONS)
FUNCTIONS = {
    "sphere": (100, lambda x: np.square(x).sum(axis=1)),
    "Rosenbrock": (
        10,
        lambda x: (100 * np.square(x[:, 1:] + 1 - np.square(x[:, :-1] + 1)) + np.square(x[:, :-1])).sum(axis=1),
    ),
    "Rastrigin": (5.12, lambda x: (np.square(x) + 10 - 10 * np.cos(2 * np.pi * x)).sum(axis=1)),
    "Ackley": (
        32,
        lambda x: (
            20
            + np.e
            - 20 * np.exp(-0.2 * np.sqrt(np.square(x).mean(axis=1)))
            - np.exp(np.cos(2 * np.pi * x).mean(axis=1))
        ),
    ),
}


def search(name, function, seed):
    reach, cost = FUNCTIONS[function]
    bounds, shift = np.full(DIMENSIONS, reach), reach * SHIFT
    return minimise(name, lambda x: cost(x - shift), -bounds, bounds, evaluations=EVALUATIONS, seed=seed, agents=AGENTS)


def evaluations_per_s(name):
    seconds = []
    for seed in range(5):
        begin = time.perf_counter()
        search(name, "sphere", seed)
        seconds.append(time.perf_counter() - begin)
    return EVALUATIONS / min(seconds)


if __name__ == "__main__":
    output = timed(peer_python("mealpy"), PEERS / "mealpy_rates.py", DIMENSIONS, AGENTS, EVALUATIONS, runs=1).output
    theirs = json.loads(output.splitlines()[-1])
    costs = {
        (name, function): np.array([search(name, function, seed).best_cost for seed in range(SEEDS)])
        for name in OPTIMISERS
        for function in FUNCTIONS
    }
    print_header("Optimiser", *FUNCTIONS, "Beats random", "Evaluations a second", "Times mealpy")
    for name in OPTIMISERS:
        wins = sum((costs[name, function] < costs["random", function]).sum() for function in FUNCTIONS)
        rate = evaluations_per_s(name)
        medians = [f"{np.median(costs[name, function]):.3g}" for function in FUNCTIONS]
        print_row(
            name,
            *medians,
            f"{wins} of {SEEDS * len(FUNCTIONS)}",
            f"{rate:,.0f}",
            f"{rate / theirs[name]:.0f}" if name in theirs else "",
        )
