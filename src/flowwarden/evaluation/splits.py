"""Which rows train and which test. Each function gives a mask of the test rows."""

import numpy as np

from flowwarden.learning.stage import Array


def _places_in_class(classes: Array, order: Array) -> tuple[Array, Array]:
    """Each row's place among those of its class, taken in `order`; and its class's size."""
    codes = np.unique(classes, return_inverse=True)[1]
    by_class, sizes = order[np.argsort(codes[order], kind="stable")], np.bincount(codes)
    places = np.empty(len(codes), np.int64)
    places[by_class] = np.arange(len(codes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return places, sizes[codes]


def stratified(classes: Array, test_share: float, seed: int) -> Array:
    """Every class keeps at least one training row."""
    places, sizes = _places_in_class(classes, np.random.default_rng(seed).permutation(len(classes)))
    return places < np.minimum(np.round(sizes * test_share), sizes - 1)


def folds(classes: Array, count: int, seed: int) -> list[Array]:
    places, _ = _places_in_class(classes, np.random.default_rng(seed).permutation(len(classes)))
    return [places % count == fold for fold in range(count)]


def by_time(classes: Array, start_us: Array, test_share: float) -> Array:
    """The latest rows of each class, since attacks come in spells and one cut would leave some class out."""
    places, sizes = _places_in_class(classes, np.argsort(-start_us, kind="stable"))
    return places < np.minimum(np.round(sizes * test_share), sizes - 1)


def by_host(hosts: Array, test_share: float, seed: int) -> Array:
    """Whole sources, so that none is on both sides."""
    distinct, codes = np.unique(hosts, return_inverse=True)
    ranks = np.random.default_rng(seed).permutation(len(distinct))
    return ranks[codes] < min(max(round(len(distinct) * test_share), 1), len(distinct) - 1)
