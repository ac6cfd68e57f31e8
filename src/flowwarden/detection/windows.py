"""Where summaries collect, in bounded memory, until they are judged."""

import polars as pl

from flowwarden.detection import contacts
from flowwarden.tables.parts import LocalParts, Parts
from flowwarden.tables.spill import Partitions

SOURCE = pl.col("src_ip")


class Windows:
    def __init__(self) -> None:
        self._summaries = Partitions(SOURCE)

    def add(self, summary: pl.DataFrame) -> None:
        self._summaries.add(summary)

    def unmerged(self) -> Parts:
        """Parts that each hold all rows of their sources. Sums and distinct counts need no merging. Adding ends here."""
        return LocalParts(self._summaries.loads)

    def by_source(self) -> Parts:
        return self.unmerged().then(contacts.merge)
