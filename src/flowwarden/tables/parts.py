"""A table in parts that can be worked on one by one. Here they go to threads; in Spark, to executors."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Protocol, TypeVar

import polars as pl

from flowwarden.tables.spill import Load, Partitions, Shelf
from flowwarden.threads import in_threads

Result = TypeVar("Result")
Change = Callable[[pl.DataFrame], pl.DataFrame]


class Parts(Protocol):
    """No function is given a part without rows. Functions may run elsewhere, so they must change nothing here."""

    def map(self, work: Callable[[pl.DataFrame], Result]) -> Iterable[Result]:
        """The results, which must be small."""

    def then(self, change: Change) -> "Parts":
        """Each part changed, anew whenever it is needed."""

    def sifted(self, work: Callable[[pl.DataFrame], tuple[Result, pl.DataFrame]]) -> tuple[list[Result], "Parts"]:
        """For work that gives a small result and a new part: the results, and those parts, which are kept."""

    def regrouped(self, key: pl.Expr) -> "Parts":
        """The same rows, in parts that each hold every row of their keys."""


class LocalParts:
    def __init__(self, loads: Callable[[], Iterable[Load]]) -> None:
        self._loads = loads

    @classmethod
    def of(cls, *frames: pl.DataFrame) -> "LocalParts":
        return cls(lambda: [frame.clone for frame in frames])

    def map(self, work: Callable[[pl.DataFrame], Result]) -> Iterator[Result]:
        tasks = (partial(_worked_on, load, work) for load in self._loads())
        return (result for results in in_threads(tasks) for result in results)

    def then(self, change: Change) -> "LocalParts":
        return LocalParts(lambda: (partial(_changed, load, change) for load in self._loads()))

    def sifted(self, work: Callable[[pl.DataFrame], tuple[Result, pl.DataFrame]]) -> tuple[list[Result], "LocalParts"]:
        shelf = Shelf()

        def shelved(part: pl.DataFrame) -> tuple[Result, Load]:
            result, kept = work(part)
            return result, shelf.put(kept)

        done = list(self.map(shelved))
        loads = [load for _, load in done]
        return [result for result, _ in done], LocalParts(lambda: loads)

    def regrouped(self, key: pl.Expr) -> "LocalParts":
        partitions = Partitions(key)
        list(self.map(partitions.add))
        return LocalParts(partitions.loads)


def _worked_on(load: Load, work: Callable[[pl.DataFrame], Result]) -> list[Result]:
    return [work(part)] if len(part := load()) else []


def _changed(load: Load, change: Change) -> pl.DataFrame:
    return change(part) if len(part := load()) else part


def gathered(parts: Parts, work: Change) -> pl.DataFrame:
    """The small tables that `work` makes of the parts, as one. It has no columns if there are no parts."""
    return pl.concat(list(parts.map(work)) or [pl.DataFrame()], how="diagonal_relaxed")
