"""How far each stream has been read, by whichever feed.

A stream is known by how it begins, so renaming, copying or compressing it changes nothing, even into another source.
"""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from threading import Condition
from typing import Any, ClassVar

import numpy as np

from flowwarden.inputs.feeds.position_names import Kind, Name, family_of

# Shorter than any record, so what is left over after the last whole block cannot hide one.
_BLOCK_BYTES, _LARGEST_PRIME_IN_A_BYTE = 64, 251
_KEPT_FILES = 4


@dataclass
class Position:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    # How many of the stream's first bytes are known, and their hash.
    known_bytes: int = 0
    known_hash: str = ""
    # A check byte for each block of them, in Base64. They show a shorter copy for what it is.
    known_blocks: str = ""
    # Bytes of text, frames of a capture, or records of any other format.
    done: int = 0
    lines: int = 0
    header: str = ""  # its bytes, as Latin-1
    # The last record was taken before its line end had come.
    is_in_line: bool = False
    # For a format that is read whole: what the last reading counted.
    counts: dict[str, Any] = field(default_factory=dict)
    # The latest files in which it was met.
    files: list[str] = field(default_factory=list)
    seen_s: float = 0

    def begins_like(self, head: bytes) -> bool:
        if len(head) >= self.known_bytes:
            return _hash(head[: self.known_bytes]) == self.known_hash
        return bool(self.known_blocks) and base64.b64decode(self.known_blocks).startswith(_check_bytes(head))

    def learn(self, head: bytes, with_blocks: bool) -> None:
        if len(head) > self.known_bytes:
            self.known_bytes, self.known_hash, self.known_blocks = len(head), _hash(head), ""
        if with_blocks and not self.known_blocks and len(head) == self.known_bytes:
            self.known_blocks = base64.b64encode(_check_bytes(head)).decode()

    def meet(self, file: str) -> bool:
        """Whether this is the first sight of a file that repeats another."""
        if file in self.files:
            return False
        is_copy, self.files = bool(self.files), [*self.files, file][-_KEPT_FILES:]
        return is_copy


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _check_bytes(head: bytes) -> bytes:
    words = _BLOCK_BYTES // 8
    blocks = np.frombuffer(head, "<u8", len(head) // _BLOCK_BYTES * words).reshape(-1, words)
    return (blocks.sum(axis=1) % _LARGEST_PRIME_IN_A_BYTE).astype(np.uint8).tobytes()


class Streams:
    """A feed holds a family from `find` until it has delivered what it read, so positions are stored in order."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._families: defaultdict[str, dict[str, Position]] = defaultdict(dict)
        for name, value in stored.items():
            if Name.of(name).kind == Kind.STREAM:
                self._families[family_of(name)][name] = Position(**value)
        self._holders: dict[str, str] = {}
        self._readers: dict[str, str] = {}
        self._changed = Condition()

    def own_files(self, feed: str, files: Iterable[str]) -> set[str]:
        """Of the files that a feed sees now, those that no other feed saw first."""
        with self._changed:
            self._readers = {file: reader for file, reader in self._readers.items() if reader != feed}
            return {file for file in files if self._readers.setdefault(file, feed) == feed}

    def find(self, feed: str, beginning: bytes, head: bytes, let_go: Callable[[], None]) -> tuple[str, Position]:
        """Streams with one `beginning` are told apart by the rest of their `head`.

        If another feed holds them, this one calls `let_go`, to deliver and release its own, and then waits.
        """
        family = _hash(beginning)
        if not self._hold(feed, family, wait_s=0):
            let_go()
            self._hold(feed, family, wait_s=None)
        known = self._families.get(family, {})
        if alike := [name for name, position in known.items() if position.begins_like(head)]:
            furthest = max(alike, key=lambda name: known[name].done)
            return furthest, replace(known[furthest])
        names = (str(Name(feed, Kind.STREAM, f"{family} {number}")) for number in count())
        return next(name for name in names if name not in known), Position()

    def _hold(self, feed: str, family: str, wait_s: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._holders.setdefault(family, feed) == feed, wait_s)

    def may_be_copy(self, name: str, head: bytes) -> bool:
        """Whether a stream that is too short to compare could yet turn out to be one that we know."""
        known = self._families.get(family_of(name), {}).values()
        return any(len(head) < position.known_bytes and not position.known_blocks for position in known)

    def move(self, name: str, position: Position, now_s: float) -> dict[str, Any]:
        """Returns the change to store."""
        with self._changed:
            self._families[family_of(name)][name] = kept = replace(position, seen_s=now_s)
        return {name: asdict(kept)}

    def release(self, feed: str, but: str | None = None) -> None:
        """`but` is a stream that the feed is still in the middle of."""
        with self._changed:
            kept = family_of(but) if but else None
            self._holders = {
                family: holder for family, holder in self._holders.items() if holder != feed or family == kept
            }
            self._changed.notify_all()

    def forget_own(self, feed: str) -> dict[str, None]:
        """Forget the streams that this feed met first, before any feed runs. Returns the changes to store."""
        own = [name for known in self._families.values() for name in known if Name.of(name).feed == feed]
        for name in own:
            del self._families[family_of(name)][name]
        return dict.fromkeys(own)

    def forget_unused(self, feed: str, in_use: set[str], before_s: float) -> dict[str, None]:
        """Forget the families that were last read before that time and are not in use. Returns the changes to store."""
        forgotten: dict[str, None] = {}
        with self._changed:
            for family, known in list(self._families.items()):
                is_stale = family not in in_use and all(position.seen_s < before_s for position in known.values())
                if is_stale and self._hold(feed, family, wait_s=0):
                    forgotten |= dict.fromkeys(self._families.pop(family))
        return forgotten
