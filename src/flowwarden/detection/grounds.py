"""The grounds for a block, from contacts."""

import math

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


def grounds_in(episodes: Episodes, sessions: Array, limits: Limits, what: str) -> list[pl.DataFrame]:
    """For each limit, the `episode`s that reach it, with the fields of `Grounds`. `sessions` are those of each row that count.

    `times_s` begins with zeros where there are few.
    """
    view, found = episodes.view, []
    totals = episodes.total(sessions).to_numpy()
    for span, limit in limits.by_span().items():
        if not len(candidates := np.flatnonzero(totals >= limit)):
            continue
        per_step = math.ceil(limit / _STEPS)
        needed, times_s = math.ceil(limit / per_step), np.zeros((len(candidates), _KEPT_TIMES), np.int64)
        columns = view.array("minute"), view.array("seconds"), view.array("resolution_s"), sessions.astype(np.int64)
        _latest_times(*columns, episodes.rows, episodes.bounds, candidates, per_step, times_s)
        times_s.sort()
        firsts_s, lasts_s = times_s[:, : _KEPT_TIMES - needed + 1], times_s[:, needed - 1 :]
        is_met = ((firsts_s > 0) & (lasts_s - firsts_s <= SPANS_S[span])).any(axis=1)
        met = pl.DataFrame({"episode": candidates[is_met], "times_s": times_s[is_met]})
        found.append(
            met.with_columns(bar=pl.lit(f"{limit:,} {what} in one {span}"), needed=needed, within_s=SPANS_S[span])
        )
    return found


def by_episode(grounds: list[pl.DataFrame], episodes: int) -> pl.Series:
    """A list for each episode, or null."""
    fields = {
        "bar": pl.String(),
        "times_s": pl.Array(pl.Int64, _KEPT_TIMES),
        "needed": pl.Int32(),
        "within_s": pl.Int32(),
    }
    every = pl.concat([pl.DataFrame(schema={"episode": pl.Int64(), **fields}), *grounds], how="diagonal_relaxed")
    listed = every.group_by("episode").agg(grounds=pl.struct(*fields))
    numbers = pl.DataFrame({"episode": np.arange(episodes)})
    return numbers.join(listed, on="episode", how="left", maintain_order="left")["grounds"]


def latest_grounds(activity: Activity) -> list[StoredGrounds]:
    """Each bar, as the latest signal that met it has it."""
    by_bar = {grounds["bar"]: grounds for signal in activity.signals for grounds in signal["grounds"] or ()}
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
