"""Files that appear, grow and rotate, and objects under an S3 prefix."""

import hashlib
import os
import time

from flowwarden.errors import ArchivedError, FlowwardenError, InaccessibleError, cause_of
from flowwarden.inputs.feeds.clock import ClockCheck
from flowwarden.inputs.feeds.faults import Faults
from flowwarden.inputs.feeds.feed import Feed, FeedContext
from flowwarden.inputs.feeds.following import ABANDONED_S, PAUSE_S, Follower, NotYetError
from flowwarden.inputs.feeds.listing import Listed, listing_of
from flowwarden.inputs.feeds.position_names import Kind
from flowwarden.inputs.feeds.progress import FORGOTTEN_AFTER_S, Progress, families_in_use
from flowwarden.inputs.reader import FAILURES
from flowwarden.inputs.recognise import UnrelatedError
from flowwarden.model.ingest_stats import COPIES, IngestStats

_POLL_S, _POLL_SHARE = 0.2, 0.2
_FORGETTING_EVERY_S = 3600
_MOST_NAMED_FILES = 5


class FilesFeed(Feed):
    def __init__(self, name: str, context: FeedContext) -> None:
        super().__init__(name, context)
        self._progress = progress = Progress(self.name, context.positions)
        self._since_s = progress.get(Kind.SINCE, time.time())
        progress.put(Kind.SINCE, self._since_s)
        self._listing = listing_of(name, context.options, self._since_s)
        faults = progress.get(Kind.FAULTS, {"has_given_flows": progress.has_streams})
        self._faults = Faults(self.name, faults, is_patient=not context.once)
        self._clock = ClockCheck(self.name, progress.get(Kind.CLOCK, {}))
        self._follower = Follower(self.name, context, progress, self._faults, self._deliver)
        # Why the place, or a file in it, is out of reach. They are tried again at every poll.
        self._out_of_reach: dict[str, str] = {}
        # Files that were unfinished, by version: when to look again if they do not change.
        self._put_off: dict[str, float] = {}
        # The files that another feed reads.
        self._shared: set[str] = set()
        self._forget_at_s = 0.0
        self._retry_if_settings_changed()

    def _retry_if_settings_changed(self) -> None:
        """What could not be read may be readable now. Where no flow has ever come, nothing can count twice."""
        settings = hashlib.sha256(repr(self._context.options).encode()).hexdigest()
        if self._progress.get(Kind.SETTINGS, None) == settings:
            return
        self._progress.put(Kind.SETTINGS, settings)
        self._progress.retry(everything=not self._faults.has_given_flows)
        if not self._faults.has_given_flows:
            self._follower.delivery.positions |= self._context.streams.forget_own(self.name)

    def _source_problems(self) -> list[str]:
        unreached = list(self._out_of_reach.values())
        more = [f"{self.name}: more files are out of reach"] if len(unreached) > _MOST_NAMED_FILES else []
        return [*unreached[:_MOST_NAMED_FILES], *more, *self._faults.problems(), *self._clock.problems()]

    def run(self) -> None:
        stopping = self._context.stopping
        try:
            while True:
                is_last, begin_s = self._context.once or stopping.is_set(), time.monotonic()
                listed = self._list()
                pause_s = (time.monotonic() - begin_s) / _POLL_SHARE
                is_whole = self._read_all(listed, time.monotonic() + PAUSE_S)
                if self._context.once:
                    self._follower.delivery.stats.unreadable += self._out_of_reach.values()
                self._deliver(is_last)
                self.is_caught_up, self._breakdown, self._asking_since_s = is_whole, None, None
                if is_last:
                    return
                stopping.wait(self._context.s3_poll_s if self.name.startswith("s3://") else max(_POLL_S, pause_s))
        finally:
            self._context.streams.release(self.name)

    def _list(self) -> list[Listed]:
        """The files that are this feed's to read."""
        listed, self._asking_since_s = [], time.monotonic()
        try:
            for entry in self._listing():
                listed.append(entry)
                self._asking_since_s = time.monotonic()
        except FlowwardenError as error:
            self._out_of_reach = {self.name: self._out_of_reach.get(self.name, str(error))}
            self._context.streams.own_files(self.name, [])
            return []
        self._forget_others(listed)
        own = self._context.streams.own_files(self.name, (entry.identity for entry in listed))
        others = {entry.identity for entry in listed} - own
        self._follower.delivery.stats.skip(COPIES, len(others - self._shared))
        self._shared = others
        if others:
            self._faults.note_flows()
        return [entry for entry in listed if entry.identity in own]

    def _forget_others(self, listed: list[Listed]) -> None:
        now_s, names = time.time(), {entry.source.name for entry in listed}
        self._out_of_reach = {name: message for name, message in self._out_of_reach.items() if name in names}
        self._put_off = {version: due_s for version, due_s in self._put_off.items() if due_s > now_s}
        self._faults.keep_among(names)
        # What is out of reach may hold any stream, for however long.
        if self._out_of_reach:
            return
        self._progress.forget_others((entry.source for entry in listed), now_s)
        if now_s >= self._forget_at_s:
            self._forget_at_s, in_use = now_s + _FORGETTING_EVERY_S, families_in_use(self._context.positions)
            forgotten = self._context.streams.forget_unused(self.name, in_use, now_s - FORGOTTEN_AFTER_S)
            self._follower.delivery.positions |= forgotten

    def _read_all(self, listed: list[Listed], grace_until_s: float) -> bool:
        """False if it was told to stop before the end."""
        unreached: dict[str, str] = {}
        for entry in listed:
            source = entry.source
            if self._progress.is_done(source) or source.version in self._put_off:
                continue
            self._asking_since_s = time.monotonic()
            try:
                for _ in self._follower.read(entry):
                    if self._follower.is_due:
                        self.is_caught_up = False
                        self._deliver()
                    self._asking_since_s = time.monotonic()
                    # A backlog must not hold up a stop. The positions say where to go on.
                    if self._context.stopping.is_set() and time.monotonic() > grace_until_s:
                        return False
            except NotYetError as wait:
                self._put_off[source.version] = min(entry.modified_s or 0, time.time()) + wait.idle_s
            except (InaccessibleError, OSError) as error:
                was_rotated_away = source.path is not None and not os.path.lexists(source.path)
                if not (was_rotated_away and isinstance(error.__cause__, FileNotFoundError)):
                    message = self._out_of_reach.setdefault(source.name, f"{source.name}: {cause_of(error)}")
                    unreached[source.name] = message
            except FAILURES as error:
                self._failed(entry, error)
        self._out_of_reach = unreached if listed else self._out_of_reach
        return True

    def _failed(self, entry: Listed, error: BaseException) -> None:
        source, stats = entry.source, self._follower.delivery.stats
        message = f"{source.name}: {cause_of(error)}"
        if isinstance(error, ArchivedError):
            stats.unreadable.append(message)
            self._progress.set_archived(source)
        elif isinstance(error, UnrelatedError) and source.discovered:
            is_new = entry.modified_s is None or entry.modified_s >= self._since_s
            self._faults.note_unrelated(source.name, str(error), stats, is_new)
            self._progress.set_done(source)
        else:
            self._faults.note_failure(source.name, cause_of(error), source.version)
            if entry.modified_s is None or self._follower.is_settled(entry, ABANDONED_S):
                stats.unreadable.append(message)
                self._progress.set_done(source, self._follower.last_stream)
            else:
                self._put_off[source.version] = entry.modified_s + ABANDONED_S

    def _deliver(self, is_last: bool = False) -> None:
        self._asking_since_s = None
        delivery = self._follower.take(is_last)
        self._clock.observe(delivery, time.time())
        self._progress.put(Kind.FAULTS, self._faults.to_json())
        self._progress.put(Kind.CLOCK, self._clock.to_json())
        delivery.positions |= self._progress.take_changes()
        if delivery.positions or delivery.parts or delivery.stats != IngestStats():
            self._context.deliver(delivery)
        self._context.streams.release(self.name, but=self._follower.open_stream)
