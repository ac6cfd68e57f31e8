"""Contacts as rules compute on them: NumPy columns, each gathered when it is first used."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from flowwarden.kernels import Array
from flowwarden.model.addresses import ADDRESS


class Contacts:
    """A column is an attribute. One that NumPy has no type for stays a Polars series."""

    def __init__(self, count: int, names: Iterable[str], fetch: Callable[[str], Any]) -> None:
        self._count, self._names, self._fetch = count, dict.fromkeys(names), fetch

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "Contacts":
        def fetch(name: str) -> Any:
            column = frame.get_column(name)
            is_plain = column.dtype == pl.Boolean or (column.dtype.is_numeric() and column.dtype != ADDRESS)
            return column.to_numpy() if is_plain else column

        return cls(len(frame), frame.columns, fetch)

    def __len__(self) -> int:
        return self._count

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_") or name not in self._names:
            raise AttributeError(f"contacts have no column {name!r}")
        column = vars(self)[name] = self._fetch(name)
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

    def take(self, rows: Array) -> "Contacts":
        return Contacts(len(rows), self._names, lambda name: self[name][rows])

    def then(self, later: "Contacts") -> "Contacts":
        return Contacts(len(self) + len(later), self._names, lambda name: np.concatenate([self[name], later[name]]))

    def with_columns(self, **columns: Array) -> "Contacts":
        return Contacts(
            len(self), [*self._names, *columns], lambda name: columns[name] if name in columns else self[name]
        )

    def frame(self, *names: str) -> pl.DataFrame:
        """Of all columns, if none is named."""
        return pl.DataFrame([pl.Series(name, self[name]) for name in names or self._names])
