"""What flows show about the network as a whole: its own addresses and their cloud resources."""

import numpy as np
import polars as pl

from flowwarden.ingest.flow_ends import End
from flowwarden.ingest.origins import NO_ID, resource_codes
from flowwarden.ingest.paired import DST, SRC, Columns, Paired
from flowwarden.kernels import Array, Record, kernel, step
from flowwarden.model.contact import DAY_US
from flowwarden.model.flow import RESOURCE_COLUMNS, optional
from flowwarden.model.hosts import Hosts, mixed
from flowwarden.tables.row_buffer import RowBuffer

# `ids` are the codes of the resource columns.
_SIGHTING = np.dtype(
    [("day", "i4"), ("host", "u4"), ("ids", "u4", len(RESOURCE_COLUMNS)), ("is_marked", "?")], align=True
)
_ID_COLUMNS = len(RESOURCE_COLUMNS)
_MAX_RECENT, _VACANT = 2**17, -1
# Any large odd number.
_DIGEST_FACTOR = 1_000_000_007


class SiteHosts:
    """Any thread may use it."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self._sightings = RowBuffer(_SIGHTING, keys_a_group=1)
        # Codes last as long as some column has their type.
        self._coded = pl.Series(dtype=pl.Categorical)

    def add(self, flows: pl.DataFrame, start_us: Array, sources: End, targets: End) -> None:
        present = set(flows.columns)
        names = [name for name in RESOURCE_COLUMNS if name in present]
        if not names and not present & {"src_local", "dst_local"}:
            return
        src_local, dst_local = optional(flows, "src_local"), optional(flows, "dst_local")
        has_ids = pl.any_horizontal(False, pl.col(names).is_not_null())
        columns = flows.with_columns(
            pl.col(names).cast(self._coded.dtype),
            src_local.fill_null(False),
            dst_local.fill_null(False),
            # Where an interface logs one private pair only, either could be it, and the ids help for both.
            is_unsure=has_ids & src_local.is_null() & dst_local.is_null(),
        )
        ids = resource_codes(map(columns.get_column, names), len(flows))
        for end, mark in [(sources, "src_local"), (targets, "dst_local")]:
            self._add(start_us, end, columns[mark].to_numpy(), columns["is_unsure"].to_numpy(), ids)

    def add_paired(self, paired: Paired, hosts: Array) -> None:
        """`hosts` are those of its `ends`."""
        columns, flows = paired.columns, np.empty(len(paired.columns.origin), np.int64)
        flows = flows[: _list_unlike_the_last(columns, flows)]
        ids = paired.origins.resource_codes.take(columns.origin.take(flows), axis=1)
        has_ids, is_local = (ids != NO_ID).any(axis=0), columns.is_local.take(flows, axis=1)
        start_us, is_unsure = columns.start_us.take(flows), has_ids & ~is_local.any(axis=0)
        for ends, is_marked in zip(columns.ends.take(flows, axis=1), is_local, strict=True):
            self._add(start_us, End(hosts.take(ends), paired.ends.is_private[ends]), is_marked, is_unsure, ids)

    def _add(self, start_us: Array, end: End, is_marked: Array, is_unsure: Array, ids: Array) -> None:
        chosen = np.flatnonzero(is_marked | (is_unsure & end.is_private)).view(np.uint64)
        recent = np.full(min(2 << len(chosen).bit_length(), _MAX_RECENT), _VACANT, np.int32)
        sightings = np.empty(len(chosen), _SIGHTING)
        sightings = sightings[: _sight(chosen, start_us, end.host, is_marked, ids, recent, sightings)]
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
            pl.when(codes != NO_ID).then(codes).cat.to(self._coded.dtype).cast(pl.String),
        ).sort(pl.all())


@kernel
def _list_unlike_the_last(columns: Columns, flows: Array) -> int:
    """The flows of a pair of hosts come together, and most show nothing that the one before did not."""
    count, last = 0, (-1, -1, -1, False, False)
    for flow in range(len(flows)):
        ends, origin, day = (
            np.int64(columns.ends[SRC, flow]),
            np.int64(columns.origin[flow]),
            columns.start_us[flow] // DAY_US,
        )
        shown = ends, origin, day, columns.is_local[SRC, flow], columns.is_local[DST, flow]
        flows[count] = flow
        count += 0 if shown == last else 1
        last = shown
    return count


@kernel
def _sight(
    chosen: Array, start_us: Array, hosts: Array, marks: Array, ids: Array, recent: Array, sightings: Array
) -> int:
    """Returns how many it wrote. It leaves out most repeats: `recent` holds the last sighting with each hash."""
    count = latest = 0
    for flow in chosen:
        day, host, is_marked = start_us[flow] // DAY_US, hosts[flow], marks[flow]
        if count and _is_same(sightings[latest], day, host, is_marked, ids, flow):
            continue
        digest = np.uint64(day) * np.uint64(_DIGEST_FACTOR) + np.uint64(host)
        for column in range(_ID_COLUMNS):
            digest = digest * np.uint64(_DIGEST_FACTOR) + np.uint64(ids[column, flow])
        slot = mixed(digest) & np.uint64(len(recent) - 1)
        latest = recent[slot]
        if latest != _VACANT and _is_same(sightings[latest], day, host, is_marked, ids, flow):
            continue
        new = sightings[count]
        new.day, new.host, new.is_marked = day, host, is_marked
        for column in range(_ID_COLUMNS):
            new.ids[column] = ids[column, flow]
        recent[slot] = latest = count
        count += 1
    return count


@step
def _is_same(sighting: Record, day: int, host: int, is_marked: bool, ids: Array, flow: int) -> bool:
    is_same = (sighting.day == day) & (sighting.host == host) & (sighting.is_marked == is_marked)
    for column in range(_ID_COLUMNS):
        is_same &= sighting.ids[column] == ids[column, flow]
    return is_same
