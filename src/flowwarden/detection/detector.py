"""A rule that runs by default. Its fields are its table in the configuration."""

import math
from dataclasses import dataclass
from typing import ClassVar

from flowwarden.detection.rule import Rule


@dataclass(frozen=True)
class Detector(Rule):
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    enabled: bool = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) in (int, float) and not 0 < value < math.inf:
                raise ValueError(f"{name} must be above 0; to turn the detector off, set enabled = false")
            if name.endswith("_share") and value > 1:
                raise ValueError(f"{name} must be at most 1")

    @property
    def is_active(self) -> bool:
        return self.enabled

    def prepare(self) -> None:
        """Do what can fail on a user's mistake, before the input is read."""
