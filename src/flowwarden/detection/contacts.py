"""Contacts as rules compute on them: NumPy columns, each gathered when it is first used."""

from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl

from flowwarden.kernels import Array
from flowwarden.model.addresses import ADDRESS

_FEW_ROWS_FACTOR = 8
# Gives a column by its name: these rows of it, or all.
Fetch = Callable[[str, Array | None], Any]


class Contacts:
    """A column is an attribute. One that NumPy has no type for stays a Polars series."""

    def __init__(self, count: int, names: Iterable[str], fetch: Fetch) -> None:
        self._count, self._names, self._fetch = count, dict.fromkeys(names), fetch

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "Contacts":
        @cache
        def whole(name: str) -> Any:
            column = frame.get_column(name)
            is_plain = column.dtype == pl.Boolean or (column.dtype.is_numeric() and column.dtype != ADDRESS)
            return column.to_numpy() if is_plain else column

        return cls(len(frame), frame.columns, lambda name, rows: _taken(whole(name), rows))

    def __len__(self) -> int:
        return self._count

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_") or name not in self._names:
            raise AttributeError(f"contacts have no column {name!r}")
        column = vars(self)[name] = self._fetch(name, None)
        return column

    def __getitem__(self, name: str) -> Array:
        return getattr(self, name)

    @cached_property
    def failed(self) -> Array:
        return self.refused + self.unanswered

    @cached_property
    def failed_or_empty(self) -> Array:
        return self.failed + self.no_payload

    @cached_property
    def was_served(self) -> Array:
        return self.connections > self.failed_or_empty

    @cached_property
    def is_outbound(self) -> Array:
        return self.src_local & ~self.dst_local

    def _some(self, name: str, rows: Array | None) -> Any:
        """A few rows are taken from where the column came, without making the rest of it."""
        if rows is None or name in vars(self) or len(rows) * _FEW_ROWS_FACTOR > len(self):
            return _taken(self[name], rows)
        return self._fetch(name, rows)

    def take(self, taken: Array) -> "Contacts":
        return Contacts(len(taken), self._names, lambda name, rows: self._some(name, _taken(taken, rows)))

    def then(self, later: "Contacts") -> "Contacts":
        def fetch(name: str, rows: Array | None) -> Array:
            if rows is None:
                return np.concatenate([self._fetch(name, None), later[name]])
            is_later = rows >= len(self)
            earlier = self._some(name, rows[~is_later])
            column = np.empty(len(rows), earlier.dtype)
            column[~is_later], column[is_later] = earlier, later._some(name, rows[is_later] - len(self))
            return column

        return Contacts(len(self) + len(later), self._names, fetch)

    def with_columns(self, **columns: Array) -> "Contacts":
        def fetch(name: str, rows: Array | None) -> Any:
            return _taken(columns[name], rows) if name in columns else self._some(name, rows)

        return Contacts(len(self), [*self._names, *columns], fetch)

    def frame(self, *names: str) -> pl.DataFrame:
        """Of all columns, if none is named."""
        return pl.DataFrame([pl.Series(name, self[name]) for name in names or self._names])


def _taken(column: Any, rows: Array | None) -> Any:
    if rows is None:
        return column
    return column.take(rows) if isinstance(column, np.ndarray) else column[rows]
