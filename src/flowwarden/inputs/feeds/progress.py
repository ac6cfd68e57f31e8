"""Which files a feed has finished, and what else it keeps from run to run."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from flowwarden.inputs.feeds.clock import Sighting
from flowwarden.inputs.feeds.faults import StoredFaults
from flowwarden.inputs.feeds.streams import Position, family_of, is_stream
from flowwarden.inputs.sources import Source

# A stream is remembered this long after the last file that held it has gone.
FORGOTTEN_AFTER_S = 7 * 86400
_FILE, _GONE, _ARCHIVED = "file ", "gone ", "archived "


class Progress:
    """One feed's entries among the positions. `take_changes` gives what to store with the flows that were read.

    A finished file's entry names its stream, or is empty if the file gave nothing.
    """

    def __init__(self, feed: str, stored: dict[str, Any]) -> None:
        """`stored` is shared by all feeds, and each keeps its own entries in it up to date."""
        self._prefix, self._stored = f"{feed}\n", stored
        ours = {name: value for name, value in stored.items() if name.startswith(self._prefix)}
        self.has_streams = any(map(is_stream, ours))
        self._entries = {name.removeprefix(self._prefix): value for name, value in ours.items() if not is_stream(name)}
        self._changes: dict[str, Any] = {}

    def get(self, name: str, default: Any) -> Any:
        return self._entries.get(name, default)

    def put(self, name: str, value: Any) -> None:
        """None removes the entry."""
        if self._entries.get(name) == value:
            return
        self._changes[self._prefix + name] = self._stored[self._prefix + name] = self._entries[name] = value
        if value is None:
            del self._stored[self._prefix + name], self._entries[name]

    def take_changes(self) -> dict[str, Any]:
        changes, self._changes = self._changes, {}
        return changes

    def is_done(self, source: Source) -> bool:
        entry = self._entries.get(_file_entry(source))
        if entry is not None and entry.startswith(_ARCHIVED):
            return entry == _ARCHIVED + source.storage
        return entry is not None

    def set_done(self, source: Source, stream: str = "") -> None:
        self.put(_file_entry(source), stream.rpartition("\n")[2])
        if stream:
            self.put(_GONE + family_of(stream), None)

    def set_archived(self, source: Source) -> None:
        """It is done with until it is restored or stored otherwise."""
        self.put(_file_entry(source), _ARCHIVED + source.storage)

    def retry(self, everything: bool) -> None:
        """Look again at the files that gave nothing, or at all."""
        for name, value in list(self._entries.items()):
            if name.startswith(_FILE) and (everything or not value):
                self.put(name, None)

    def forget_others(self, present: Iterable[Source], now_s: float) -> None:
        """Forget the files that are gone. Their streams may come back under another name, however idle they were."""
        files = {_file_entry(source) for source in present}
        for name, value in list(self._entries.items()):
            if name.startswith(_FILE) and name not in files:
                self.put(name, None)
                if value.startswith("stream "):
                    self.put(_GONE + family_of(value), now_s)
            elif name.startswith(_GONE) and value < now_s - FORGOTTEN_AFTER_S:
                self.put(name, None)


def _file_entry(source: Source) -> str:
    return f"{_FILE}{source.version} {source.name}"


def families_in_use(stored: Mapping[str, Any]) -> set[str]:
    """Those that a file of any feed holds, or held not long ago."""
    families = set()
    for name, value in dict(stored).items():
        entry = name.partition("\n")[2]
        if entry.startswith(_GONE):
            families.add(entry.removeprefix(_GONE))
        elif entry.startswith(_FILE) and value.startswith("stream "):
            families.add(family_of(value))
    return families


def is_sound(name: str, text: bytes) -> bool:
    """Whether a stored position is JSON of the shape that its name calls for."""
    kind = name.partition("\n")[2].partition(" ")[0]
    try:
        _shapes()[kind].validate_json(text, strict=True)
    except (KeyError, ValueError):
        return False
    return True


@cache
def _shapes() -> dict[str, Any]:
    from pydantic import TypeAdapter

    shapes: dict[str, Any] = {"stream": Position, "file": str, "gone": float, "since": float, "settings": str}
    shapes |= {"faults": StoredFaults, "clock": dict[str, Sighting]}
    return {kind: TypeAdapter(shape) for kind, shape in shapes.items()}
