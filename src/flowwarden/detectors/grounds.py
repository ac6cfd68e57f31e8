"""The grounds for a block, from contacts."""

import math

import polars as pl

from flowwarden.detectors.contacts import SECONDS
from flowwarden.detectors.incidents import INCIDENT, SPAN_MINUTES, Limits
from flowwarden.detectors.timing import start_seconds
from flowwarden.findings.grounds import Grounds

# A bar is met in at most this many steps. Twice as many are kept, so that some wrongly dated records do no harm.
_STEPS = 20


def grounds_in(rows: pl.DataFrame, sessions: pl.Expr, limits: Limits, what: str) -> dict[int, list[Grounds]]:
    """For each incident in `rows` that reaches one of the limits. `sessions` are those of a row that count."""
    counted = rows.select(INCIDENT, "minute", SECONDS, sessions=sessions.cast(pl.Int64)).filter(pl.col("sessions") > 0)
    found: dict[int, list[Grounds]] = {}
    for span, limit in limits.by_span().items():
        step = math.ceil(limit / _STEPS)
        enough = counted.filter(pl.col("sessions").sum().over(INCIDENT) >= limit)
        for incident, times_s in _latest_times(enough, step).iter_rows():
            bar = f"{limit:,} {what} in one {span}"
            grounds = Grounds(bar, times_s, math.ceil(limit / step), 60 * SPAN_MINUTES[span])
            if grounds.met_at_s(-math.inf):
                found.setdefault(incident, []).append(grounds)
    return found


def _latest_times(rows: pl.DataFrame, step: int) -> pl.DataFrame:
    """For each incident, the second of every `step`th session, counting back from the last."""
    sessions, seconds = pl.col("sessions"), pl.col("second_count")
    by_second = start_seconds(
        rows.with_columns(second_count=pl.col(SECONDS).bitwise_count_ones()).with_row_index("row")
    )
    # A row's sessions are shared evenly among its seconds, and the earliest get the remainder.
    is_early = pl.int_range(pl.len()).over("row") < sessions % seconds
    from_last = sessions.cum_sum(reverse=True).over(INCIDENT)
    steps = (from_last // step).clip(upper_bound=2 * _STEPS) - ((from_last - sessions) // step)
    return (
        by_second.with_columns(sessions=sessions // seconds + is_early.cast(pl.Int64))
        .with_columns(steps=steps)
        .filter(pl.col("steps") > 0)
        .select(INCIDENT, pl.col("second").repeat_by("steps"))
        .explode("second")
        .group_by(INCIDENT)
        .agg("second")
    )
