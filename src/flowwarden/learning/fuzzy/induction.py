"""Drawing candidate rules from the rows, and letting a swarm choose among them."""

from typing import Literal

import numpy as np

from flowwarden.learning.fuzzy.rules import firing, grades
from flowwarden.learning.optimisers import minimise
from flowwarden.learning.optimisers.search import Search
from flowwarden.learning.stage import Array

Cuts = Literal["median", "quantiles"]
Fitness = Literal["precision", "f-measure"]
_THRESHOLDS = np.array([0.5, 0.45, 0.55, 0.4, 0.6, 0.3, 0.7])


def find_knots(rows: Array, cuts: Cuts) -> Array:
    if cuts == "median":
        inner = np.sort(np.median(rows, axis=0)[:, None] * [0.5, 0.75], axis=1)
    else:
        inner = np.array([_quantile_cuts(column) for column in np.sort(rows, axis=0).T])
    least, most = np.minimum(rows.min(axis=0), inner[:, 0]), np.maximum(rows.max(axis=0), inner[:, 1])
    return np.column_stack([least, inner, most]).astype(np.float32)


def _quantile_cuts(ascending: Array) -> list[float]:
    """Between distinct values, as near to thirds as the ties allow."""
    steps = np.flatnonzero(np.diff(ascending) > 0)
    if len(steps) < 2:
        return [ascending[0] + (ascending[-1] - ascending[0]) * third / 3 for third in (1, 2)]
    first = steps[:-1][np.abs(steps[:-1] - len(ascending) / 3).argmin()]
    later = steps[steps > first]
    second = later[np.abs(later - (first + len(ascending)) / 2).argmin()]
    return [(ascending[step] + ascending[step + 1]) / 2 for step in (first, second)]


def draw_rules(
    terms: Array, classes: Array, benign: int, count: int, most_conditions: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """Each rule is one attack row's own terms, cut down to those that best set its class apart.

    Rows that earlier rules miss are drawn first. `terms` is (row, feature).
    """
    weights, rules = (classes != benign).astype(np.float64), {}
    for _ in range(count):
        seed = random.choice(len(terms), p=weights / weights.sum())
        matching = np.arange(len(terms))
        conditions: list[tuple[int, int]] = []
        while len(conditions) < most_conditions:
            own = classes[matching] == classes[seed]
            if conditions and own.all():
                break
            masses = np.stack([weights[matching] * own, ~own * np.where(classes[matching] == benign, 1, 0.2)])
            for_it, against = masses.astype(np.float32) @ (terms[matching] == terms[seed]).astype(np.float32)
            # FOIL's gain: the rise in log precision, times what is still covered.
            before = np.log((masses[0].sum() + 1e-9) / (masses.sum() + 1e-9))
            gains = for_it * (np.log((for_it + 1e-9) / (for_it + against + 1e-9)) - before)
            if conditions and gains.max() <= 1e-6:
                break
            conditions.append((int(terms[seed, feature := gains.argmax()]), int(feature)))
            matching = matching[terms[matching, feature] == terms[seed, feature]]
        weights[matching[classes[matching] == classes[seed]]] *= 0.05
        weights = np.maximum(weights, 1e-6 * (classes != benign))
        attacks = classes[matching][classes[matching] != benign]
        rules[tuple(sorted(conditions) + conditions[:1] * (most_conditions - len(conditions)))] = np.bincount(
            attacks
        ).argmax()
    return np.array(list(rules)), np.array(list(rules.values()))


def _fitness(hits: Array, false_alarms: Array, attacks: float, fitness: Fitness) -> Array:
    if fitness == "precision":
        return hits / np.maximum(hits + false_alarms, 1)
    return 2 * hits / (hits + false_alarms + attacks)


def select_rules(
    strengths: Array, is_attack: Array, fitness: Fitness, optimiser: str, evaluations: int, random: np.random.Generator
) -> tuple[Array, float, Search]:
    """Which rules to keep, and the threshold on their score. `strengths` is (rule, row)."""
    fired = strengths > _THRESHOLDS[0]
    # Rows that fire the same rules are costed once.
    packed = np.ascontiguousarray(np.packbits(fired.T, axis=1))
    _, firsts, pattern = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    patterns = fired[:, firsts].astype(np.float32)
    attacks, benigns = np.bincount(pattern, is_attack), np.bincount(pattern, ~is_attack)

    def costs(points: Array) -> Array:
        flagged = (points > 0).astype(np.float32) @ patterns > 0
        # The small second term prefers fewer rules among equals.
        return (
            1
            - _fitness(flagged @ attacks, flagged @ benigns, attacks.sum(), fitness)
            + 1e-5 * (points > 0).mean(axis=1)
        )

    # Agents start with every rule, or with those of at least some precision.
    precision = patterns @ attacks / np.maximum(patterns @ (attacks + benigns), 1)
    start = np.clip(4 * (precision - np.array([-1, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])[:, None]), -1, 1)
    bounds = np.ones(len(strengths))
    search = minimise(optimiser, costs, -bounds, bounds, evaluations=evaluations, seed=random, start=start)
    kept = np.flatnonzero(search.best > 0)
    flagged = strengths[kept].max(axis=0, initial=0) > _THRESHOLDS[:, None]
    merits = _fitness(
        (flagged & is_attack).sum(axis=1), (flagged & ~is_attack).sum(axis=1), is_attack.sum(), "f-measure"
    )
    return kept, float(_THRESHOLDS[merits.argmax()]), search


def rule_strengths(rows: Array, knots: Array, conditions: Array) -> Array:
    memberships = grades(rows, knots)
    return np.concatenate([firing(memberships, rule[None]) for rule in conditions])


def terms_of(rows: Array, knots: Array) -> Array:
    return (rows > knots[:, 1]).astype(np.int8) + (rows > knots[:, 2])
