"""Counts of what was read, and of everything that was not."""

import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

LOCATED_ROWS_LIMIT = 5
DROPPED = "packets that the kernel dropped because the ring was full"
COPIES = "files that repeat other input"
OUTSIDE_RANGE = "records outside the time range"
UNRELATED_FILES = "files that hold no flows"
SILENT_INTERFACE = "NODATA records: a silent interface"
LOST_BY_AWS = "SKIPDATA records: AWS lost flows there, so visibility is incomplete"
SILENT_OR_LOST = "NODATA or SKIPDATA records"
CONTROL_MESSAGES = "CloudWatch control messages"
OTHER_ZEEK_LOGS = "rows of Zeek logs other than conn"
REPEATED_TOTALS = "interim reports, whose totals a later record repeats"
# Reasons to skip that show a true flow log, though with no traffic to judge.
NO_TRAFFIC = {OUTSIDE_RANGE, SILENT_INTERFACE, LOST_BY_AWS, SILENT_OR_LOST, CONTROL_MESSAGES, REPEATED_TOTALS}
# And those that say nothing of what the input is. Any other reason means that a record is no flow.
_INCIDENTAL = {COPIES, DROPPED, UNRELATED_FILES, "empty lines", "repeated header lines"}


@dataclass
class IngestStats:
    files: Counter[str] = field(default_factory=Counter)  # by format
    records: int = 0
    packets: int = 0
    flows: int = 0
    # Records and flows that an earlier run had put in the history.
    known: int = 0
    # Valid input that holds no flow, by reason.
    skipped: Counter[str] = field(default_factory=Counter)
    repaired: Counter[str] = field(default_factory=Counter)
    bad_rows: Counter[str] = field(default_factory=Counter)
    bad_row_places: list[str] = field(default_factory=list)
    # Files refused or cut short, each with its cause.
    unreadable: list[str] = field(default_factory=list)
    unrelated: list[str] = field(default_factory=list)
    # Facts that some of the input cannot supply, such as "flags".
    lacking: set[str] = field(default_factory=set)

    @property
    def incomplete(self) -> bool:
        return bool(self.unreadable or self.bad_rows)

    @property
    def has_nothing_to_judge(self) -> bool:
        """One-way records that still wait for their replies are something to judge, though no flows yet."""
        left_out = sum(count for reason, count in self.skipped.items() if reason not in _INCIDENTAL)
        return not self.flows and self.records + self.packets <= left_out + self.bad_rows.total()

    @property
    def is_not_flows(self) -> bool:
        """Whether there were records, and all were skipped for being something else than flows."""
        if self.skipped[UNRELATED_FILES] and not self.files:
            return True
        reasons = set(+self.skipped) - _INCIDENTAL
        return self.has_nothing_to_judge and bool(reasons) and not reasons & NO_TRAFFIC

    def skip(self, reason: str, count: int) -> None:
        if count:
            self.skipped[reason] += count

    def merge(self, other: "IngestStats") -> None:
        for name, theirs in vars(other).items():
            ours = getattr(self, name)
            setattr(self, name, ours | theirs if isinstance(ours, set) else ours + theirs)
        del self.bad_row_places[LOCATED_ROWS_LIMIT:]

    def counts(self) -> dict[str, Any]:
        """What adds up, as plain JSON values."""
        adding = {name: value for name, value in vars(self).items() if isinstance(value, int | Counter)}
        return {name: value if isinstance(value, int) else dict(value) for name, value in adding.items()}

    @classmethod
    def of(cls, counts: dict[str, Any]) -> "IngestStats":
        return cls(**{name: value if isinstance(value, int) else Counter(value) for name, value in counts.items()})  # type: ignore[arg-type]

    def subtract(self, counts: dict[str, Any]) -> None:
        """Take off what an earlier reading of the same input counted."""
        earlier = IngestStats.of(counts)
        for name in counts:
            setattr(self, name, getattr(self, name) - getattr(earlier, name))

    def locate(self, place: str) -> None:
        if len(self.bad_row_places) < LOCATED_ROWS_LIMIT:
            self.bad_row_places.append(place)


class IncompleteInputWarning(UserWarning):
    """Some input could not be read, and the result is of the rest."""


def warn_if_incomplete(stats: IngestStats) -> None:
    """What the exit status tells a shell, this tells a Python caller."""
    if stats.is_not_flows:
        warnings.warn("none of the input's records is a flow", IncompleteInputWarning, stacklevel=3)
    if stats.incomplete:
        causes = [*stats.unreadable[:LOCATED_ROWS_LIMIT], *stats.bad_row_places]
        counts = f"{len(stats.unreadable):,} files and {stats.bad_rows.total():,} rows could not be read"
        warnings.warn(f"{counts}: {'; '.join(causes)}", IncompleteInputWarning, stacklevel=3)
