"""What every optimiser shares: the box, the budget, and the best point so far."""

from collections.abc import Callable

import numpy as np

from flowwarden.learning.stage import Array

Objective = Callable[[Array], Array]


class BudgetSpent(Exception):
    """Ends an optimiser's loop, wherever it is."""


class Search:
    def __init__(
        self,
        objective: Objective,
        low: Array,
        high: Array,
        budget: int,
        agents: int,
        random: np.random.Generator,
        start: Array | None,
    ) -> None:
        self._objective, self._budget, self._start = objective, budget, start
        self.low, self.high = np.asarray(low, np.float64), np.asarray(high, np.float64)
        self.width = self.high - self.low
        self.agents, self.dimensions, self.random = agents, len(self.low), random
        self.evaluations = 0
        self.best, self.best_cost = self.low + self.width / 2, np.inf
        # Evaluations used, and the best cost by then.
        self.history: list[tuple[int, float]] = []

    @property
    def progress(self) -> float:
        """The rules' t / T."""
        return self.evaluations / self._budget

    def anywhere(self, count: int) -> Array:
        return self.low + self.random.random((count, self.dimensions)) * self.width

    def others(self, count: int, among: int) -> Array:
        return (self.random.random(count) * among).astype(np.intp)

    def first_population(self) -> tuple[Array, Array]:
        points = self.anywhere(self.agents)
        if self._start is not None:
            points[: len(self._start)] = self._start[: self.agents]
        return points, self.evaluate(points)

    def evaluate(self, points: Array) -> Array:
        """Clip the points to the box, in place, and cost them."""
        np.minimum(np.maximum(points, self.low, out=points), self.high, out=points)
        allowed = points[: self._budget - self.evaluations]
        costs = np.fmin(self._objective(allowed), np.inf, dtype=np.float64)  # an undefined cost is the worst
        self.evaluations += len(allowed)
        if costs[leader := costs.argmin()] < self.best_cost or not self.history:
            self.best, self.best_cost = allowed[leader].copy(), float(costs[leader])
            self.history.append((self.evaluations, self.best_cost))
        if self.evaluations == self._budget:
            self.history.append((self.evaluations, self.best_cost))
            raise BudgetSpent
        return costs

    def keep_better(self, points: Array, costs: Array, trials: Array) -> None:
        """Greedy selection, in place."""
        trial_costs = self.evaluate(trials)
        better = trial_costs < costs
        np.copyto(points, trials, where=better[:, None])
        np.copyto(costs, trial_costs, where=better)
