"""What the rules of a baseline share."""

import polars as pl

from flowwarden.detection.baseline.model import Baseline
from flowwarden.detection.rule import Rule
from flowwarden.model.contact import DAY_MINUTES


class Departure(Rule):
    kind = "unusual_activity"
    # In the evidence.
    departure: str

    def __init__(self, baseline: Baseline, number: int, since_minute: int) -> None:
        """`number` tells several baselines apart. Contacts before `since_minute` are what it was learned from."""
        self.baseline, self.hosts = baseline, baseline.frames["hosts"]
        self.name = f"{self.departure} {number}"
        self.first_day, self.is_later = since_minute // DAY_MINUTES, pl.col("minute") >= since_minute
