"""Forgetting. Only days that hold data count, so that neither a gap nor a wrong date wipes anything."""

from collections import defaultdict
from dataclasses import dataclass

from flowwarden.history.files import Entry
from flowwarden.history.store import Store
from flowwarden.history.tables import DETAIL, MIN_KEPT_DAYS, date_of

_DAY_S, _GB = 86400, 10**9


@dataclass(frozen=True)
class Expiry:
    day: int
    # If not, only the minutes went: the tables in `DETAIL`.
    is_whole_day: bool
    # It went before its time, to keep within the size cap.
    is_early: bool
    size_bytes: int


def expire(store: Store, now_s: float) -> list[Expiry]:
    with store.manifest.lock:
        days = sorted({entry.day for entry in store.manifest.every_entry()})
        # A sensor's clock or zone may be hours ahead. Later days are wrong, and push no true day out.
        past = [day for day in days if day <= now_s // _DAY_S + 1]
        settings, dropper = store.retention, _Dropper(store)
        for day in past[: -settings.rollup_days]:
            dropper.drop(day, is_whole_day=True, is_early=False)
        for day in past[: -settings.detail_days]:
            dropper.drop(day, is_whole_day=False, is_early=False)
        kept = {*past[-MIN_KEPT_DAYS:], *days[-MIN_KEPT_DAYS:]}
        for is_whole_day in (False, True):
            for day in [*days[len(past) :], *past]:
                if dropper.size_bytes > settings.max_size_gb * _GB and day not in kept:
                    dropper.drop(day, is_whole_day, is_early=True)
        return dropper.dropped


class _Dropper:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_day: defaultdict[int, list[Entry]] = defaultdict(list)
        for entry in store.manifest.every_entry():
            self._by_day[entry.day].append(entry)
        self.size_bytes = store.size_bytes
        self.dropped: list[Expiry] = []

    def drop(self, day: int, is_whole_day: bool, is_early: bool) -> None:
        manifest = self._store.manifest
        held = list(filter(manifest.holds, self._by_day[day]))
        if not (entries := [entry for entry in held if is_whole_day or entry.table in DETAIL]):
            return
        manifest.change(removed=entries)
        expired = manifest.days.expired
        manifest.mark(
            stale=manifest.days.stale - {day}, expired=expired | {day} if len(entries) < len(held) else expired - {day}
        )
        if is_whole_day:
            manifest.mark(forgotten=manifest.days.forgotten | {day})
        size_bytes = sum(entry.size_bytes for entry in entries)
        self.size_bytes -= size_bytes
        self.dropped.append(Expiry(day, is_whole_day, is_early, size_bytes))
        if is_early:
            subject = f"the {'history' if is_whole_day else 'minutes'} of {date_of(day)}"
            self._store.audit("dropped", subject, f"to keep within max_size_gb = {self._store.retention.max_size_gb:g}")
