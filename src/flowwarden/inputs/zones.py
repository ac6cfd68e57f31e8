"""Times that were written without a zone."""

import os
import time
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import polars as pl

from flowwarden.errors import FlowwardenError
from flowwarden.model.flow import TIME

# What follows the clock in a time that states its zone.
_STATED_ZONE = r"(?i):[\d.,]+ ?([AP]M ?)?(Z|UTC|GMT|[+-]\d[\d:]*)$"
# Clocks change only on the quarter of an hour.
_CHANGES_EVERY = "15m"


def parse_zone(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise FlowwardenError(f"input.time_zone: no zone is called {name!r}; write it like Europe/Berlin") from None


def machine_zone_name() -> str:
    return os.environ.get("TZ") or "/".join(dict.fromkeys(time.tzname))


def lacks_zone(written: pl.Series) -> pl.Series:
    """Seconds since 1970 have no colon, and need no zone."""
    if isinstance(written.dtype, pl.Datetime) and written.dtype.time_zone is None:
        return written.is_not_null()
    if written.dtype != pl.String:
        return pl.repeat(False, len(written), eager=True)
    return (written.str.contains(":", literal=True) & ~written.str.contains(_STATED_ZONE)).fill_null(False)


def from_zone(times: pl.Series, written: pl.Series, zone: tzinfo | None) -> pl.Series:
    """Correct the times that were read as UTC for want of a zone. None is this machine's zone.

    The hour that comes twice when clocks go back is taken for the first.
    """
    if zone is UTC or (zone is None and not (time.timezone or time.daylight)):
        return times
    quarters = times.dt.truncate(_CHANGES_EVERY)
    # Python has no dates beyond these years, and such times are refused later.
    distinct = quarters.filter(quarters.dt.year().is_between(2, 9998)).unique()
    offsets = pl.Series([_offset(quarter, zone) for quarter in distinct], dtype=pl.Duration("us"))
    moved = times - quarters.replace_strict(distinct, offsets, default=timedelta(0), return_dtype=offsets.dtype)
    return moved.cast(TIME).zip_with(lacks_zone(written), times)


def _offset(clock: datetime, zone: tzinfo | None) -> timedelta | None:
    return (clock.replace(tzinfo=zone) if zone else clock.replace(tzinfo=None).astimezone()).utcoffset()
