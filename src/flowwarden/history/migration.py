"""Moving the traffic that format 1 kept inside the database into the history. The first writer does it."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import polars as pl

from flowwarden.history.store import Store
from flowwarden.history.tables import Table
from flowwarden.model.contact import DAY_MINUTES
from flowwarden.model.hosts import Hosts
from flowwarden.state import checkpoints
from flowwarden.state.database import State
from flowwarden.state.migrations import frames

# One-way records are paired, and stored, by periods of six hours.
_PERIOD_S, _DAY_PERIODS = 21600, 4
_FLAGGED = re.compile(r"flagged by (?P<model>.+?) as (?P<family>.+)")


def move_frames(state: State, store: Store) -> None:
    """One transaction enters the files and drops the table, so a crash leaves only orphans."""
    if not state.has_table("frames"):
        return
    if checkpoints.renew_if_damaged(state, "frames"):
        store.report_loss("the checkpoint", "all stored traffic is lost")
    load = partial(_load, state, store)
    site = load("site", frames.as_site)
    as_contacts = partial(frames.as_contacts, site=site)
    # The meter that held the open flows is gone, so they are over.
    for name in ("contacts", "open flows"):
        _store_contacts(store, Table.CONTACTS, load(name, as_contacts))
    for (name,) in state.rows("SELECT DISTINCT name FROM frames"):
        if (flagged := _FLAGGED.fullmatch(name)) and (contacts := load(name, as_contacts)) is not None:
            names = {column: pl.lit(value) for column, value in flagged.groupdict().items()}
            _store_contacts(store, Table.FLAGGED, contacts.with_columns(**names))
    periods = _store_records(store, load("waiting records", lambda records: records.drop("arrived_s")))
    if site is not None:
        for day in {*store.days(Table.CONTACTS), *store.days(Table.RECORDS)}:
            store.append(Table.SITE, day, site)
    with state.transaction():
        store.commit()
        state.set_note("unpaired_periods", periods)
        state.rows("DROP TABLE frames")
    store.after_commit()


def _load(
    state: State, store: Store, name: str, convert: Callable[[pl.DataFrame], pl.DataFrame]
) -> pl.DataFrame | None:
    """The pieces that can be read."""
    numbers, pieces = state.rows("SELECT id FROM frames WHERE name = ? ORDER BY id", name), []
    for (number,) in numbers:
        with suppress(*frames.DAMAGE):
            pieces.append(convert(frames.load(state, number)))
    if lost := len(numbers) - len(pieces):
        store.report_loss("the checkpoint", f"{lost:,} of the stored pieces of {name!r} are lost")
    return pl.concat(pieces, how="diagonal_relaxed") if pieces else None


def _store_contacts(store: Store, table: Table, contacts: pl.DataFrame | None) -> None:
    if contacts is None:
        return
    hosts = Hosts()
    sources = hosts.numbers(contacts["src_ip"])
    filed = contacts.with_columns(hosts.listed["bucket"].gather(sources))
    for (day,), of_day in filed.group_by(day=pl.col("minute") // DAY_MINUTES):
        store.append(table, day, of_day)


def _store_records(store: Store, records: pl.DataFrame | None) -> list[int]:
    """Returns their periods."""
    if records is None:
        return []
    if undated := records["start"].null_count():
        store.audit("dropped", "waiting records", f"{undated:,} had no start, so no rule could judge them")
    periods = []
    for (period,), of_period in records.drop_nulls("start").group_by(period=pl.col("start").dt.epoch("s") // _PERIOD_S):
        store.append(Table.RECORDS, period // _DAY_PERIODS, of_period, f"period-{period}")
        periods.append(period)
    return sorted(periods)
