"""Where summaries collect, in bounded memory, until they are judged."""

from collections.abc import Iterator

import polars as pl

from flowwarden.detectors import contacts
from flowwarden.flows.spill import Partitions, Shelf


class Windows:
    def __init__(self) -> None:
        self._incoming = Partitions(pl.col("src_ip"))
        self._summaries = 0
        self._merged = Shelf()
        self._shelved: set[str] = set()

    def add(self, summary: pl.DataFrame) -> None:
        self._incoming.add(summary)
        self._summaries += 1

    def parts(self, key: str) -> Iterator[pl.DataFrame]:
        """Merged contacts, in parts that each hold all rows of their `src_ip` or `dst_ip`. Adding ends here."""
        key = key if self._incoming.spilled else "src_ip"
        if key not in self._shelved:
            for part in self._partitioned(key):
                self._merged.put(key, part)
            self._shelved.add(key)
        yield from self._merged.frames(key)

    def _partitioned(self, key: str) -> Iterator[pl.DataFrame]:
        if key == "src_ip":
            for part in self._incoming.drain():
                yield part if self._summaries == 1 else contacts.merge(part.lazy()).collect()
            return
        again = Partitions(pl.col(key))
        for part in self.parts("src_ip"):
            again.add(part)
        yield from again.drain()
