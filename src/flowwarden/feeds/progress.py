"""How far each stream has been read. A stream is known by how it begins, so renaming or compressing it changes nothing."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from itertools import count
from typing import Any

_FORGOTTEN_AFTER_S = 7 * 86400


@dataclass
class Position:
    # How many of the stream's first bytes are known, and their hash.
    known_bytes: int = 0
    known_hash: str = ""
    # Bytes of text, frames of a capture, or records of any other format.
    done: int = 0
    lines: int = 0
    header: str = ""  # its bytes, as Latin-1
    # For a format that is read whole: what the last reading counted.
    counts: dict[str, Any] = field(default_factory=dict)
    seen_s: float = 0


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


class Progress:
    """One feed's positions. `take_changes` gives what to store with the flows that were read."""

    def __init__(self, feed: str, stored: Mapping[str, Any]) -> None:
        self._prefix = f"{feed}\n"
        self._entries = {
            name[len(self._prefix) :]: value for name, value in stored.items() if name.startswith(self._prefix)
        }
        self._changes: dict[str, Any] = {}

    def _set(self, name: str, value: Any) -> None:
        self._changes[self._prefix + name] = self._entries[name] = value
        if value is None:
            del self._entries[name]

    def take_changes(self) -> dict[str, Any]:
        changes, self._changes = self._changes, {}
        return changes

    def watched_since_s(self, now_s: float) -> float:
        if "since" not in self._entries:
            self._set("since", now_s)
        return self._entries["since"]

    def is_done(self, name: str, version: str) -> bool:
        return f"file {version} {name}" in self._entries

    def set_done(self, name: str, version: str, stream: str = "") -> None:
        self._set(f"file {version} {name}", stream)

    def find(self, beginning: bytes, head: bytes) -> tuple[str, Position]:
        """Streams with one `beginning` are told apart by the rest of their `head`."""
        for variant in count():
            name = f"stream {_hash(beginning)} {variant}"
            position = Position(**self._entries.get(name, {}))
            if not position.known_hash or _hash(head[: position.known_bytes]) == position.known_hash:
                return name, position
        raise AssertionError

    def move(self, stream: str, position: Position, head: bytes, now_s: float) -> None:
        position.known_bytes, position.known_hash, position.seen_s = len(head), _hash(head), now_s
        self._set(stream, asdict(position))

    def forget_others(self, present: Iterable[tuple[str, str]], now_s: float) -> None:
        """Forget the files that are gone, and some days later their streams."""
        files = {f"file {version} {name}" for name, version in present}
        in_use = {self._entries.get(name) for name in files}
        for name, value in list(self._entries.items()):
            is_stale = (
                name.startswith("stream ") and name not in in_use and value["seen_s"] < now_s - _FORGOTTEN_AFTER_S
            )
            if is_stale or (name.startswith("file ") and name not in files):
                self._set(name, None)
