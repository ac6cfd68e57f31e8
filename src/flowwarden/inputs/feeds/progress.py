"""Which files a feed has finished, and what else it keeps from run to run."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple

from flowwarden.inputs.feeds.clock import Sighting
from flowwarden.inputs.feeds.faults import StoredFaults
from flowwarden.inputs.feeds.position_names import Kind, Name, family_of
from flowwarden.inputs.feeds.streams import Position
from flowwarden.inputs.sources import Source

# A stream is remembered this long after the last file that held it has gone.
FORGOTTEN_AFTER_S = 7 * 86400


class _Held(StrEnum):
    NOTHING = ""
    STREAM = "stream"
    ARCHIVE = "archived"


class _Finished(NamedTuple):
    """What a finished file held."""

    held: _Held
    # The stream's subject, or the archive's class of storage.
    detail: str = ""

    @classmethod
    def of(cls, text: str) -> "_Finished":
        held, _, detail = text.partition(" ")
        return cls(_Held(held), detail)

    def __str__(self) -> str:
        return f"{self.held} {self.detail}" if self.held else ""


class Progress:
    """One feed's entries among the positions. `take_changes` gives what to store with the flows that were read."""

    def __init__(self, feed: str, stored: dict[str, Any]) -> None:
        """`stored` is shared by all feeds, and each keeps its own entries in it up to date."""
        self._feed, self._stored = feed, stored
        # By kind, and then by subject.
        self._entries: dict[Kind, dict[str, Any]] = {kind: {} for kind in Kind}
        for text, value in stored.items():
            if (name := Name.of(text)).feed == feed:
                self._entries[name.kind][name.subject] = value
        self.has_streams = bool(self._entries.pop(Kind.STREAM))
        self._changes: dict[str, Any] = {}

    def get(self, kind: Kind, default: Any) -> Any:
        return self._entries[kind].get("", default)

    def put(self, kind: Kind, value: Any, subject: str = "") -> None:
        """None removes the entry."""
        entries, name = self._entries[kind], str(Name(self._feed, kind, subject))
        if entries.get(subject) == value:
            return
        self._changes[name] = self._stored[name] = entries[subject] = value
        if value is None:
            del self._stored[name], entries[subject]

    def take_changes(self) -> dict[str, Any]:
        changes, self._changes = self._changes, {}
        return changes

    def is_done(self, source: Source) -> bool:
        if (text := self._entries[Kind.FILE].get(_subject_of(source))) is None:
            return False
        finished = _Finished.of(text)
        return finished.held != _Held.ARCHIVE or finished.detail == source.storage

    def set_done(self, source: Source, stream: str = "") -> None:
        finished = _Finished(_Held.STREAM, Name.of(stream).subject) if stream else _Finished(_Held.NOTHING)
        self.put(Kind.FILE, str(finished), _subject_of(source))
        if stream:
            self.put(Kind.GONE, None, family_of(stream))

    def set_archived(self, source: Source) -> None:
        """It is done with until it is restored or stored otherwise."""
        self.put(Kind.FILE, str(_Finished(_Held.ARCHIVE, source.storage)), _subject_of(source))

    def retry(self, everything: bool) -> None:
        """Look again at the files that gave nothing, or at all."""
        for file, text in list(self._entries[Kind.FILE].items()):
            if everything or _Finished.of(text).held == _Held.NOTHING:
                self.put(Kind.FILE, None, file)

    def forget_others(self, present: Iterable[Source], now_s: float) -> None:
        """Forget the files that are gone. Their streams may come back under another name, however idle they were."""
        for file in self._entries[Kind.FILE].keys() - map(_subject_of, present):
            finished = _Finished.of(self._entries[Kind.FILE][file])
            self.put(Kind.FILE, None, file)
            if finished.held == _Held.STREAM:
                self.put(Kind.GONE, now_s, family_of(finished.detail))
        for family, gone_s in list(self._entries[Kind.GONE].items()):
            if gone_s < now_s - FORGOTTEN_AFTER_S:
                self.put(Kind.GONE, None, family)


def _subject_of(source: Source) -> str:
    return f"{source.version} {source.name}"


def families_in_use(stored: Mapping[str, Any]) -> set[str]:
    """Those that a file of any feed holds, or held not long ago."""
    families = set()
    for text, value in dict(stored).items():
        if (name := Name.of(text)).kind == Kind.GONE:
            families.add(name.subject)
        elif name.kind == Kind.FILE and (finished := _Finished.of(value)).held == _Held.STREAM:
            families.add(family_of(finished.detail))
    return families


def is_sound(name: str, text: bytes) -> bool:
    """Whether a stored position is JSON of the shape that its name calls for."""
    try:
        value = _shapes()[kind := Name.of(name).kind].validate_json(text, strict=True)
        if kind == Kind.FILE:
            _Finished.of(value)
    except ValueError:
        return False
    return True


@cache
def _shapes() -> dict[Kind, Any]:
    from pydantic import TypeAdapter

    shapes: dict[Kind, Any] = {Kind.STREAM: Position, Kind.FILE: str, Kind.GONE: float, Kind.SINCE: float}
    shapes |= {Kind.SETTINGS: str, Kind.FAULTS: StoredFaults, Kind.CLOCK: dict[str, Sighting]}
    return {kind: TypeAdapter(shape) for kind, shape in shapes.items()}
