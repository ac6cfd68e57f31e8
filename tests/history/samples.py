"""Seeded rows for the history's tables."""

import sqlite3
from contextlib import closing

import numpy as np
import polars as pl

from flowwarden.model import contact
from flowwarden.model.addresses import parse_addresses
from flowwarden.model.flow import TIME
from flowwarden.model.hosts import Hosts

DAY = 19_832  # 2024-04-19


def addresses(*texts):
    return parse_addresses(pl.Series(texts))


def some_addresses(chance, rows, hosts):
    texts = [f"10.0.{n // 256}.{n % 256}" if n % 5 else f"2001:db8::{n:x}" for n in range(hosts)]
    return addresses(*texts).gather(chance.integers(0, hosts, rows))


def contacts(rows=500, day=DAY, seed=0, hosts=200):
    chance, numbering = np.random.default_rng(seed), Hosts()
    columns = {name: chance.integers(0, 3, rows) for name in contact.SCHEMA}
    scopes = pl.Series(["vpc-1", "vpc-2", None], dtype=pl.Categorical)
    for end in ("src_host", "dst_host"):
        columns[end] = numbering.numbers(
            some_addresses(chance, rows, hosts), scopes.gather(chance.integers(0, 3, rows))
        )
    columns["minute"] = day * contact.DAY_MINUTES + chance.integers(0, contact.DAY_MINUTES, rows)
    columns["first_us"] = columns["minute"] * contact.MINUTE_US + chance.integers(0, contact.MINUTE_US, rows)
    columns["last_us"] = columns["first_us"] + chance.integers(0, 2, rows) * 10**6
    columns["end_us"] = columns["last_us"] + chance.integers(0, 10**9, rows)
    columns["seconds"] = 1 << np.where(chance.random(rows) < 0.8, columns["first_us"] // 10**6 % 60, 59)
    frame = pl.DataFrame(columns).cast(contact.SCHEMA)
    return numbering.named(frame).with_columns(bucket=numbering.listed["bucket"].gather(frame["src_host"]))


def flows(rows=500, seed=0, days=2):
    chance = np.random.default_rng(seed)
    start = pl.Series(DAY * contact.DAY_US + chance.integers(0, days * contact.DAY_US, rows)).cast(TIME)
    return pl.DataFrame(
        {
            "start": start,
            "end": start.dt.offset_by("3s"),
            "src_ip": some_addresses(chance, rows, 50),
            "src_port": pl.Series(chance.integers(1024, 2**16, rows), dtype=pl.UInt16),
            "dst_ip": some_addresses(chance, rows, 50),
            "dst_port": pl.Series(chance.choice([22, 443], rows), dtype=pl.UInt16),
            "protocol": pl.Series(np.full(rows, 6), dtype=pl.UInt8),
        }
    )


def same(frames, expected):
    """Equal rows and types, in any order."""
    found = pl.concat(frames, how="diagonal").select(expected.columns)
    return found.schema == expected.schema and sorted(found.rows(), key=repr) == sorted(expected.rows(), key=repr)


def commit(state, history):
    with state.transaction():
        history.commit()
    history.after_commit()


def overwrite_table(folder, table):
    with closing(sqlite3.connect(path := folder / "state.db")) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table]).fetchone()
        (size,) = database.execute("PRAGMA page_size").fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))


def files_in(folder):
    return sorted(folder.rglob("*.parquet"))
