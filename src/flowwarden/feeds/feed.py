"""What a feed is, and what it delivers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import polars as pl

from flowwarden.flows.schema import FlowBatch
from flowwarden.flows.tally import Tally
from flowwarden.readers.format import ReadOptions


@dataclass
class Delivery:
    """Flows and the positions that lie after them. They are stored together or not at all."""

    feed: str
    # Flows that are over, and frames of one-way records.
    parts: list[FlowBatch | pl.DataFrame] = field(default_factory=list)
    # Every flow that the feed's meter still holds, in place of those that it gave before. None if that still stands.
    open_flows: list[FlowBatch] | None = None
    tally: Tally = field(default_factory=Tally)
    positions: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Surroundings:
    options: ReadOptions
    # Whether the meter computes the CICFlowMeter columns.
    statistics: bool
    most_open_flows: int
    s3_poll_s: float
    # Stop at the end of what is there now.
    once: bool
    # As the last checkpoint had them.
    positions: Mapping[str, Any]
    # Waits while the engine is behind.
    deliver: Callable[[Delivery], None]
    stopping: Event


class Feed:
    def __init__(self, name: str, surroundings: Surroundings) -> None:
        """Raises `FlowwardenError` if the source cannot be watched."""
        self.name, self._around = name, surroundings
        # Why it gives nothing at present, if something is wrong.
        self.trouble: str | None = None
        # It has handed over all that there was when it last looked.
        self.is_caught_up = False

    def run(self) -> None:
        """Deliver until told to stop, or until the input ends."""
        raise NotImplementedError
