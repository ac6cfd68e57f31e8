"""Times as people and programs write them. A time with no zone is read as UTC, for `zones` to correct."""

from typing import cast

import polars as pl

from flowwarden.errors import UnreadableError
from flowwarden.model.flow import TIME

_LAST_US = 253_402_300_800 * 10**6  # the year 10000
# The year 2100. Later times are digits misread, or the all-ones that some exporters send for "unset".
LAST_LIKELY_US = 4_102_444_800 * 10**6
OUT_OF_RANGE = "a time before 1970 or after 2099"
_DAY_US = 86_400 * 10**6
_YEAR_US = 365 * _DAY_US
# Seconds since 1970 have ten digits. A writer that keeps them all still leaves out a last zero.
_FEWEST_EXACT_DIGITS = 9
_CLOCKS = ("%H:%M:%S%.f%#z", "%H:%M:%S%.f", "%I:%M:%S%.f %p", "%H:%M", "%I:%M %p")
_PLAIN_DATES = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d %Y",
    "%d-%B-%y",
    "%d/%B/%Y",
)
_TIDY_SPELLINGS = [f"{date} {clock}" for date in _PLAIN_DATES for clock in _CLOCKS] + list(_PLAIN_DATES)
# The producers' own spellings, which need no tidying.
_USUAL_SPELLINGS = [f"{date}{clock}" for date in ("%Y-%m-%dT", "%Y-%m-%d ", "%Y/%m/%d ") for clock in _CLOCKS[:2]]
_NUMERIC_DATE = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})\b"
_SAMPLE_SIZE = 64


def from_epoch(numbers: pl.Series) -> pl.Series:
    """Seconds, or a smaller unit: as seconds, 10**11 would be the year 5138."""
    wide = numbers.cast(pl.Int64 if numbers.dtype.is_integer() else pl.Float64, strict=False)
    smallest, largest = _bounds(wide)
    if smallest >= 0 and largest < 1e11:
        scaled = wide * 10**6 if wide.dtype.is_integer() else (wide * 1e6).round().cast(pl.Int64, strict=False)
        return scaled.cast(TIME)
    number = pl.col("number")
    per_unit = pl.when(number < 1e11).then(1e6).when(number < 1e14).then(1e3).when(number < 1e17).then(1.0)
    microseconds = (number * per_unit.otherwise(1e-3)).round().cast(pl.Int64, strict=False)
    valid = pl.when(microseconds.is_between(0, _LAST_US)).then(microseconds).cast(TIME)
    return wide.to_frame("number").select(valid.alias(numbers.name)).to_series()


def _bounds(numbers: pl.Series) -> tuple[float, float]:
    """Zeros if there are no numbers."""
    return cast(float, numbers.min() or 0), cast(float, numbers.max() or 0)


def is_rounded(texts: pl.Series) -> pl.Series:
    """Numbers such as 1.71E+09, unless the column shows that its writer keeps every digit."""
    digits = texts.str.extract(r"^\d[.,]?(\d*)[eE]\+?(?:0?9|1\d)$").str.len_bytes() + 1
    return digits.is_not_null() & (not (digits >= _FEWEST_EXACT_DIGITS).any())


def is_unset(times: pl.Series) -> pl.Series:
    """Zero, in whatever zone it was printed."""
    return (times.to_physical().abs() < _DAY_US).fill_null(False)


def counts_from_zero(times: pl.Series) -> bool:
    """As in a sandbox whose clock was never set, or a table of seconds since a capture began."""
    return (times.to_physical() < _YEAR_US).any()


def impossible_times(flows: pl.DataFrame) -> pl.Series | None:
    """What is wrong with each row's times, or None if nothing is with any."""
    if "start" not in flows.columns:
        return None
    start_us, end_us = flows["start"].to_physical(), flows["end"].to_physical()
    earliest_us, latest_us = _bounds(start_us)
    if earliest_us > 0 and max(latest_us, _bounds(end_us)[1]) <= LAST_LIKELY_US:
        return None
    is_outside = ~start_us.is_between(0, LAST_LIKELY_US) | (end_us > LAST_LIKELY_US)
    is_zero = (start_us == 0) & (not ((start_us > 0) & (start_us < _YEAR_US)).any())
    if not (is_outside.any() or is_zero.any()):
        return None
    problem = pl.when(is_outside).then(pl.lit(OUT_OF_RANGE))
    return pl.select(problem.when(is_zero).then(pl.lit("a time of zero, which was never set"))).to_series()


def parse_times(texts: pl.Series, date_order: str | None) -> pl.Series:
    """What cannot be read becomes null."""
    times = _by_spellings(texts, _USUAL_SPELLINGS)
    if times.null_count() == texts.null_count():
        return times
    tidy = (
        texts.str.replace(r"^[A-Za-z]{3,9}day,? |^(Mon|Tue|Wed|Thu|Fri|Sat|Sun),? ", "")
        .str.replace(r"(:\d\d),(\d)", "$1.$2")
        .str.replace_all(r"[\s,]+", " ")
        .str.replace(r"(\d)T(\d)", "$1 $2")
        .str.replace(r"(:[\d.]+) ?(UTC|GMT|Z)$", "$1")
        .str.replace(r"(:[\d.]+) ([+-]\d)", "$1$2")
    )
    numeric = tidy.str.contains(_NUMERIC_DATE)
    spelled = _by_spellings(tidy.set(numeric.fill_null(False), None), _TIDY_SPELLINGS)
    return pl.select(
        pl.coalesce(times.set(numeric.fill_null(False), None), spelled, _numeric_dates(tidy, date_order))
    ).to_series()


def _numeric_dates(tidy: pl.Series, date_order: str | None) -> pl.Series:
    dated = tidy.set(~tidy.str.contains(_NUMERIC_DATE).fill_null(False), None)
    dated = dated.str.replace(r"^(\d{1,2}[-/.]\d{1,2}[-/.])(\d\d)\b", "${1}20$2")
    day_first, month_first = (
        _by_spellings(dated.str.replace(_NUMERIC_DATE, order), _TIDY_SPELLINGS) for order in ("$3-$2-$1", "$3-$1-$2")
    )
    if day_first.null_count() != month_first.null_count():
        return min(day_first, month_first, key=pl.Series.null_count)
    differing = dated.filter((day_first != month_first) & ~dated.str.contains(r"^\d+\."))
    if len(differing) and date_order is None:
        if dated.count() * 2 < tidy.count():  # strays among times of another spelling
            return day_first.set((day_first != month_first).fill_null(False), None)
        raise UnreadableError(
            f"the date {differing[0]!r} can be read two ways; "
            'set date_order = "day-first" or "month-first" under [input] in --config'
        )
    return month_first if date_order == "month-first" else day_first


def _by_spellings(texts: pl.Series, spellings: list[str]) -> pl.Series:
    def read(values: pl.Series, spelling: str) -> pl.Series:
        return values.str.to_datetime(spelling, time_unit="us", time_zone="UTC", strict=False, cache=False)

    times, unread = pl.repeat(None, len(texts), dtype=TIME, eager=True).alias(texts.name), texts.drop_nulls()
    for spelling in spellings:
        if unread.is_empty():
            break
        if read(unread.gather_every(len(unread) // _SAMPLE_SIZE + 1), spelling).is_not_null().any():
            found = read(texts, spelling)
            # A two-digit number also passes for a year.
            times = times.fill_null(found.set((found.dt.year() < 1900).fill_null(False), None))
            unread = texts.filter(times.is_null()).drop_nulls()
    return times
