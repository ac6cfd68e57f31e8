"""Searches that circle or close in on their leaders. None of them is greedy."""

import numpy as np

from flowwarden.learning.optimisers.search import Search
from flowwarden.learning.stage import Array


def grey_wolf(search: Search) -> None:
    """Mirjalili, Mirjalili and Lewis, 2014."""
    points, costs = search.first_population()
    leaders, leader_costs = points[:0], costs[:0]
    while True:
        pool, pool_costs = np.concatenate([leaders, points]), np.concatenate([leader_costs, costs])
        top = pool_costs.argsort(kind="stable")[:3]
        leaders, leader_costs = pool[top], pool_costs[top]
        spread, weight = search.random.random((2, 3, *points.shape), np.float32)
        reach = (2 * spread - 1) * np.float32(2 * (1 - search.progress))
        points = (leaders.sum(axis=0) - (reach * np.abs(weight * (2 * leaders[:, None]) - points)).sum(axis=0)) / 3
        costs = search.evaluate(points)


def _spiral(search: Search, shape: tuple[int, ...]) -> Array:
    turn = 1 - search.random.random(shape, np.float32) * np.float32(2 + search.progress)
    return np.exp(turn) * np.cos(np.float32(2 * np.pi) * turn)


def whale(search: Search) -> None:
    """Mirjalili and Lewis, 2016."""
    points, _ = search.first_population()
    every_column = np.arange(search.dimensions)
    while True:
        spread, weight, coin = search.random.random((3, search.agents, 1))
        reach, guides = 2 * (1 - search.progress) * (2 * spread - 1), search.best
        if search.progress < 0.5:  # after that, no whale's reach is as much as 1
            strangers = points[search.others(points.size, search.agents).reshape(points.shape), every_column]
            guides = np.where(np.abs(reach) < 1, search.best, strangers)
        circling = search.best + np.abs(search.best - points) * _spiral(search, (search.agents, 1))
        points = np.where(coin < 0.5, guides - reach * np.abs(2 * weight * guides - points), circling)
        search.evaluate(points)


def moth_flame(search: Search) -> None:
    """Mirjalili, 2015. As in the author's code, a moth measures its distance to its own flame."""
    moths, costs = search.first_population()
    flames, flame_costs, ranks = moths[:0], costs[:0], np.arange(search.agents)
    while True:
        pool, pool_costs = np.concatenate([flames, moths]), np.concatenate([flame_costs, costs])
        top = pool_costs.argsort(kind="stable")[: search.agents]
        flames, flame_costs = pool[top], pool_costs[top]
        burning = round(search.agents - search.progress * (search.agents - 1))
        moths = flames[np.minimum(ranks, burning - 1)] + np.abs(flames - moths) * _spiral(search, moths.shape)
        costs = search.evaluate(moths)


def sea_lion_attack(best: Array, points: Array, random: np.random.Generator) -> Array:
    return best + np.abs(best - points) * np.cos(2 * np.pi * random.uniform(-1, 1, (len(points), 1)))


def sea_lion(search: Search) -> None:
    """Masadeh, Mahafzah and Sharieh, 2019. The paper gives no usable speeds of sound; this is 1 - sin(2 pi u)."""
    points, _ = search.first_population()
    while True:
        closing = 2 * (1 - search.progress)
        if 1 - np.sin(2 * np.pi * search.random.random()) < 0.25:
            guides = search.best if closing < 1 else points[search.others(search.agents, search.agents)]
            points = guides - closing * np.abs(2 * search.random.random((search.agents, 1)) * guides - points)
        else:
            points = sea_lion_attack(search.best, points, search.random)
        if (outside := (points < search.low) | (points > search.high)).any():
            points = np.where(outside, search.anywhere(search.agents), points)
        search.evaluate(points)
