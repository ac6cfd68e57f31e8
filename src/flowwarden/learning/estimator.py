"""Declaring a scikit-learn estimator's settings once, with their allowed values."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, dataclass_transform

import numpy as np
from annotated_types import Ge, Gt, Le, Lt
from pydantic import AfterValidator
from sklearn.utils import check_random_state

from flowwarden.learning.optimisers import optimiser_name

Count = Annotated[int, Ge(0)]
Positive = Annotated[int, Ge(1)]
Amount = Annotated[float, Ge(0)]
Rate = Annotated[float, Gt(0), Lt(1)]
Share = Annotated[float, Ge(0), Le(1)]
Fuzzifier = Annotated[float, Gt(1)]
Optimiser = Annotated[str, AfterValidator(optimiser_name)]
Widths = tuple[Positive, ...]
Kind = TypeVar("Kind")


@dataclass_transform(kw_only_default=True)
def settings(cls: type[Kind]) -> type[Kind]:
    """Make the annotated attributes a constructor's keywords."""
    return dataclass(kw_only=True, repr=False, eq=False)(cls)


def generator_from(random_state: Any) -> np.random.Generator:
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def seed_from(random: np.random.Generator) -> int:
    return int(random.integers(2**31))
