"""A host is a scope and an address. Within one process, kernels know it by a dense number."""

import os
from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from flowwarden.kernels import Array, Record, kernel, step
from flowwarden.model.addresses import AddressSet, from_halves, halves

# Public addresses have no scope, and nor have those of an input that names none.
NO_SCOPE = 0
# Contacts are filed under their source's bucket, so that part of a day can be judged alone. It is part of the format.
BUCKETS = 64
# `hash` is of the address alone, and is the same in every process and release.
HOST = np.dtype([("high", "u8"), ("low", "u8"), ("hash", "u8"), ("scope", "u4"), ("bucket", "u1")], align=True)
_FIRST_CAPACITY, _MAX_RECENT, _VACANT = 2**10, 2**15, 2**32 - 1


class Hosts:
    """Any thread may use it. Numbers depend on the order of arrival, so no result may depend on their order."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._table, self._count = np.empty(_FIRST_CAPACITY, HOST), 0
        self._slots = np.full(2 * _FIRST_CAPACITY, _VACANT, np.uint32)
        # Whoever chooses the addresses must not be able to choose their slots.
        self._seed = np.uint64(int.from_bytes(os.urandom(8)))
        self._scope_numbers: dict[str | None, int] = {None: NO_SCOPE}
        self._listed = pl.DataFrame()
        self._among: WeakKeyDictionary[AddressSet, Array] = WeakKeyDictionary()

    def __len__(self) -> int:
        return self._count

    @property
    def table(self) -> Array:
        """A `HOST` for each number so far."""
        with self._lock:
            return self._table[: self._count]

    def scope_number(self, name: str | None) -> int:
        with self._lock:
            return self._scope_numbers.setdefault(name, len(self._scope_numbers))

    def scope_ranks(self) -> Array:
        """For each scope's number, its place in the order of their names."""
        with self._lock:
            return np.array([name or "" for name in self._scope_numbers]).argsort(kind="stable").argsort()

    def numbers(self, addresses: pl.Series, scopes: pl.Series | None = None) -> Array:
        """No address may be null."""
        if scopes is None or scopes.null_count() == len(scopes):
            return self.numbers_of(*halves(addresses), np.zeros(len(addresses), np.uint32))
        names = scopes.unique().drop_nulls()
        known = [self.scope_number(name) for name in names]
        numbered = scopes.replace_strict(names, known, default=NO_SCOPE, return_dtype=pl.UInt32)
        return self.numbers_of(*halves(addresses), numbered.to_numpy())

    def numbers_of(self, high: Array, low: Array, scopes: Array) -> Array:
        # The table is too large for the processor's cache, and a batch names most of its hosts many times.
        places, rows = np.empty((2, len(low)), np.uint32)
        recent = np.zeros(min(2 << len(low).bit_length(), _MAX_RECENT), np.uint32)
        rows = rows[: _leave_out_repeats(high, low, scopes, self._seed, recent, rows, places)]
        numbers, done = np.empty(len(rows), np.uint32), 0
        with self._lock:
            while True:
                added, self._count = _number(
                    high, low, scopes, rows[done:], numbers[done:], self._table, self._count, self._slots, self._seed
                )
                if (done := done + added) == len(rows):
                    return numbers.take(places)
                self._grow()

    def _grow(self) -> None:
        table = np.empty(4 * len(self._table), HOST)
        table[: self._count] = self._table
        self._table, self._slots = table, np.full(2 * len(table), _VACANT, np.uint32)
        _refile(table[: self._count], self._slots, self._seed)

    @property
    def listed(self) -> pl.DataFrame:
        """`scope`, `ip`, `hash` and `bucket`, a row for each number so far."""
        with self._lock:
            if len(self._listed) < self._count or not self._listed.width:
                new = self._table[len(self._listed) : self._count]
                columns = {name: np.ascontiguousarray(new[name]) for name in HOST.names or ()}
                more = pl.DataFrame(
                    {
                        "scope": pl.Series(list(self._scope_numbers), dtype=pl.Categorical).gather(columns["scope"]),
                        "ip": from_halves(columns["high"], columns["low"]),
                        "hash": columns["hash"],
                        "bucket": columns["bucket"],
                    }
                )
                self._listed = pl.concat([self._listed, more], rechunk=True) if self._listed.width else more
            return self._listed

    def among(self, networks: AddressSet) -> Array:
        """For each number so far, whether its address is in these networks."""
        known, listed = self._among.get(networks, np.empty(0, bool)), self.listed
        if len(known) < len(listed):
            more = listed[len(known) :].select(networks.holds(pl.col("ip"))).to_series().to_numpy()
            known = self._among[networks] = np.append(known, more)
        return known

    def named(self, frame: pl.DataFrame) -> pl.DataFrame:
        """With `src_scope` and `src_ip` in place of `src_host`, and the same for `dst`: for files and other processes."""
        ends = [end for end in ("src", "dst") if f"{end}_host" in frame.columns]
        listed, numbers = self.listed, {f"{end}_host" for end in ends}
        names = [listed[name][frame[f"{end}_host"]].alias(f"{end}_{name}") for end in ends for name in ("scope", "ip")]
        return pl.DataFrame([*(column for column in frame.get_columns() if column.name not in numbers), *names])

    def numbered(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The reverse of `named`."""
        ends = [end for end in ("src", "dst") if f"{end}_ip" in frame.columns]
        columns = [pl.Series(f"{end}_host", self.numbers(frame[f"{end}_ip"], frame[f"{end}_scope"])) for end in ends]
        return frame.drop(f"{end}_{part}" for end in ends for part in ("scope", "ip")).with_columns(columns)


@step
def mixed(value: np.uint64) -> np.uint64:
    """SplitMix64's finaliser."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@step
def _first_slot(high: np.uint64, low: np.uint64, scope: np.uint32, seed: np.uint64) -> np.uint64:
    return mixed(low ^ mixed(high + seed * np.uint64(scope + 1)))


@step
def _is_host(host: Record, high: np.uint64, low: np.uint64, scope: np.uint32) -> bool:
    return (host.low == low) & (host.high == high) & (host.scope == scope)


@kernel
def _leave_out_repeats(
    high: Array, low: Array, scopes: Array, seed: np.uint64, recent: Array, rows: Array, places: Array
) -> int:
    """Lists the `rows` that differ from the latest with their hash, and where each row's host is in that list."""
    count, mask = np.uint32(0), np.uint64(len(recent) - 1)
    for row in range(np.uint32(len(low))):
        slot = (low[row] ^ high[row]) * (seed | np.uint64(1)) >> np.uint64(40) & mask
        rows[count], place = row, recent[slot]
        known = rows[place]
        is_new = (low[known] != low[row]) | (high[known] != high[row]) | (scopes[known] != scopes[row]) | (row == 0)
        places[row] = recent[slot] = count if is_new else place
        count = np.uint32(count + (1 if is_new else 0))
    return int(count)


@kernel
def _number(
    high: Array,
    low: Array,
    scopes: Array,
    rows: Array,
    numbers: Array,
    table: Array,
    count: int,
    slots: Array,
    seed: np.uint64,
) -> tuple[int, int]:
    """Goes on until the table is full. Returns how many rows it numbered, and the hosts now in the table."""
    mask = np.uint64(len(slots) - 1)
    # Most hosts are in their first slot. In loops without branches, the processor can wait for many at once.
    for at, row in enumerate(rows):
        numbers[at] = _first_slot(high[row], low[row], scopes[row], seed) & mask
    for at in range(len(rows)):
        numbers[at] = slots[numbers[at]]
    for at, row in enumerate(rows):
        is_same = _is_host(table[0 if numbers[at] == _VACANT else numbers[at]], high[row], low[row], scopes[row])
        numbers[at] = numbers[at] if is_same else _VACANT
    for at, row in enumerate(rows):
        if numbers[at] != _VACANT:
            continue
        slot = _first_slot(high[row], low[row], scopes[row], seed) & mask
        while slots[slot] != _VACANT and not _is_host(table[slots[slot]], high[row], low[row], scopes[row]):
            slot = (slot + np.uint64(1)) & mask
        if slots[slot] == _VACANT:
            if count == len(table):
                return at, count
            host = table[count]
            host.high, host.low, host.scope = high[row], low[row], scopes[row]
            host.hash = mixed(low[row] ^ mixed(high[row]))
            host.bucket = host.hash % np.uint64(BUCKETS)
            slots[slot] = count
            count += 1
        numbers[at] = slots[slot]
    return len(rows), count


@kernel
def _refile(table: Array, slots: Array, seed: np.uint64) -> None:
    mask = np.uint64(len(slots) - 1)
    for number in range(len(table)):
        host = table[number]
        slot = _first_slot(host.high, host.low, host.scope, seed) & mask
        while slots[slot] != _VACANT:
            slot = (slot + np.uint64(1)) & mask
        slots[slot] = number
