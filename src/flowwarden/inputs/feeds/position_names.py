"""The names under which input positions are stored. They are part of the state's format."""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    STREAM = "stream"  # how far a stream has been read; its subject is the stream's family and its number
    FILE = "file"  # a finished file, by its version and name
    GONE = "gone"  # when the last file of a family of streams went
    SINCE = "since"
    SETTINGS = "settings"
    FAULTS = "faults"
    CLOCK = "clock"


class Name(NamedTuple):
    feed: str
    kind: Kind
    subject: str = ""

    @classmethod
    def of(cls, text: str) -> "Name":
        """Raises `ValueError` if it is no such name."""
        feed, _, entry = text.partition("\n")
        kind, _, subject = entry.partition(" ")
        return cls(feed, Kind(kind), subject)

    def __str__(self) -> str:
        return f"{self.feed}\n{self.kind} {self.subject}" if self.subject else f"{self.feed}\n{self.kind}"


def family_of(stream: str) -> str:
    """Streams that share their beginning are a family. A stream's subject, and so its name, ends in `FAMILY NUMBER`."""
    return stream.split(" ")[-2]
