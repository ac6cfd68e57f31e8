"""The grounds for a block, from contacts."""

import math

import polars as pl

from flowwarden.detection.contacts import SECONDS
from flowwarden.detection.incidents import INCIDENT, SPAN_MINUTES, Limits
from flowwarden.detection.timing import start_seconds
from flowwarden.model.grounds import Grounds
from flowwarden.tables.keys import reaching

# A bar is met in at most this many steps. Twice as many are kept, so that some wrongly dated records do no harm.
_STEPS = 20


def grounds_in(rows: pl.DataFrame, sessions: pl.Expr, limits: Limits, what: str) -> dict[int, list[Grounds]]:
    """For each incident in `rows` that reaches one of the limits. `sessions` are those of a row that count."""
    counted = rows.select(INCIDENT, "minute", SECONDS, sessions=sessions.cast(pl.Int64)).filter(pl.col("sessions") > 0)
    found: dict[int, list[Grounds]] = {}
    for span, limit in limits.by_span().items():
        step = math.ceil(limit / _STEPS)
        enough = reaching(counted, pl.col(INCIDENT), pl.col("sessions"), limit)
        if enough.is_empty():
            continue
        for incident, times_s in _latest_times(enough, step).iter_rows():
            bar = f"{limit:,} {what} in one {span}"
            grounds = Grounds(bar, times_s, math.ceil(limit / step), 60 * SPAN_MINUTES[span])
            if grounds.met_at_s(-math.inf):
                found.setdefault(incident, []).append(grounds)
    return found


def _latest_times(rows: pl.DataFrame, step: int) -> pl.DataFrame:
    """For each incident, the second of every `step`th session, counting back from the last."""
    sessions, seconds, place = pl.col("sessions"), pl.col("second_count"), pl.col("place")
    later = _sum_of_later(sessions)
    by_second = start_seconds(rows.with_columns(second_count=pl.col(SECONDS).bitwise_count_ones()))
    # A row's sessions are shared evenly among its seconds, and the earliest get the remainder.
    share = sessions // seconds + (place < sessions % seconds).cast(pl.Int64)
    steps = ((later + sessions) // step).clip(upper_bound=2 * _STEPS) - later // step
    return (
        by_second.with_columns(sessions=share)
        .with_columns(steps=steps)
        .filter(pl.col("steps") > 0)
        .select(INCIDENT, pl.col("second").repeat_by("steps"))
        .explode("second")
        .group_by(INCIDENT)
        .agg("second")
    )


def _sum_of_later(amount: pl.Expr) -> pl.Expr:
    """Over the rows below each, in its incident. This is quicker than a window function."""
    so_far, is_last = amount.cum_sum(), pl.col(INCIDENT).ne_missing(pl.col(INCIDENT).shift(-1))
    return pl.when(is_last).then(so_far).backward_fill() - so_far
