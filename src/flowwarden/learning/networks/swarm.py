"""Tuning a network's weights with a swarm, on mean squared error."""

from typing import Literal

import numpy as np

from flowwarden.learning.networks.forward import Network, hidden, outputs
from flowwarden.learning.optimisers import minimise
from flowwarden.learning.optimisers.search import Search
from flowwarden.learning.sampling import some
from flowwarden.learning.stage import Array, softmax

Scope = Literal["all", "head"]
# With the hidden layers fixed, an evaluation is cheap enough for many more rows.
_ROWS = {"all": 1500, "head": 30_000}


def tune(
    network: Network,
    rows: Array,
    classes: Array,
    *,
    optimiser: str,
    evaluations: int,
    scope: Scope,
    radius: float,
    random: np.random.Generator,
) -> tuple[Network, Search]:
    """Search for shifts of the weights, within `radius`. One agent starts with no shift, so nothing is lost."""
    chosen = some(len(rows), _ROWS[scope], random)
    fixed = network.parameters[:-2] if scope == "head" else []
    free, kind = network.parameters[len(fixed) :], "relu" if scope == "head" else network.kind
    inputs = hidden(np, network.kind, fixed, rows[chosen]) if scope == "head" else rows[chosen]
    wanted = np.asfortranarray(np.eye(len(free[-1]), dtype=np.float32)[classes[chosen]])
    edges = np.cumsum([array.size for array in free])

    def shifted(point: Array) -> list[Array]:
        shifts = np.split(point.astype(np.float32), edges[:-1])
        return [array + shift.reshape(array.shape) for array, shift in zip(free, shifts, strict=True)]

    def errors(points: Array) -> Array:
        return np.array(
            [np.square(softmax(outputs(np, kind, shifted(point), inputs)) - wanted).mean() for point in points]
        )

    bounds = np.full(edges[-1], radius)
    search = minimise(optimiser, errors, -bounds, bounds, evaluations=evaluations, seed=random, start=0 * bounds[None])
    return Network(network.kind, fixed + shifted(search.best)), search
