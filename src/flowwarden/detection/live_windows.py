"""Windows that can be judged again and again while summaries keep coming, and that forget to stay within a cap."""

from collections.abc import Sequence

import polars as pl

from flowwarden.detection import contacts
from flowwarden.detection.windows import Windows
from flowwarden.tables.parts import LocalParts, Parts

FORGOTTEN = "contacts forgotten early because the windows were full"
_KEPT_SHARE = 0.6
# A source with more than this share of the cap has been judged long since, and gets no preference.
_BULKY_SHARE = 0.02
_MOST_PIECES = 500


class LiveWindows(Windows):
    def __init__(self) -> None:
        self._frames: list[pl.DataFrame] = []
        self._is_merged = True
        # Summaries of flows that are not over. They count when judging, and are replaced, not added to.
        self.provisional: list[pl.DataFrame] = []
        self.unsaved: list[pl.DataFrame] = []
        self._saved_rows = self._saved_pieces = 0

    def __len__(self) -> int:
        return sum(map(len, self._frames))

    def add(self, summary: pl.DataFrame) -> None:
        self._frames.append(summary)
        self._is_merged = False
        self.unsaved.append(summary)
        if len(self._frames) > _MOST_PIECES:
            self.settled()

    def settled(self) -> pl.DataFrame:
        if not self._is_merged:
            self._frames, self._is_merged = [_merged(self._frames)], True
        return self._frames[0] if self._frames else pl.DataFrame()

    def merged(self) -> pl.DataFrame:
        self.settled()
        return _merged([*self._frames, *self.provisional]) if self.provisional else self.settled()

    def by_source(self) -> Parts:
        return LocalParts.of(self.merged())

    unmerged = by_source

    def of_sources(self, sources: pl.Series) -> pl.DataFrame:
        is_wanted = pl.col("src_ip").is_in(sources.implode())
        return _merged([frame.filter(is_wanted) for frame in [*self._frames, *self.provisional]])

    def forget_before(self, minute: int) -> None:
        self._frames = [frame.filter(pl.col("minute") >= minute) for frame in self._frames]

    def shrink(self, most_rows: int) -> int:
        """Forget contacts until there is room again, and return how many.

        The oldest go first, but a source that came back outlasts any number that came once, as forged ones do.
        """
        rows, kept = self.settled(), int(most_rows * _KEPT_SHARE)
        if len(rows) <= (most_rows + kept) // 2:
            return 0
        size = pl.len().over("src_ip")
        persistence = pl.when(size <= max(most_rows * _BULKY_SHARE, 100)).then(size.log(2).clip(0, 4) / 2).otherwise(0)
        worth = pl.col("end_us").rank("ordinal") / len(rows) + persistence + (pl.col("handshakes") > 0) / 2
        self._frames = [rows.filter(worth.rank("ordinal", descending=True) <= kept)]
        self._saved_pieces, self.unsaved = _MOST_PIECES, self._frames[:]
        return len(rows) - kept

    def restore(self, frames: Sequence[pl.DataFrame]) -> None:
        self._frames += frames
        self._is_merged &= not frames
        self._saved_rows, self._saved_pieces = len(self), len(frames)

    def to_save(self) -> tuple[pl.DataFrame, bool]:
        """What to store, and whether it adds to what is stored. Pieces are rewritten as one when they pile up."""
        is_piled = self._saved_pieces >= _MOST_PIECES or self._saved_rows > 2 * len(self) + 10_000
        if is_piled:
            return self.settled(), False
        return pl.concat(self.unsaved, how="diagonal") if self.unsaved else pl.DataFrame(), True

    def mark_saved(self, rows: int, was_added: bool) -> None:
        self._saved_rows = rows + self._saved_rows * was_added
        self._saved_pieces = bool(rows) + self._saved_pieces * was_added
        self.unsaved = []


def _merged(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return contacts.merge(pl.concat(frames, how="diagonal", rechunk=True))
