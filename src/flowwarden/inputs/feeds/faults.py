"""Telling a source whose content has gone wrong from one that holds a bad file or a few bad rows."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from flowwarden.model.ingest_stats import IngestStats

# A file that is still being written may look wrong for a moment.
PATIENCE_S = 15
# A bad file that has not changed for this long is history, once other files give records.
_HISTORY_AFTER_S = 300
# A writer that is killed tears one row, and spoils the next.
_BAD_ROWS_IN_A_RUN = 3
_MOST_FAULTS = 20


@dataclass
class Fault:
    """Since a file last gave a sound record."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    message: str
    version: str
    first_s: float
    last_s: float
    bad_rows: int = 0
    # More has come, and is as bad.
    is_lasting: bool = False
    # Another file has given records since.
    is_passed: bool = False


@dataclass
class StoredFaults:
    files: dict[str, Fault]
    has_given_flows: bool
    instead: Fault | None


class Faults:
    def __init__(self, feed: str, stored: Mapping[str, Any], is_patient: bool) -> None:
        self._feed, self._is_patient = feed, is_patient
        self._faults = {name: Fault(**fault) for name, fault in stored.get("files", {}).items()}
        self.has_given_flows: bool = stored.get("has_given_flows", False)
        # What has come instead, while no flow has.
        self._instead = Fault(**stored["instead"]) if stored.get("instead") else None
        self._fruitful: set[str] = set()
        self._unrelated: set[str] = set()

    def has_given_records(self, name: str) -> bool:
        return name in self._fruitful

    def to_json(self) -> dict[str, Any]:
        return asdict(StoredFaults(self._faults, self.has_given_flows, self._instead))

    def note_failure(self, name: str, cause: str, version: str) -> None:
        fault = self._fault(name, f"{name}: {cause}", version)
        fault.is_lasting |= version != fault.version

    def _fault(self, name: str, message: str, version: str) -> Fault:
        now_s = time.time()
        fault = self._faults.setdefault(name, Fault(message, version, now_s, now_s))
        fault.last_s, fault.is_passed = now_s, False
        if len(self._faults) > _MOST_FAULTS:
            del self._faults[min(self._faults, key=lambda name: self._faults[name].last_s)]
        return fault

    def note_unrelated(self, name: str, cause: str, stats: IngestStats, is_new: bool) -> None:
        """It is counted once, however it grows. `is_new` if it was written since we began to watch."""
        if is_new or name in self._unrelated:
            self._note_other_content(f"{name}: {cause}")
        if name not in self._unrelated:
            self._unrelated.add(name)
            stats.unrelated.append(f"{name}: {cause}")

    def _note_other_content(self, cause: str) -> None:
        """Something sound has come that is no flow. That is a fault only if it goes on, and no flow has ever come."""
        if self._instead:
            self._instead.is_lasting = True
        elif not self.has_given_flows:
            self._instead = Fault(f"{self._feed}: has held no flow so far, only {cause}", "", time.time(), time.time())

    def note_reading(self, names: Sequence[str], stats: IngestStats) -> None:
        """`stats` are of one file, or of several in which nothing was wrong. What was told before is taken out of it."""
        if stats.is_not_flows:
            self._note_other_content(stats.skipped.most_common(1)[0][0])
        if stats.records > stats.bad_rows.total():
            self.note_records(names, are_flows=not stats.is_not_flows)
        elif stats.incomplete:
            name = names[0]
            was_told = name in self._faults and self._faults[name].is_lasting
            if stats.unreadable:
                self.note_failure(name, stats.unreadable[0].removeprefix(f"{name}: "), str(time.time()))
            else:
                fault = self._fault(name, f"{name}: its new rows are all bad ({next(iter(stats.bad_rows))})", "")
                fault.bad_rows += stats.bad_rows.total()
                fault.is_lasting |= fault.bad_rows >= _BAD_ROWS_IN_A_RUN
            if was_told:
                stats.bad_row_places, stats.unreadable = [], []

    def note_flows(self) -> None:
        """The source holds flows, even if another feed has taken them."""
        self.has_given_flows, self._instead = True, None

    def note_records(self, names: Collection[str], are_flows: bool = True) -> None:
        self._fruitful.update(names)
        if are_flows:
            self.note_flows()
        before_s = time.time() - _HISTORY_AFTER_S
        self._faults = {name: one for name, one in self._faults.items() if name not in names and one.last_s > before_s}
        for fault in self._faults.values():
            fault.is_passed = True

    def keep_among(self, names: set[str]) -> None:
        self._fruitful &= names
        self._unrelated &= names
        self._faults = {name: fault for name, fault in self._faults.items() if name in names}

    def problems(self) -> list[str]:
        before_s = time.time() - PATIENCE_S if self._is_patient else float("inf")
        faults = [fault for fault in list(self._faults.values()) if fault.first_s <= before_s]
        problems = [fault.message for fault in faults if fault.is_lasting]
        latest = [fault for fault in faults if not fault.is_passed and not fault.is_lasting]
        if len(latest) > 1 or (latest and not self.has_given_flows):
            problems.append(latest[0].message)
        if (instead := self._instead) and instead.is_lasting and instead.first_s <= before_s:
            problems.append(instead.message)
        return problems
