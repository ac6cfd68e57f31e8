"""Work in parts that can be done one by one. Here they go to threads; in Spark, to executors."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Protocol, TypeVar

from flowwarden.threads import in_threads

Part = TypeVar("Part", covariant=True)
Result = TypeVar("Result")
Kept = TypeVar("Kept")


class Parts(Protocol[Part]):
    """Functions may run in other processes, so they must change nothing here."""

    def map(self, work: Callable[[Part], Result]) -> Iterable[Result]:
        """The results, which must be small."""

    def transform(self, change: Callable[[Part], Result]) -> "Parts[Result]":
        """Each part changed, anew whenever it is needed."""

    def map_and_persist(self, work: Callable[[Part], tuple[Result, Kept]]) -> tuple[list[Result], "Parts[Kept]"]:
        """For work that gives a small result and a new part: the results, and those parts."""


class LocalParts(Parts[Part]):
    def __init__(self, loads: Callable[[], Iterable[Callable[[], Part]]]) -> None:
        self._loads = loads

    @staticmethod
    def of(parts: Iterable[Result]) -> "LocalParts[Result]":
        loads = [partial(_itself, part) for part in parts]
        return LocalParts(lambda: loads)

    def map(self, work: Callable[[Part], Result]) -> Iterator[Result]:
        return in_threads(partial(_changed, load, work) for load in self._loads())

    def transform(self, change: Callable[[Part], Result]) -> Parts[Result]:
        return LocalParts(lambda: (partial(_changed, load, change) for load in self._loads()))

    def map_and_persist(self, work: Callable[[Part], tuple[Result, Kept]]) -> tuple[list[Result], Parts[Kept]]:
        done = list(self.map(work))
        return [result for result, _ in done], LocalParts.of(kept for _, kept in done)


def _itself(part: Result) -> Result:
    return part


def _changed(load: Callable[[], Kept], change: Callable[[Kept], Result]) -> Result:
    return change(load())
