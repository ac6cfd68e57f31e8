"""A state that release 0.1.0 wrote, in the middle of a watch."""

import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from flowwarden.history.history import History
from flowwarden.history.tables import Table
from flowwarden.ingest.summarising import Summariser, merged
from flowwarden.inputs.format import ReadOptions
from flowwarden.inputs.reader import FlowReader
from flowwarden.model.addresses import AddressSet
from flowwarden.model.flow import with_text_addresses
from flowwarden.model.hosts import BUCKETS, Hosts
from flowwarden.state.database import State
from tests.history.samples import files_in, overwrite_table, same
from tests.support import renderers, traffic
from tests.support.tables import source

STORED = Path(__file__).parents[1] / "stored"
# What that watch had read.
FLOWS = traffic.guessing() + traffic.later(traffic.scan("2001:db8::7", "fd00::5", ports=30), 86400)
RECORDED = traffic.sweep(hosts=30) + traffic.later(traffic.guessing("203.0.113.9", sessions=20), 21600)
# Source ports otherwise depend on how many connections other tests have made.
EVERY = [replace(one, src_port=port) for port, one in enumerate(FLOWS + RECORDED, 33000)]
ZEEK, AWS = renderers.zeek(EVERY[: len(FLOWS)]), renderers.aws(EVERY[len(FLOWS) :])
DAY, PERIOD = traffic.NOON_S // 86400, traffic.NOON_S // 21600
KILLS = 4


def released(folder, name="format-1-watching.db", *statements):
    folder.mkdir(exist_ok=True)
    shutil.copy(STORED / name, folder / "state.db")
    with closing(sqlite3.connect(folder / "state.db", isolation_level=None)) as database:
        for statement in statements:
            database.execute(statement)
    return folder


def unpaired(content):
    return list(FlowReader(source(content), ReadOptions()).unpaired())


def everything(history, table):
    return [frame for day in history.days(table) for frame in history.read(table, day)]


def test_contacts_are_as_they_would_be_summarised_now(tmp_path):
    summariser = Summariser(hosts := Hosts(), AddressSet([]))
    for batch in unpaired(ZEEK):
        summariser.add(batch)
    with State(released(tmp_path)) as state:
        history = History(state)
    assert history.days(Table.CONTACTS) == [DAY, DAY + 1]
    for day in (DAY, DAY + 1):
        new = summariser.contacts(day, range(BUCKETS))
        new = hosts.named(new).with_columns(hosts.listed["bucket"].gather(new["src_host"]))
        (moved,) = history.read(Table.CONTACTS, day)
        assert dict(moved.schema) == dict(new.schema)
        # Format 1 kept no largest reply, nor how far a refused session got. The VPC log told it the server's account.
        new = new.with_columns(login_refusals=pl.col("login_refusals") + pl.col("key_exchanges"))
        compared = pl.exclude("largest_reply_bytes", "key_exchanges", "dst_scope")
        assert same([moved["bucket", "src_ip"].unique()], new["bucket", "src_ip"].unique())
        assert same([hosts.named(merged(hosts, [hosts.numbered(moved)]))], new.select(compared).drop("bucket"))


def test_waiting_records_are_filed_by_period_and_the_site_by_day(tmp_path):
    with State(released(tmp_path)) as state:
        history = History(state)
        assert state.note("unpaired_periods") == [PERIOD, PERIOD + 1] and not state.has_table("frames")
    assert history.parts(Table.RECORDS, DAY) == [f"period-{PERIOD}", f"period-{PERIOD + 1}"]
    records = pl.concat(unpaired(AWS))
    assert same(everything(history, Table.RECORDS), records)
    site = with_text_addresses(*history.read(Table.SITE, DAY))
    account = records["account_id"][0]
    assert (account, traffic.SERVER, "eni-0aa11111") in site["scope", "ip", "interface_id"].rows()
    assert history.read(Table.CONTACTS, DAY)[0]["src_scope", "dst_scope"].unique().rows() == [(None, account)]


def test_open_flows_become_contacts_and_flagged_ones_name_their_model(tmp_path):
    copy = "INSERT INTO frames (name, parquet) SELECT '{}', parquet FROM frames WHERE name = 'contacts'"
    copies = map(copy.format, ["open flows", "flagged by boost 12ab as brute_force"])
    with State(released(tmp_path, "format-1.db", *copies)) as state:
        history = History(state)
    assert pl.concat(everything(history, Table.CONTACTS))["flows"].sum() == 2 * 45
    (flagged,) = everything(history, Table.FLAGGED)
    assert flagged.group_by("model", "family").agg(pl.sum("flows")).rows() == [("boost 12ab", "brute_force", 45)]


@pytest.mark.parametrize(
    "piece", ["substr(parquet, 1, 99)", "'nonsense'", "(SELECT parquet FROM frames WHERE name = 'site')"]
)
def test_a_damaged_piece_is_dropped_and_the_rest_is_moved(tmp_path, piece):
    damage = f"UPDATE frames SET parquet = {piece} WHERE name = 'contacts'"
    with State(released(tmp_path, "format-1-watching.db", damage)) as state:
        history = History(state)
        assert "'contacts' are lost" in state.pairs("SELECT actor, detail FROM audit")["history"]
    assert history.days(Table.CONTACTS) == [] and history.days(Table.RECORDS) == [DAY]


def test_overwritten_pages_lose_only_the_traffic(tmp_path):
    overwrite_table(released(tmp_path), "frames")
    with State(tmp_path) as state:
        assert History(state).days(Table.CONTACTS) == [] and not state.has_table("frames")
        assert state.value("SELECT count(*) FROM findings") == 3


def what_must_be_kept(folder):
    queries = [
        "SELECT id, key, level, first_us, last_us, flows, verdict, comment, document FROM findings JOIN evidence USING (id)",
        "SELECT id, network, status, expires_s FROM blocks",
        # That rule names an unknown kind, so it matched nothing.
        "SELECT id, kind, source, target, port, reason FROM suppressions WHERE kind != 'portscan'",
        *(f"SELECT * FROM {table}" for table in ("audit", "outbox", "positions", "hosts")),
    ]
    with closing(sqlite3.connect(folder / "state.db")) as database:
        return [sorted(database.execute(query), key=repr) for query in queries]


@pytest.mark.parametrize("name", ["format-1.db", "format-1-reviewed.db", "format-1-watching.db"])
def test_everything_else_is_kept(tmp_path, name):
    before = what_must_be_kept(released(tmp_path, name))
    with State(tmp_path) as state:
        History(state)
        assert state.value("SELECT min(is_migrated) FROM findings") == 1
    assert what_must_be_kept(tmp_path) == before


MIGRATE_EACH = """
import sys
from flowwarden.history.history import History
from flowwarden.state.database import State
for folder in sys.argv[1:]:
    with State(folder) as state:
        History(state)
    print(flush=True)
"""


def test_a_kill_at_any_moment_loses_and_doubles_nothing(tmp_path):
    def migrated(folder):
        with State(folder) as state:
            history = History(state)
            rows = {
                table: pl.concat(everything(history, table)) for table in (Table.CONTACTS, Table.RECORDS, Table.SITE)
            }
            rows = {table: sorted(frame.rows(), key=repr) for table, frame in rows.items()}
            return rows, state.note("unpaired_periods"), len(files_in(folder)), what_must_be_kept(folder)

    chance, expected = random.Random(0), migrated(released(tmp_path / "whole"))
    for kill in range(KILLS):
        folders = [released(tmp_path / f"{kill}-{number}") for number in range(6)]
        with subprocess.Popen([sys.executable, "-c", MIGRATE_EACH, *folders], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(chance.uniform(0, 0.15))
            process.kill()
        assert all(migrated(folder) == expected for folder in folders)
