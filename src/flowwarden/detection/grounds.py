"""The grounds for a block, from contacts."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from flowwarden.detection.activity import Activity
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.windows import SPANS_S, Limits
from flowwarden.kernels import Array, kernel, step
from flowwarden.model.evidence import StoredGrounds

# A bar is met in at most this many steps. Twice as many are kept, so that some wrongly dated records do no harm.
_STEPS = 20
_KEPT_TIMES = 2 * _STEPS
_FIELDS: dict[str, Any] = {
    "times_s": pl.Array(pl.UInt32, _KEPT_TIMES),
    "bar": pl.String,
    "needed": pl.Int32,
    "within_s": pl.Int32,
}


class Met(NamedTuple):
    """The episodes that meet one bar, with the fields of `Grounds`. `times_s` begin with zeros where there are few."""

    episodes: Array
    times_s: Array
    bar: str
    needed: int
    within_s: int


def grounds_in(episodes: Episodes, sessions: Array, limits: Limits, what: str) -> Iterator[Met]:
    """For each limit. `sessions` are those of each row that count."""
    contacts, totals = episodes.view.contacts, episodes.total(sessions)
    for span, limit in limits.by_span().items():
        if not len(candidates := np.flatnonzero(totals >= limit)):
            continue
        per_step = math.ceil(limit / _STEPS)
        needed, times_s = math.ceil(limit / per_step), np.zeros((len(candidates), _KEPT_TIMES), np.int64)
        columns = contacts.minute, contacts.seconds, contacts.resolution_s, sessions.astype(np.int64)
        _latest_times(*columns, episodes.rows, episodes.bounds, candidates, per_step, times_s)
        times_s.sort()
        firsts_s, lasts_s = times_s[:, : _KEPT_TIMES - needed + 1], times_s[:, needed - 1 :]
        if (is_met := ((firsts_s > 0) & (lasts_s - firsts_s <= SPANS_S[span])).any(axis=1)).any():
            yield Met(
                candidates[is_met],
                times_s[is_met].astype(np.uint32),
                f"{limit:,} {what} in one {span}",
                needed,
                SPANS_S[span],
            )


def by_episode(bars: list[Met], episodes: int) -> pl.Series:
    """A list of grounds for each episode, or null."""
    if not bars:
        return pl.Series(dtype=pl.List(pl.Struct(_FIELDS))).extend_constant(None, episodes)
    every = pl.concat(pl.DataFrame(met._asdict(), {"episodes": pl.Int64, **_FIELDS}).lazy() for met in bars)
    listed = every.group_by("episodes").agg(grounds=pl.struct(*_FIELDS))
    numbers = pl.LazyFrame({"episodes": np.arange(episodes)})
    return numbers.join(listed, on="episodes", how="left", maintain_order="left").collect(engine="in-memory")["grounds"]


def latest_grounds(activity: Activity, column: str) -> list[StoredGrounds]:
    """Each bar, as the latest signal that met it has it."""
    by_bar = {grounds["bar"]: grounds for signal in activity.signals for grounds in signal[column] or ()}
    return [grounds | {"times_s": [time_s for time_s in grounds["times_s"] if time_s]} for grounds in by_bar.values()]


@step
def _bit_count(bits: np.uint64) -> int:
    count = 0
    while bits:
        bits &= bits - np.uint64(1)
        count += 1
    return count


@kernel
def _latest_times(
    minutes: Array,
    seconds: Array,
    resolutions_s: Array,
    sessions: Array,
    rows: Array,
    bounds: Array,
    episodes: Array,
    per_step: int,
    times_s: Array,
) -> None:
    """For each episode, the second of every `per_step`th session, counting back from the last."""
    for number in range(len(episodes)):
        place, room, later = bounds[episodes[number] + 1], _KEPT_TIMES, 0
        while room and place > bounds[episodes[number]]:
            place -= 1
            row = rows[place]
            if not seconds[row]:
                continue
            count, bits, second = sessions[row], _bit_count(seconds[row]), 60
            # A row's sessions are shared evenly among its seconds.
            while room and later + count >= per_step:
                count, later = count - (per_step - later), 0
                rank = min(count * bits // sessions[row], bits - 1)
                while _bit_count(seconds[row] & np.uint64((1 << second) - 1)) > rank:
                    second -= 1
                # In a log of aggregation windows they may have taken the whole window.
                delay_s = np.int64(resolutions_s[row]) * count // sessions[row]
                room -= 1
                times_s[number, room] = 60 * np.int64(minutes[row]) + second + delay_s
            later += count
