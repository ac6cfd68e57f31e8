"""What flows show about the network as a whole: its own addresses and their cloud resources."""

from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.ingest.flow_counts import UNKNOWN, optional_at
from flowwarden.ingest.flow_ends import End
from flowwarden.kernels import Array, kernel, step
from flowwarden.model.contact import DAY_US
from flowwarden.model.flow import RESOURCE_COLUMNS
from flowwarden.model.hosts import Hosts, mixed
from flowwarden.tables.row_buffer import RowBuffer

# `ids` are the codes of the resource columns.
_SIGHTING = np.dtype(
    [("day", "i4"), ("host", "u4"), ("ids", "u4", len(RESOURCE_COLUMNS)), ("is_marked", "?")], align=True
)
_NO_ID = 2**32 - 1
_MAX_RECENT = 2**17
# Any large odd number.
_DIGEST_FACTOR = 1_000_000_007


class _Ids(NamedTuple):
    """The resource columns that a batch has: a row of codes for each, and its place among `RESOURCE_COLUMNS`."""

    codes: Array
    places: Array


class SiteHosts:
    """Any thread may use it."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self._sightings = RowBuffer(_SIGHTING)
        # Codes last as long as some column has their type.
        self._coded = pl.Series(dtype=pl.Categorical)

    def add(self, flows: pl.DataFrame, start_us: Array, sources: End, targets: End) -> None:
        present = set(flows.columns)
        names = [name for name in RESOURCE_COLUMNS if name in present]
        marks = [name for name in ("src_local", "dst_local") if name in present]
        if not names and not marks:
            return
        columns = flows.select(
            pl.col(names).cast(self._coded.dtype).to_physical().fill_null(_NO_ID),
            pl.col(marks).cast(pl.Int8).fill_null(UNKNOWN),
        )
        codes = np.array([columns[name].to_numpy() for name in names], np.uint32).reshape(len(names), len(flows))
        ids = _Ids(codes, np.array([RESOURCE_COLUMNS.index(name) for name in names], np.int64))
        src_local, dst_local = (
            columns[name].to_numpy() if name in marks else np.empty(0, np.int8) for name in ("src_local", "dst_local")
        )
        for end, own, other in [(sources, src_local, dst_local), (targets, dst_local, src_local)]:
            recent = np.full(min(2 << len(flows).bit_length(), _MAX_RECENT), UNKNOWN, np.int32)
            sightings = np.empty(len(flows), _SIGHTING)
            sightings = sightings[: _sight(start_us, end, own, other, ids, recent, sightings)]
            self._sightings.add(sightings, sightings["day"].astype(np.int64))

    def of_day(self, day: int) -> pl.DataFrame:
        sightings = self._sightings.take(range(day, day + 1))
        columns = {name: sightings[name] for name in ("host", "is_marked")}
        columns |= {name: sightings["ids"][:, place] for place, name in enumerate(RESOURCE_COLUMNS)}
        distinct = pl.DataFrame({name: np.ascontiguousarray(values) for name, values in columns.items()}).unique()
        codes = pl.col(RESOURCE_COLUMNS)
        named = self._hosts.listed.select("scope", "ip")[distinct["host"]].hstack(distinct.drop("host"))
        return named.with_columns(
            pl.col("scope").cast(pl.String),
            pl.when(codes != _NO_ID).then(codes).cat.to(self._coded.dtype).cast(pl.String),
        ).sort(pl.all())


@kernel
def _sight(start_us: Array, end: End, own: Array, other: Array, ids: _Ids, recent: Array, sightings: Array) -> int:
    """Returns how many it wrote. It leaves out most repeats: `recent` holds the last sighting with each hash."""
    count = 0
    for flow in range(np.uint64(len(start_us))):
        is_marked = optional_at(own, flow) == 1
        # Where an interface logs one private pair only, either could be it, and the ids help for both.
        is_unsure = optional_at(own, flow) == UNKNOWN and optional_at(other, flow) == UNKNOWN
        if not (is_marked or (is_unsure and _has_ids(ids, flow) and end.is_private[flow])):
            continue
        day, host = start_us[flow] // DAY_US, end.host[flow]
        digest = mixed(np.uint64(day)) + np.uint64(host)
        for column in range(len(ids.places)):
            digest = digest * np.uint64(_DIGEST_FACTOR) + np.uint64(ids.codes[column, flow])
        slot = mixed(digest) & np.uint64(len(recent) - 1)
        if recent[slot] != UNKNOWN:
            last = sightings[recent[slot]]
            is_same = (last.day == day) & (last.host == host) & (last.is_marked == is_marked)
            for column in range(len(ids.places)):
                is_same &= last.ids[ids.places[column]] == ids.codes[column, flow]
            if is_same:
                continue
        new = sightings[count]
        new.day, new.host, new.is_marked = day, host, is_marked
        for place in range(len(new.ids)):
            new.ids[place] = _NO_ID
        for column in range(len(ids.places)):
            new.ids[ids.places[column]] = ids.codes[column, flow]
        recent[slot] = count
        count += 1
    return count


@step
def _has_ids(ids: _Ids, flow: int) -> bool:
    has_ids = False
    for column in range(len(ids.places)):
        has_ids |= ids.codes[column, flow] != _NO_ID
    return has_ids
