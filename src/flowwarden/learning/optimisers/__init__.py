"""Population searches behind one interface."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from flowwarden.errors import FlowwardenError
from flowwarden.learning.optimisers import classic, hunters, spider_monkey, students, water_cycle
from flowwarden.learning.optimisers.search import BudgetSpent, Objective, Search
from flowwarden.learning.stage import Array

OPTIMISERS: dict[str, Callable[[Search], None]] = {
    "spider-monkey": spider_monkey.spider_monkey,
    "sea-lion": hunters.sea_lion,
    "smslo": spider_monkey.smslo,
    "grey-wolf": hunters.grey_wolf,
    "whale": hunters.whale,
    "moth-flame": hunters.moth_flame,
    "water-cycle": water_cycle.water_cycle,
    "wcc": water_cycle.wcc,
    "student-psychology": students.student_psychology,
    "spwcc": water_cycle.spwcc,
    "pso": classic.particle_swarm,
    "genetic": classic.genetic,
    "random": classic.random_search,
}
# For ablations: the first starting point is the result.
NO_OPTIMISER = "none"
_SHORT_NAMES = {
    "smo": "spider-monkey", "slo": "sea-lion", "gwo": "grey-wolf", "woa": "whale", "mfo": "moth-flame",
    "wca": "water-cycle", "spbo": "student-psychology", "ga": "genetic", "random-search": "random",
}  # fmt: skip
_FEWEST_AGENTS = 8


def optimiser_name(spelled: str) -> str:
    name = spelled.lower().replace("_", "-")
    if (name := _SHORT_NAMES.get(name, name)) not in (*OPTIMISERS, NO_OPTIMISER):
        raise FlowwardenError(f"no optimiser is called {spelled!r}; choose from {', '.join(OPTIMISERS)}, none")
    return name


def minimise(
    optimiser: str,
    objective: Objective,
    low: Array,
    high: Array,
    *,
    evaluations: int,
    seed: int | np.random.Generator = 0,
    agents: int = 30,
    start: Array | None = None,
) -> Search:
    """Search the box for the lowest cost. `objective` takes one point a row and gives one cost a row.

    Rows of `start` replace the first agents' random positions. The result has `best`, `best_cost` and `history`.
    """
    name = optimiser_name(optimiser)
    budget = 1 if name == NO_OPTIMISER else max(evaluations, 1)
    search = Search(objective, low, high, budget, max(agents, _FEWEST_AGENTS), np.random.default_rng(seed), start)
    with suppress(BudgetSpent):
        OPTIMISERS.get(name, classic.random_search)(search)
    return search
