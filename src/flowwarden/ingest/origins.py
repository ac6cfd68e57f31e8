"""A record's origin is all that it says in words: who logged it, and how it is labelled. Rows hold it as a number."""

from collections.abc import Iterable
from hashlib import blake2b
from threading import Lock
from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.ingest.words import numbered
from flowwarden.kernels import Array
from flowwarden.model.flow import OUTCOME, RESOURCE_COLUMNS
from flowwarden.model.labels import BENIGN, family_of

# The outcomes are listed from the furthest that an attempt can get.
OUTCOMES = OUTCOME.categories.to_list()
NO_OUTCOME = len(OUTCOMES)
NO_LABEL = NO_INTERFACE = 0
NO_ID = 2**32 - 1
# `rank`, `observer`, `scope` and `label` are places in an order of the texts, so they compare alike in every process.
ORIGIN = np.dtype(
    [
        ("interface_hash", "u8"),
        *((name, "u4") for name in ("rank", "observer", "scope", "label")),
        ("outcome", "u1"),
        # Logged on the way, as by a Transit Gateway, so that its scope need not be either end's.
        ("is_transit", "?"),
    ],
    align=True,
)
_COLUMNS = ("observer", *RESOURCE_COLUMNS, "label", "outcome")
_Origin = tuple[str | None, ...]


class OriginTable(NamedTuple):
    rows: Array
    # Those of the resource columns that any origin has, a row for each origin.
    resources: list[pl.Series]
    resource_codes: Array
    # These begin with null.
    scopes: pl.Series
    labels: pl.Series
    scope_hashes: Array
    observer_count: int
    has_several_scopes: bool


class Origins:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._numbers: dict[_Origin, int] = {}

    def numbers(self, records: pl.DataFrame) -> Array:
        columns = [records[name] for name in _COLUMNS if name in records.columns]
        kinds, firsts = np.zeros(len(records), np.uint32), np.zeros(1, np.uint32)
        for column in columns:
            codes = (column.cast(pl.Categorical) if column.dtype == pl.String else column).to_physical()
            lowest, highest = codes.min(), codes.max()
            if isinstance(lowest, int) and isinstance(highest, int) and (lowest < highest or codes.has_nulls()):
                # Each kind so far is divided by this column's values, and by null. No word may be 0.
                words = np.add(
                    (codes.fill_null(highest + 1) if codes.has_nulls() else codes).to_numpy(), 1, dtype=np.uint64
                )
                if len(firsts) > 1:
                    words |= kinds.astype(np.uint64) << 32
                kinds, firsts = numbered(words, max_distinct=len(firsts) * (highest - lowest + 2))
        texts = {column.name: column[firsts].to_list() for column in columns}
        origins = zip(*(texts.get(name, [None] * len(firsts)) for name in _COLUMNS), strict=True)
        with self._lock:
            known = [self._numbers.setdefault(origin, len(self._numbers)) for origin in origins]
        return pl.Series(known, dtype=pl.UInt32)[pl.Series(kinds)].to_numpy()

    def table(self) -> OriginTable:
        origins = list(self._numbers)
        texts = {name: [origin[place] for origin in origins] for place, name in enumerate(_COLUMNS)}
        scopes = [vpc or account for vpc, account in zip(texts["vpc_id"], texts["account_id"], strict=True)]
        sensors = list(zip(texts["observer"], texts["interface_id"], texts["instance_id"], scopes, strict=True))
        scope_names = [None, *sorted(set(scopes) - {None})]  # type: ignore[type-var]
        # Of the labels of one side's records, an attack wins.
        labels = [None, *sorted({one for one in texts["label"] if one is not None}, key=_attacks_last)]
        observers = [(observer or interface or "", scope or "") for observer, interface, _, scope in sensors]
        rows = np.zeros(len(origins), ORIGIN)
        rows["rank"] = _places(origins, sorted(origins, key=repr))
        rows["observer"] = _places(observers, sorted(set(observers)))
        rows["scope"] = _places(scopes, scope_names)
        rows["label"] = _places(texts["label"], labels)
        rows["outcome"] = _places(texts["outcome"], [*OUTCOMES, None])
        rows["interface_hash"] = _hashes(texts["interface_id"])
        rows["is_transit"] = [
            not scope or (bool(observer) and not interface and not instance)
            for observer, interface, instance, scope in sensors
        ]
        resources = [pl.Series(name, texts[name], pl.Categorical) for name in RESOURCE_COLUMNS if any(texts[name])]
        return OriginTable(
            rows,
            resources,
            resource_codes(resources, len(rows)),
            pl.Series(scope_names, dtype=pl.Categorical),
            pl.Series("label", labels, pl.String),
            _hashes(scope_names),
            len(set(observers)),
            len(set(scopes)) > 1,
        )


def resource_codes(resources: Iterable[pl.Series], count: int) -> Array:
    """A row for each of `RESOURCE_COLUMNS`, with the codes of its categories or `NO_ID`."""
    table = np.full((len(RESOURCE_COLUMNS), count), NO_ID, np.uint32)
    for column in resources:
        table[RESOURCE_COLUMNS.index(column.name)] = column.to_physical().fill_null(NO_ID).to_numpy()
    return table


def _attacks_last(label: str) -> tuple[bool, str]:
    return family_of(label) not in (BENIGN, None), label


def _places(values: list, order: list) -> list[int]:
    places = {value: place for place, value in enumerate(order)}
    return [places[value] for value in values]


def _hashes(texts: list[str | None]) -> Array:
    """The same in every process, and 0 for no text."""
    digests = (b"" if text is None else blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.array([int.from_bytes(digest) for digest in digests], np.uint64)
