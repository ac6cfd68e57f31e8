"""Spider Monkey Optimization (Bansal, Sharma, Jadon and Clerc, 2014), and SMSLO (Mohan et al.).

A phase moves all its members at once, from the positions at its start.
"""

from itertools import pairwise

import numpy as np

from flowwarden.learning.optimisers.hunters import sea_lion_attack
from flowwarden.learning.optimisers.search import Search
from flowwarden.learning.stage import Array

_MOST_GROUPS = 5
_STEP_FROM_WORST = 0.5


class _Troop:
    def __init__(self, search: Search) -> None:
        self.search = search
        self.points, self.costs = search.first_population()
        self._divide(1)

    def run(self) -> None:
        search, global_stall = self.search, 0
        while True:
            best_before, keeping = search.best_cost, 0.1 + 0.4 * search.progress
            moving = search.random.random(self.points.shape, np.float32) >= keeping
            search.keep_better(self.points, self.costs, self.points + self.local_step() * moving)
            self._global_phase()
            self._local_decisions(keeping)
            global_stall = 0 if search.best_cost < best_before else global_stall + 1
            if global_stall > search.agents:
                global_stall = 0
                self._divide(len(self._spans) % min(_MOST_GROUPS, search.agents // 2) + 1)

    def local_step(self) -> Array:
        to_leader, to_mate = self.search.random.random((2, *self.points.shape), np.float32)
        mates = self.points[self._mates(np.arange(len(self.points)))]
        return to_leader * (self._leaders[self._groups] - self.points) + (2 * to_mate - 1) * (mates - self.points)

    def global_trials(self, chosen: Array) -> Array:
        trials, rows = self.points[chosen], np.arange(len(chosen))
        columns = self.search.others(len(chosen), self.search.dimensions)
        to_best, to_mate = self.search.random.random((2, len(chosen)))
        own, mates = trials[rows, columns], self.points[self._mates(chosen), columns]
        trials[rows, columns] = own + to_best * (self.search.best[columns] - own) + (2 * to_mate - 1) * (mates - own)
        return trials

    def _divide(self, count: int) -> None:
        edges = np.arange(count + 1) * len(self.points) // count
        self._spans = [slice(begin, end) for begin, end in pairwise(edges)]
        self._groups = np.repeat(np.arange(count), np.diff(edges))
        self._begins, self._sizes = edges[self._groups], np.diff(edges)[self._groups]
        firsts = [span.start + self.costs[span].argmin() for span in self._spans]
        self._leaders, self._leader_costs, self._stalls = self.points[firsts], self.costs[firsts], [0] * count

    def _mates(self, members: Array) -> Array:
        begins, sizes = self._begins[members], self._sizes[members]
        onward = 1 + (self.search.random.random(len(members)) * (sizes - 1)).astype(np.intp)
        return begins + (members - begins + onward) % sizes

    def _global_phase(self) -> None:
        quality = np.where(self.costs >= 0, 1 / (1 + np.abs(self.costs)), 1 - self.costs)
        chances = (0.1 + 0.9 * quality / max(quality.max(), 1e-300)).cumsum()
        chosen = chances.searchsorted(self.search.random.random(len(chances)) * chances[-1])
        trials = self.global_trials(chosen)
        trial_costs = self.search.evaluate(trials)
        # A member may be chosen twice. In this order, its best trial is written last.
        better = np.flatnonzero(trial_costs < self.costs[chosen])
        better = better[(-trial_costs[better]).argsort()]
        self.points[chosen[better]], self.costs[chosen[better]] = trials[better], trial_costs[better]

    def _local_decisions(self, keeping: float) -> None:
        search = self.search
        for group, span in enumerate(self._spans):
            first = span.start + self.costs[span].argmin()
            self._stalls[group] += 1
            if self.costs[first] < self._leader_costs[group]:
                self._leaders[group], self._leader_costs[group], self._stalls[group] = (
                    self.points[first],
                    self.costs[first],
                    0,
                )
            if self._stalls[group] > search.dimensions * search.agents:
                members, self._stalls[group] = self.points[span], 0
                to_best, from_leader, draw = search.random.random((3, *members.shape))
                steered = members + to_best * (search.best - members) + from_leader * (members - self._leaders[group])
                members[:] = np.where(draw >= keeping, search.anywhere(len(members)), steered)
                self.costs[span] = search.evaluate(members)


class _SeaLionTroop(_Troop):
    def local_step(self) -> Array:
        return _STEP_FROM_WORST * (self.points - self.points[self.costs.argmax()])

    def global_trials(self, chosen: Array) -> Array:
        return sea_lion_attack(self.search.best, self.points[chosen], self.search.random)


def spider_monkey(search: Search) -> None:
    _Troop(search).run()


def smslo(search: Search) -> None:
    _SeaLionTroop(search).run()
