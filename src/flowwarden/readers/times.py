"""Times as people and programs write them. A time with no zone is UTC."""

import polars as pl

from flowwarden.errors import UnreadableError
from flowwarden.flows.schema import TIME

_LAST_US = 253_402_300_800 * 10**6  # the year 10000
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
    number = pl.col("number")
    largest = numbers.to_frame("number").select(number.max()).item() or 0
    per_unit = pl.lit(10**6)
    if not largest < 1e11:
        per_unit = pl.when(number < 1e11).then(1e6).when(number < 1e14).then(1e3).when(number < 1e17).then(1.0)
        per_unit = per_unit.otherwise(1e-3)
    scaled = (number * per_unit).round().cast(pl.Int64, strict=False)
    valid = pl.when(scaled.is_between(0, _LAST_US)).then(scaled).cast(TIME)
    wide = numbers.cast(pl.Int64 if numbers.dtype.is_integer() else pl.Float64, strict=False)
    return wide.to_frame("number").select(valid.alias(numbers.name)).to_series()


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
