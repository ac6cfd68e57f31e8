import errno
import os
import pickle
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest

from flowwarden.history import compaction, files
from flowwarden.history.files import Selection
from flowwarden.history.history import History
from flowwarden.history.tables import HistorySettings, Table
from flowwarden.state.database import State, StateError
from tests.history.samples import DAY, addresses, commit, contacts, files_in, flows, overwrite_table, same

CONTACTS = Table.CONTACTS
KILLS = 4


@pytest.fixture
def small_files(monkeypatch):
    for module in (files, compaction):
        monkeypatch.setattr(module, "FILE_ROWS", 400)


def test_contacts_come_back_as_they_were(state, history):
    history.append(CONTACTS, DAY, rows := contacts())
    assert same(history.read(CONTACTS, DAY), rows)
    commit(state, history)
    reader = History(state, is_writer=False)
    assert same(reader.read(CONTACTS, DAY), rows) and reader.read(CONTACTS, DAY + 1) == []
    assert reader.days(CONTACTS) == [DAY]
    assert reader.row_counts(CONTACTS, DAY) == dict(rows["bucket"].value_counts().rows())


def test_files_have_plain_columns(history, tmp_path):
    history.append(CONTACTS, DAY, contacts())
    (path,) = files_in(tmp_path / "history" / "contacts" / "day=2024-04-19")
    columns = {column.name: column for column in pq.ParquetFile(path).schema}
    assert {column.physical_type for column in columns.values()} == {"INT32", "INT64", "BYTE_ARRAY", "BOOLEAN"}
    assert [columns[name].logical_type.type for name in ("src_ip", "src_scope", "minute")] == [
        "STRING",
        "STRING",
        "TIMESTAMP",
    ]
    assert "2001:db8::5" in pq.read_table(path)["src_ip"].to_pylist()


def test_addresses_come_back_from_lists_and_structs(history):
    some = addresses("10.0.0.1", "2001:db8::1", None)
    signals = pl.DataFrame({"bucket": [1, 2, 2], "host": some, "nobody": some.clear(3), "kind": ["a", "b", None]})
    signals = signals.with_columns(
        targets=pl.Series([some, some.clear(), None]),
        ports=pl.Series([[22], [], None]),
        samples=pl.concat_list(pl.struct("host", "kind")),
    )
    history.replace(Table.SIGNALS, DAY, [signals])
    assert same(history.read(Table.SIGNALS, DAY), signals)


def test_records_keep_their_own_columns(history):
    first = flows(20).with_columns(
        vpc_id=pl.lit("vpc-1", pl.Categorical), end=pl.when(pl.col("dst_port") == 22).then("end")
    )
    second = flows(20, 1).with_columns(own_ip="src_ip", start=pl.when(pl.col("dst_port") == 22).then("start"))
    for records in (first, second):
        history.append(Table.RECORDS, DAY, records, "period-1")
    assert same(history.read(Table.RECORDS, DAY), pl.concat([first, second], how="diagonal"))


def test_buckets_sources_and_columns_are_read_alone(history, small_files):
    history.replace(CONTACTS, DAY, [rows := contacts(2000)])
    assert same(history.read(CONTACTS, DAY, range(9, 20)), rows.filter(pl.col("bucket").is_between(9, 19)))
    some = addresses("10.0.0.7", "2001:db8::5", "192.0.2.1")
    assert same(history.read(CONTACTS, DAY, sources=some), rows.filter(pl.col("src_ip").is_in(some.implode())))
    assert history.read(CONTACTS, DAY, sources=some.clear()) == []
    assert same(history.read(CONTACTS, DAY, columns=["end_us", "dst_ip"]), rows.select("end_us", "dst_ip"))
    entries = history.entries(CONTACTS, DAY)
    assert len(entries) == 5 and sum(map(Selection(range(3)).touches, entries)) == 1


def test_a_part_is_replaced_alone_and_its_files_go_after_the_commit(state, history, tmp_path):
    history.append(CONTACTS, DAY, kept := contacts(seed=1))
    history.replace(CONTACTS, DAY, [contacts(seed=2)], "open")
    commit(state, history)
    history.replace(CONTACTS, DAY, [new := contacts(seed=3)], "open")
    assert len(files_in(tmp_path)) == 3 and history.parts(CONTACTS, DAY) == ["", "open"]
    commit(state, history)
    assert len(files_in(tmp_path)) == 2 and same(History(state).read(CONTACTS, DAY), pl.concat([kept, new]))
    history.replace(CONTACTS, DAY, [], "open")
    assert history.parts(CONTACTS, DAY) == [""]


def test_what_was_not_committed_is_deleted_by_the_next_writer_and_by_no_reader(state, history, tmp_path):
    history.append(CONTACTS, DAY, rows := contacts())
    commit(state, history)
    history.replace(CONTACTS, DAY, [contacts(seed=1)])
    assert same(History(state, is_writer=False).read(CONTACTS, DAY), rows) and len(files_in(tmp_path)) == 2
    assert same(History(state).read(CONTACTS, DAY), rows) and len(files_in(tmp_path)) == 1


def test_a_reader_follows_a_writer_that_replaces_its_files(state, history, tmp_path):
    history.append(CONTACTS, DAY, contacts())
    commit(state, history)
    with State(tmp_path) as other:
        reader = History(other, is_writer=False)
        history.replace(CONTACTS, DAY, [new := contacts(seed=1)])
        commit(state, history)
        assert same(reader.read(CONTACTS, DAY), new) and not reader.lost


def test_a_failed_write_or_commit_can_be_tried_again(state, history, tmp_path, monkeypatch, small_files):
    history.append(CONTACTS, DAY, old := contacts())
    commit(state, history)
    syncs = iter(range(3))

    def sync_until_full(descriptor):
        if next(syncs, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full, pytest.raises(StateError, match="No space"):
        full.setattr(os, "fsync", sync_until_full)
        history.replace(CONTACTS, DAY, [new := contacts(1000, seed=1)])
    assert same(history.read(CONTACTS, DAY), old) and len(files_in(tmp_path)) == 2
    history.replace(CONTACTS, DAY, [new])
    with pytest.raises(StateError), state.transaction():
        history.commit()
        state.rows("SELECT * FROM nowhere")
    assert same(History(state, is_writer=False).read(CONTACTS, DAY), old)
    commit(state, history)
    assert len(files_in(tmp_path)) == 3 and same(History(state).read(CONTACTS, DAY), new)


KEEP_STORING = """
import sys
from flowwarden.history.history import History
from flowwarden.history.tables import Table
from flowwarden.state.database import State
from tests.history.samples import DAY, contacts
with State(sys.argv[1]) as state:
    history, rows = History(state), contacts(10)
    while True:
        history.append(Table.CONTACTS, DAY, rows)
        history.compact()
        with state.transaction():
            history.commit()
            state.set_note("rows", state.note("rows", 0) + len(rows))
        history.after_commit()
        print(flush=True)
"""


def test_a_kill_leaves_exactly_what_was_committed(state, tmp_path):
    chance, command = random.Random(0), [sys.executable, "-c", KEEP_STORING, tmp_path]
    for _ in range(KILLS):
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as process:
            process.stdout.readline()
            time.sleep(chance.uniform(0, 0.15))
            process.kill()
        history = History(state)
        assert sum(map(len, history.read(CONTACTS, DAY))) == state.note("rows") and not history.lost
        assert len(files_in(tmp_path)) == len(history.entries(CONTACTS, DAY))


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [flip_a_byte, os.remove, lambda path: os.truncate(path, 0)])
@pytest.mark.parametrize("is_writer", [False, True])
def test_damaged_files_are_dropped_and_the_rest_is_read(state, history, tmp_path, damage, is_writer):
    for seed in (1, 2):
        history.append(CONTACTS, DAY, contacts(seed=seed))
    damaged = files_in(tmp_path)
    history.append(CONTACTS, DAY, rows := contacts())
    commit(state, history)
    for path in damaged:
        damage(path)
    history = History(state, is_writer=is_writer)
    assert same(history.read(CONTACTS, DAY), rows) and [entry.rows for entry in history.lost] == [500, 500]
    if is_writer:
        commit(state, history)
        commit(state, history)
        assert [row["action"] for row in state.audit_log()] == ["dropped"] * 2 and len(files_in(tmp_path)) == 1


def test_a_damaged_manifest_begins_anew(tmp_path):
    with State(tmp_path, create=True) as state:
        (history := History(state)).append(CONTACTS, DAY, contacts())
        commit(state, history)
    overwrite_table(tmp_path, "history_files")
    with State(tmp_path) as state:
        commit(state, history := History(state))
        assert history.days(CONTACTS) == [] and "all stored traffic" in state.audit_log()[0]["detail"]
    assert not list((tmp_path / "history").glob("*/*"))


def test_small_pieces_are_joined_a_few_times_each(state, history, tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "_SMALL_PIECE_ROWS", 10)
    rows, merged = contacts(700), []
    for piece in rows.iter_slices(10):
        history.append(CONTACTS, DAY, piece)
        history.compact(lambda frame: merged.append(len(frame)) or frame)
        commit(state, history)
    assert same(History(state).read(CONTACTS, DAY), rows)
    assert len(files_in(tmp_path)) == 4 and sum(merged) <= 3 * len(rows)


def test_a_merge_gets_whole_buckets_and_few_rows(history, small_files):
    seen = []
    for seed in range(4):
        history.append(CONTACTS, DAY, contacts(300, seed=seed))
    history.compact(lambda frame: seen.append(frame["bucket"]) or frame.unique("bucket"))
    assert max(map(len, seen)) <= 400 and set(history.row_counts(CONTACTS, DAY).values()) == {1}


def test_threads_may_write_and_read_while_another_commits(state, history):
    def work(piece):
        history.append(CONTACTS, DAY, piece)
        history.compact()
        return history.read(CONTACTS, DAY, range(8))

    rows = contacts(600)
    with ThreadPoolExecutor(3) as pool:
        for _ in pool.map(work, rows.iter_slices(20)):
            commit(state, history)
    commit(state, history)
    assert same(History(state).read(CONTACTS, DAY), rows) and not history.lost


@pytest.fixture(params=["folder", "s3"])
def shared(request, tmp_path):
    if request.param == "folder":
        return HistorySettings(str(tmp_path / "shared [1]"))
    request.getfixturevalue("aws")("s3").create_bucket(Bucket="history")
    return HistorySettings(f"s3://history/{tmp_path.name}")


def test_other_processes_write_and_read_files_in_a_shared_place(state, shared, tmp_path):
    history = History(state, shared)
    theirs, rows = pickle.loads(pickle.dumps(history.files)), contacts()
    history.enter(CONTACTS, DAY, pickle.loads(pickle.dumps(theirs.write(CONTACTS, DAY, [rows]))))
    theirs.write(CONTACTS, DAY, [rows])
    commit(state, history)
    with State(tmp_path / "neighbour", create=True) as neighbour:
        History(neighbour, shared)
    assert len(theirs.folder.names()) == 2
    # The place is remembered.
    history = History(state)
    (name,) = theirs.folder.names()
    assert same(theirs.read(history.entries(CONTACTS, DAY)), rows) and not (tmp_path / "history").exists()
    theirs.folder.write(name, b"damaged")
    assert history.read(CONTACTS, DAY) == [] and len(history.lost) == 1


def test_a_new_place_is_refused_until_the_files_are_there(state, history, tmp_path):
    history.append(CONTACTS, DAY, rows := contacts())
    commit(state, history)
    with pytest.raises(StateError, match="move its files"):
        History(state, moved := HistorySettings(str(tmp_path / "moved")))
    shutil.move(tmp_path / "history", tmp_path / "moved")
    assert same(History(state, moved).read(CONTACTS, DAY), rows)
