"""What a feed is, and what it delivers."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from threading import Event
from typing import Any

import polars as pl

from flowwarden.errors import cause_of
from flowwarden.inputs.feeds.streams import Streams
from flowwarden.inputs.format import ReadOptions
from flowwarden.inputs.reader import FAILURES
from flowwarden.inputs.sources import shown_name
from flowwarden.model.flow import FlowBatch
from flowwarden.model.ingest_stats import IngestStats

_RESTART_PAUSE_S = 2
_STUCK_AFTER_S = 45


@dataclass
class Delivery:
    """Flows and the positions that lie after them. They are stored together or not at all."""

    feed: str
    # Flows that are over, and frames of one-way records.
    parts: list[FlowBatch | pl.DataFrame] = field(default_factory=list)
    # Every flow that the feed's meter still holds, in place of those that it gave before. None if that still stands.
    open_flows: list[FlowBatch] | None = None
    stats: IngestStats = field(default_factory=IngestStats)
    positions: dict[str, Any] = field(default_factory=dict)
    # As `FlowReader.logins`.
    logins: list[pl.DataFrame] = field(default_factory=list)
    # As `FlowReader.still_open`.
    reports: list[pl.DataFrame] = field(default_factory=list)

    def merge(self, other: "Delivery") -> None:
        self.parts += other.parts
        self.logins += other.logins
        self.reports += other.reports
        self.stats.merge(other.stats)


@dataclass(frozen=True)
class FeedContext:
    options: ReadOptions
    # Whether the meter computes the CICFlowMeter columns.
    statistics: bool
    most_open_flows: int
    s3_poll_s: float
    # Stop at the end of what is there now.
    once: bool
    # From the last checkpoint.
    positions: dict[str, Any]
    # Waits while the engine is behind.
    deliver: Callable[[Delivery], None]
    stopping: Event
    # How many feeds there are.
    feeds: int

    @cached_property
    def streams(self) -> Streams:
        return Streams(self.positions)


class Feed:
    def __init__(self, name: str, context: FeedContext) -> None:
        """Raises `FlowwardenError` if the source cannot be watched."""
        self.name, self._context = shown_name(name), context
        # It has handed over all that there was when it last looked.
        self.is_caught_up = False
        # Why `run` last broke off. A turn that goes through clears it.
        self._breakdown: str | None = None
        # Since when it has been waiting for its source to answer, by the monotonic clock.
        self._asking_since_s: float | None = None

    def follow(self) -> None:
        """`run`, and again whenever it breaks off."""
        while True:
            try:
                return self.run()
            except FAILURES as error:
                self._breakdown = f"{self.name}: {cause_of(error)}"
                self.is_caught_up, self._asking_since_s = True, None
            if self._context.once or self._context.stopping.wait(_RESTART_PAUSE_S):
                return self._context.deliver(Delivery(self.name, stats=IngestStats(unreadable=[self._breakdown])))

    def run(self) -> None:
        """Deliver until told to stop, or until the input ends."""
        raise NotImplementedError

    def problems(self) -> list[str]:
        """What keeps records from coming in. Each keeps its wording while it lasts. Any thread may ask."""
        problems, since_s = self._source_problems(), self._asking_since_s
        if breakdown := self._breakdown:
            problems.append(breakdown)
        if since_s is not None and time.monotonic() > since_s + _STUCK_AFTER_S:
            problems.append(f"{self.name}: has not answered for more than {_STUCK_AFTER_S} s")
        return problems

    def _source_problems(self) -> list[str]:
        raise NotImplementedError
