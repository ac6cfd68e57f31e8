"""Rows to flows, with an account of each row that does not become one."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial

import polars as pl

from flowwarden.errors import FlowwardenError
from flowwarden.inputs.cells import typed_fields
from flowwarden.inputs.format import (
    FILE,
    LACKS,
    LINE,
    REPAIR,
    SKIP,
    ReadOptions,
    Rows,
    by_symbol,
    distinct_values,
    first_known,
)
from flowwarden.inputs.interim import INTERIM, InterimReports
from flowwarden.inputs.times import counts_from_zero, impossible_times
from flowwarden.inputs.zones import lacks_zone, machine_zone_name, parse_zone
from flowwarden.model.addresses import AddressBook
from flowwarden.model.flow import METER, PROBLEM, FlowBatch, conform
from flowwarden.model.ingest_stats import LOCATED_ROWS_LIMIT, OUTSIDE_RANGE, REPEATED_TOTALS, IngestStats

_problem = pl.col(PROBLEM)
_is_bad = _problem.is_not_null()


class Conversion:
    def __init__(self, names: list[str], options: ReadOptions, stats: IngestStats, keep_bad_rows: bool) -> None:
        self._addresses = AddressBook()
        self._names = names
        self._date_order = options.date_order
        self._zone = parse_zone(options.time_zone) if options.time_zone else None
        self._since, self._until = (
            parse_moment(options.since, "--since"),
            parse_moment(options.until, "--until"),
        )
        self._stats = stats
        self._keep_bad_rows = keep_bad_rows
        self._interim = InterimReports()
        self.judged: set[int] = set()
        self.refused: set[int] = set()

    def convert(self, rows: Rows) -> pl.DataFrame:
        """Row for row, with places and problems. `rows` may come from several files. Any thread may call it."""
        zone = self._zone or (None if rows.format.local_time else UTC)
        typed = typed_fields(rows, self._date_order, zone, self._addresses)
        frame = rows.format.convert(typed.drop(FILE, LINE, PROBLEM), rows.meter)
        frame = self._with_facts_from_paths(frame, typed[FILE], rows.format.in_path)
        return _with_problems(frame, typed, rows).rechunk()

    def account(self, converted: pl.DataFrame, rows: Rows) -> pl.DataFrame:
        """The flows, or one-way records, among what `convert` made of `rows`. Call it in the order of the input."""
        frame = self._without_refused_files(converted)
        self._count(frame, rows)
        keeps_rows = self._keep_bad_rows and not rows.format.one_way
        if SKIP in frame.columns and frame[SKIP].null_count() < len(frame):
            self._stats.skipped.update(dict(frame[SKIP].drop_nulls().value_counts().iter_rows()))
            if keeps_rows:
                frame = frame.with_columns(pl.coalesce(PROBLEM, pl.col(SKIP).cast(pl.String)))
            else:
                frame = frame.filter(frame[SKIP].is_null())
        if rows.format.has_interim_reports:
            frame = self._with_reports_set_aside(frame)
        if frame[PROBLEM].null_count() == len(frame):
            frame = frame.drop(PROBLEM)
        elif keeps_rows:
            place = pl.lit(pl.Series(self._names)).gather(pl.col(FILE))
            frame = frame.with_columns(pl.format("{}, line {}: {}", place, LINE, PROBLEM).alias(PROBLEM))
        else:
            frame = frame.filter(~_is_bad).drop(PROBLEM)
        return self.in_range(self._with_sound_ends(frame.drop(FILE, LINE, SKIP, REPAIR, LACKS, strict=False)))

    def still_open(self) -> pl.DataFrame:
        """The connections of which there were only interim reports. Ask once, and only when all input has been read."""
        flows = self._interim.still_open().drop(FILE, LINE, SKIP, PROBLEM, strict=False)
        self._stats.skipped[REPEATED_TOTALS] -= len(flows)
        self._stats.skipped = +self._stats.skipped
        return self.in_range(flows)

    def _with_facts_from_paths(
        self, frame: pl.DataFrame, files: pl.Series, patterns: Mapping[str, str]
    ) -> pl.DataFrame:
        for column, pattern in patterns.items():
            named = by_symbol(files, partial(self._fact_in_path, pattern), pl.Categorical())
            if named.count():
                frame = frame.with_columns(
                    first_known(frame[column], named).alias(column) if column in frame else named.alias(column)
                )
        return frame

    def _fact_in_path(self, pattern: str, file: int) -> str | None:
        match = re.search(pattern, self._names[file])
        return match[1] if match else None

    def _without_refused_files(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A file is judged on its first block: if all of that is bad, we have misunderstood it."""
        files = distinct_values(frame[FILE]).to_list()
        if frame[PROBLEM].null_count() < len(frame):
            shares = frame.group_by(FILE, maintain_order=True).agg(
                _is_bad.sum().alias("bad"), pl.len(), pl.col(LINE, PROBLEM).filter(_is_bad).first()
            )
            for file, bad, total, line, problem in shares.filter(pl.col("bad") == pl.col("len")).iter_rows():
                if file not in self.judged:
                    self.refused.add(file)
                    self._stats.unreadable.append(
                        f"{self._names[file]}: {bad:,} of {total:,} rows are bad, so the file is refused; "
                        f"line {line}: {problem}"
                    )
        self.judged.update(files)
        return frame.filter(~pl.col(FILE).is_in(list(self.refused))) if self.refused else frame

    def _count(self, frame: pl.DataFrame, rows: Rows) -> None:
        self._stats.records += len(frame)
        self._stats.lacking |= rows.format.lacks(set(rows.frame.columns))
        if LACKS in frame.columns:
            self._stats.lacking.update(frame[LACKS].drop_nulls().unique())
        if REPAIR in frame.columns:
            is_flow = ~_is_bad & (pl.col(SKIP).is_null() if SKIP in frame.columns else True)
            repairs = frame.select(pl.col(REPAIR).filter(is_flow).drop_nulls()).to_series()
            self._stats.repaired.update(dict(repairs.value_counts().iter_rows()))
        if "start" in frame.columns and counts_from_zero(frame["start"]):
            self._stats.lacking.add("dates")
        clock = rows.format.local_time
        if clock and len(frame) and not self._zone and lacks_zone(rows.frame[clock].drop_nulls().head(1)).any():
            assumed = f"times with no zone, taken as this machine's ({machine_zone_name()}); input.time_zone sets it"
            self._stats.repaired[assumed] += len(frame)
        self._count_bad_rows(frame)

    def _count_bad_rows(self, frame: pl.DataFrame) -> None:
        if frame[PROBLEM].null_count() == len(frame):
            return
        bad = frame.filter(_is_bad)
        self._stats.bad_rows.update(dict(bad[PROBLEM].str.extract("^([^:]*)").value_counts().iter_rows()))
        for file, line, problem in bad.select(FILE, LINE, PROBLEM).head(LOCATED_ROWS_LIMIT).iter_rows():
            self._stats.locate(f"{self._names[file]}, line {line}: {problem}")

    def _with_reports_set_aside(self, frame: pl.DataFrame) -> pl.DataFrame:
        if INTERIM not in frame.columns:
            self._interim.add_final(frame)
            return frame
        is_report = pl.col(INTERIM).is_not_null() & ~_is_bad
        reports = frame.filter(is_report).drop(INTERIM)
        self._stats.skip(REPEATED_TOTALS, len(reports))
        self._interim.add_reports(reports)
        self._interim.add_final(frame.filter(pl.col(INTERIM).is_null(), ~_is_bad))
        return frame.with_columns(_problem.fill_null(pl.when(is_report).then(pl.lit(REPEATED_TOTALS)))).drop(INTERIM)

    def _with_sound_ends(self, frame: pl.DataFrame) -> pl.DataFrame:
        if "end" not in frame.columns or not (backwards := (frame["end"] < frame["start"]).sum()):
            return frame
        self._stats.repaired["rows that ended before they began"] += int(backwards)
        return frame.with_columns(end=pl.max_horizontal("start", "end"))

    def in_range(self, frame: pl.DataFrame) -> pl.DataFrame:
        if not (self._since or self._until) or "start" not in frame.columns:
            return frame
        outside = pl.lit(False)
        if self._since:
            outside |= pl.col("end") < self._since
        if self._until:
            outside |= pl.col("start") >= self._until
        kept = frame.filter(~outside.fill_null(False))
        self._stats.skip(OUTSIDE_RANGE, len(frame) - len(kept))
        return kept


def _with_problems(frame: pl.DataFrame, typed: pl.DataFrame, rows: Rows) -> pl.DataFrame:
    """The converted rows with their places, and with what is wrong in each."""
    problems = [_problem] if PROBLEM in frame.columns else []
    if (impossible := impossible_times(frame)) is not None:
        problems.append(pl.lit(impossible))
        # A bad row may be kept and printed, which such a time would not survive.
        frame = frame.with_columns(pl.when(impossible.is_null()).then(pl.col("start", "end")).name.keep())
    # A row that is skipped needs nothing.
    is_flow = frame[SKIP].is_null() if SKIP in frame.columns else True
    lacking = [
        name for name in rows.format.needs if frame[name].has_nulls() and (frame[name].is_null() & is_flow).any()
    ]
    problems += [pl.when(pl.col(name).is_null()).then(pl.lit(f"no {name}")) for name in lacking]
    places = [typed[FILE], typed[LINE]]
    if problems:
        frame = frame.with_columns(*places, pl.coalesce(typed[PROBLEM], *problems))
    else:
        frame = frame.hstack([*places, typed[PROBLEM]])
    if SKIP in frame.columns and frame[PROBLEM].count():
        return frame.with_columns(pl.when(pl.col(SKIP).is_null()).then(_problem))
    return frame


def as_batches(flows: pl.DataFrame, meter: str) -> Iterator[FlowBatch]:
    """Our own output says, row by row, what measured it."""
    if METER not in flows.columns:
        yield FlowBatch(conform(flows), meter)
        return
    runs = flows.with_columns(pl.col(METER).fill_null(meter)).with_columns(run=pl.col(METER).rle_id())
    for run in runs.partition_by("run", include_key=False):
        yield FlowBatch(conform(run.drop(METER)), run[METER][0])


def parse_moment(text: str | None, option: str) -> datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise FlowwardenError(f"{option}: {text!r} is no time; write it like 2024-04-20T13:00") from None
