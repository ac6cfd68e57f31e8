"""Choosing rows."""

import numpy as np

from flowwarden.learning.stage import Array


def some(count: int, most: int, random: np.random.Generator) -> Array:
    """Positions of at most `most` of `count` rows, in order."""
    return np.arange(count) if count <= most else np.sort(random.choice(count, most, replace=False))


def by_class(classes: Array, most_each: int, random: np.random.Generator) -> Array:
    """Positions of at most `most_each` rows of each class, in order."""
    members = [np.flatnonzero(classes == value) for value in np.unique(classes)]
    return np.sort(np.concatenate([places[some(len(places), most_each, random)] for places in members]))


def in_proportion(classes: Array, most: int, random: np.random.Generator) -> Array:
    """Positions of about `most` rows that keep the classes' shares, and at least one row of each."""
    members = [np.flatnonzero(classes == value) for value in np.unique(classes)]
    quotas = [max(round(len(places) * most / len(classes)), 1) for places in members]
    return np.sort(
        np.concatenate(
            [places[some(len(places), quota, random)] for places, quota in zip(members, quotas, strict=True)]
        )
    )
