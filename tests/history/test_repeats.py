"""Storing the same input again adds nothing."""

import errno
import os
import random
from collections import Counter

import polars as pl
import pytest

from flowwarden.history import fingerprints, records
from flowwarden.history.hashing import row_hashes
from flowwarden.history.history import History
from flowwarden.history.tables import Table
from flowwarden.model.flow import TIME
from flowwarden.state.database import StateError
from tests.history.samples import DAY, addresses, commit, flows
from tests.support.kernels import check_bounds


def run(state, rows, batch_rows=1000, **options):
    history, unseen = History(state), []
    for batch in rows.iter_slices(batch_rows):
        unseen += batch.filter(history.unseen_flows(batch, **options)).rows()
        commit(state, history)
    return unseen


def test_a_run_adds_only_what_is_beyond_the_stored_count(state, monkeypatch):
    check_bounds(monkeypatch.setattr)
    monkeypatch.setattr(fingerprints, "_MAX_HELD_ROWS", 16)
    chance, pool, stored = random.Random(0), flows(60), Counter()
    for seed in range(6):
        rows = pool.sample(30 * seed + 10, with_replacement=True, seed=seed)
        unseen = Counter(run(state, rows, chance.choice([7, 40, 500])))
        assert unseen == Counter(rows.rows()) - stored
        stored += unseen


def test_watch_compares_only_with_batch_runs(state):
    batch, watched = flows(50), flows(50, 1)
    both = pl.concat([batch, watched])
    run(state, batch)
    for _ in range(2):
        assert run(state, both, only_against_batch_runs=True) == watched.rows()
    assert run(state, both) == []


def test_scopes_salts_and_missing_starts_keep_rows_apart(state):
    rows = flows(10)
    run(state, rows)
    assert len(run(state, rows, salt="login")) == 10
    assert len(run(state, rows.with_columns(src_scope=pl.lit("vpc-1", pl.Categorical)))) == 10
    assert run(state, rows.with_columns(src_scope=pl.lit(None, pl.Categorical), src_bytes=5)) == []
    assert len(run(state, rows.with_columns(start=pl.lit(None, TIME)))) == 10
    assert History(state).unseen_flows(rows.clear()).is_empty()


def test_wild_times_are_remembered(state):
    rows = flows(3).with_columns(start=pl.Series([-1, 0, 253_402_300_799 * 10**6]).cast(TIME))
    assert len(run(state, rows)) == 3 and run(state, rows) == []


def test_fingerprints_survive_a_full_disk(state, history, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    history.unseen_flows(rows := flows())
    with monkeypatch.context() as full, pytest.raises(StateError):
        full.setattr(os, "fsync", fail)
        commit(state, history)
    commit(state, history)
    assert run(state, pl.concat([rows, rows])) == rows.rows()


def test_hashes_never_change():
    row = pl.DataFrame(
        {"ip": addresses("2001:db8::1"), "port": [22], "scope": ["vpc-1"], "start": pl.Series([10**15]).cast(TIME)}
    )
    retyped = row.cast({"port": pl.UInt16, "scope": pl.Categorical})
    assert (
        row_hashes(row, row.columns).tolist() == row_hashes(retyped, row.columns[::-1]).tolist() == [0x1A53152A4040C508]
    )


def test_records_are_compared_with_the_stored_ones_whatever_their_files(history, monkeypatch):
    monkeypatch.setattr(records, "_MAX_CACHED_ROWS", 50)
    rows = flows(200).with_columns(
        packets=1, vpc_id=pl.when(pl.col("dst_port") == 22).then(pl.lit("vpc-1", pl.Categorical))
    )
    for start in range(0, 200, 20):
        batch = rows[max(start - 30, 0) : start + 20]
        unseen = batch.filter(history.unseen_records(DAY, "period-1", batch))
        assert unseen.equals(rows[start : start + 20])
        history.append(Table.RECORDS, DAY, unseen, "period-1")
    narrower = rows.filter(pl.col("vpc_id").is_null()).drop("vpc_id")
    assert not history.unseen_records(DAY, "period-1", narrower).any()
    assert history.unseen_records(DAY, "period-1", rows.with_columns(packets=2)).all()
    assert len(history.entries(Table.RECORDS, DAY)) <= 4
