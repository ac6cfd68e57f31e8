"""Noticing a live source whose times are in another zone than we take them to be. Such evidence never blocks."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import polars as pl

from flowwarden.inputs.feeds.feed import Delivery
from flowwarden.model.flow import FlowBatch

_HOUR_S, _ZONE_STEP_S = 3600, 1800
# No zone is nearer to UTC than an hour, and no two are further apart than 26.
_NEAREST_ZONE_S, _FURTHEST_ZONE_S = _HOUR_S, 26 * _HOUR_S
# A record may come this much after its time. That also covers the zones that differ by three quarters of an hour.
_LONGEST_DELAY_S = 1200
_CLOCK_ERROR_S = 120
# An old log may match by chance. A live one goes on matching, and keeps pace with the clock.
_STEADY_FOR_S = 10
_FORGOTTEN_AFTER_S = 2 * _HOUR_S
_LATEST_ROWS = 99


@dataclass(frozen=True)
class Sighting:
    """When records first lay this far behind the clock, and their own time then."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    behind_s: int
    clock_s: float
    record_s: float


class ClockCheck:
    def __init__(self, feed: str, stored: Mapping[str, Any]) -> None:
        self._feed = feed
        # By format, since one folder may hold several.
        self._sightings = {name: Sighting(**sighting) for name, sighting in stored.items()}
        self._problems: dict[str, tuple[str, float]] = {}

    def to_json(self) -> dict[str, Any]:
        return {name: asdict(sighting) for name, sighting in self._sightings.items()}

    def observe(self, delivery: Delivery, now_s: float) -> None:
        if len(delivery.stats.files) != 1 or (record_s := latest_s(delivery)) is None:
            return
        (name,), lag_s = delivery.stats.files, now_s - record_s
        behind_s = int((lag_s + _CLOCK_ERROR_S) // _ZONE_STEP_S) * _ZONE_STEP_S
        if lag_s - behind_s > _LONGEST_DELAY_S or not _NEAREST_ZONE_S <= abs(behind_s) <= _FURTHEST_ZONE_S:
            self._sightings.pop(name, None)
            self._problems.pop(name, None)
            return
        first = self._sightings.get(name)
        if first is None or first.behind_s != behind_s:
            self._sightings[name] = Sighting(behind_s, now_s, record_s)
            return
        elapsed_s = now_s - first.clock_s
        if elapsed_s >= _STEADY_FOR_S and elapsed_s / 2 <= record_s - first.record_s <= elapsed_s * 2:
            self._problems[name] = self._wording(name, behind_s), now_s

    def _wording(self, format_name: str, behind_s: int) -> str:
        return (
            f"{self._feed}: new {format_name} records are about {abs(behind_s) / _HOUR_S:g} h "
            f"{'behind' if behind_s > 0 else 'ahead of'} the clock, so they block nobody; "
            "if they are in local time, set time_zone under [input] in --config"
        )

    def problems(self) -> list[str]:
        since_s = time.time() - _FORGOTTEN_AFTER_S
        return [message for message, seen_s in list(self._problems.values()) if seen_s > since_s]


def latest_s(delivery: Delivery) -> float | None:
    """A median, so that one record with a wrong time does not move it."""
    if not delivery.parts:
        return None
    last = delivery.parts[-1]
    frame = last.frame if isinstance(last, FlowBatch) else last
    if "end" not in frame.columns:
        return None
    latest_us = frame.select(pl.col("end").tail(_LATEST_ROWS).dt.epoch("us").quantile(0.5, "higher")).item()
    return None if latest_us is None else latest_us / 1e6
