"""The Water Cycle Algorithm (Eskandar, Sadollah, Bahreininejad and Hamdi, 2012), and WCC and SPWCC.

The last two differ from it only in how a river moves, and in keeping that move only if it helps.
"""

from collections.abc import Callable

import numpy as np

from flowwarden.learning.optimisers.search import Search
from flowwarden.learning.stage import Array

_LEADERS, _RAIN_CHANCE, _NEAR_THE_SEA = 4, 0.1, 1e-16
# The paper gives no coefficients for CAViaR. These are of a river's last two steps; the constant is 0.
_CAVIAR = np.array([0.5, 0.5])[:, None, None]
_SMALLEST_DIVISOR = 1e-3
# From the CAViaR term, the rivers, the sea, the product R * I, and r.
RiverMove = Callable[[Array, Array, Array, Array, Array], Array]


def water_cycle(search: Search) -> None:
    _flow(search, None)


def wcc(search: Search) -> None:
    _flow(search, lambda caviar, rivers, sea, pull, effort: caviar * (1 - pull) + pull * sea)


def spwcc(search: Search) -> None:
    def move(caviar: Array, rivers: Array, sea: Array, pull: Array, effort: Array) -> Array:
        divisor = 1 + effort - pull
        guarded = np.copysign(np.maximum(np.abs(divisor), _SMALLEST_DIVISOR), divisor)
        return ((1 + effort) * (1 - pull) * caviar + pull * effort * rivers) / guarded

    _flow(search, move)


def _stream_counts(costs: Array) -> Array:
    """Better leaders get more streams, and each at least one."""
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(costs[_LEADERS] - costs[:_LEADERS], posinf=0) + 1e-300
    counts = 1 + (gaps / gaps.sum() * (len(costs) - 2 * _LEADERS)).astype(np.intp)
    counts[0] += len(costs) - _LEADERS - counts.sum()
    return counts


def _flow(search: Search, river_move: RiverMove | None) -> None:
    points, costs = search.first_population()
    points, costs = points[order := costs.argsort(kind="stable")], costs[order]
    counts, rivers = _stream_counts(costs), slice(1, _LEADERS)
    edges = (_LEADERS + np.r_[0, counts.cumsum()]).tolist()
    streams = [slice(edges[leader], edges[leader + 1]) for leader in range(_LEADERS)]
    follows = np.r_[np.zeros(_LEADERS, np.intp), np.repeat(np.arange(_LEADERS), counts)]
    past, past_costs = np.stack([points[rivers]] * 2), np.zeros((2, _LEADERS - 1, 1))
    while True:
        steps = search.random.random(points.shape)
        steps[streams[0]] = steps[streams[0], :1]
        moved = points + 2 * steps * (points[follows] - points)
        if river_move:
            bounded = np.minimum(costs, 1e300)
            scaled_costs = (bounded[rivers] - bounded.min()) / (np.ptp(bounded) + 1e-300)
            past, past_costs = np.stack([points[rivers], past[0]]), np.stack([scaled_costs[:, None], past_costs[0]])
            chance, intensity, effort = search.random.random((3, _LEADERS - 1, 1))
            caviar = (_CAVIAR * (past + past_costs)).sum(axis=0)
            moved[rivers] = river_move(caviar, points[rivers], points[0], chance * (1 + intensity), effort)
        _rain(search, points, moved, streams)
        moved_costs = np.concatenate([costs[:1], search.evaluate(moved[1:])])
        if river_move:
            worse = 1 + np.flatnonzero(moved_costs[rivers] >= costs[rivers])
            moved[worse], moved_costs[worse] = points[worse], costs[worse]
        points, costs = moved, moved_costs
        for leader, followers in [*enumerate(streams), (0, rivers)]:
            if costs[best := followers.start + costs[followers].argmin()] < costs[leader]:
                points[leader], points[best] = points[best], points[leader].copy()
                costs[leader], costs[best] = costs[best], costs[leader]


def _rain(search: Search, points: Array, moved: Array, streams: list[slice]) -> None:
    gaps = points[: streams[0].stop] - points[0]
    is_near = np.einsum("ij,ij->i", gaps, gaps) < (_NEAR_THE_SEA * np.exp(-search.progress)) ** 2
    for river, chance in enumerate(search.random.random(_LEADERS - 1).tolist(), 1):
        if is_near[river] or chance < _RAIN_CHANCE:
            moved[streams[river]] = search.anywhere(streams[river].stop - streams[river].start)
    if (arrived := is_near[streams[0]]).any():
        moved[streams[0]][arrived] = search.anywhere(int(arrived.sum()))
