"""Files that appear, grow and rotate, and objects under an S3 prefix."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, TYPE_CHECKING

from flowwarden.errors import FlowwardenError, UnreadableError
from flowwarden.feeds import lines
from flowwarden.feeds.feed import Delivery, Feed, Surroundings
from flowwarden.feeds.listing import Listed, listing_of
from flowwarden.feeds.progress import Position, Progress
from flowwarden.flows.schema import FlowBatch
from flowwarden.readers.blocks import MAX_LINE_BYTES
from flowwarden.readers.recognise import is_capture
from flowwarden.readers.sources import HEAD_BYTES, Source, Stream, opened

if TYPE_CHECKING:
    from flowwarden.feeds.metering import Metering

_POLL_S, _POLL_SHARE = 0.2, 0.2
# A file that must be read whole waits until its writer has paused this long.
_PAUSE_S = 2
# After this long, a file that is cut short is not going to be finished.
_ABANDONED_S = 300
# A failure to get at the bytes may pass, unlike a fault in them.
_PASSING = "cannot be opened"
_BEGINNING_BYTES = 256
# A JSON array grows by writing over its closing brackets.
_CLOSING_BYTES = 16


class FilesFeed(Feed):
    def __init__(self, name: str, surroundings: Surroundings) -> None:
        super().__init__(name, surroundings)
        self._progress = Progress(name, surroundings.positions)
        self._listing = listing_of(name, surroundings.options, self._progress.watched_since_s(time.time()))
        self._metering: Metering | None = None
        self._delivery = Delivery(name)
        self._pieces: list[Source] = []
        self._piece_bytes = 0
        # Files that were unfinished, by version: when to look again if they do not change.
        self._put_off: dict[str, float] = {}

    def run(self) -> None:
        stopping = self._around.stopping
        while True:
            is_last, begin_s = self._around.once or stopping.is_set(), time.monotonic()
            try:
                listed = self._listing()
            except (FlowwardenError, OSError) as error:
                listed, self.trouble = [], str(error)
            else:
                self.trouble = None
                self._progress.forget_others(
                    ((entry.source.name, entry.source.version) for entry in listed), time.time()
                )
            self._put_off = {version: due_s for version, due_s in self._put_off.items() if due_s > time.time()}
            pause_s = (time.monotonic() - begin_s) / _POLL_SHARE
            self._read_all(listed, time.monotonic() + _PAUSE_S)
            self._deliver(is_last)
            self.is_caught_up = True
            if is_last:
                return
            stopping.wait(self._around.s3_poll_s if self.name.startswith("s3://") else max(_POLL_S, pause_s))

    def _read_all(self, listed: list[Listed], grace_until_s: float) -> None:
        for entry in listed:
            source = entry.source
            if self._progress.is_done(source.name, source.version) or source.version in self._put_off:
                continue
            try:
                for _ in self._read(entry):
                    if self._piece_bytes >= lines.PIECE_BYTES or (self._metering and self._metering.is_due):
                        self.is_caught_up = False
                        self._deliver()
                    # A backlog must not hold up a stop. The positions say where to go on.
                    if self._around.stopping.is_set() and time.monotonic() > grace_until_s:
                        return
            except _NotYetError:
                continue
            except (UnreadableError, OSError) as error:
                self._failed(entry, error)

    def _failed(self, entry: Listed, error: Exception) -> None:
        source = entry.source
        if isinstance(error.__cause__, FileNotFoundError):
            return  # rotated away since it was listed
        if entry.modified_s is not None and not self._is_settled(entry, _ABANDONED_S):
            self._put_off[source.version] = entry.modified_s + _ABANDONED_S
        elif str(error).startswith(_PASSING) and not self._around.once:
            self.trouble = f"{source.name}: {error}"
        else:
            self._delivery.tally.unreadable.append(f"{source.name}: {error}")
            self._progress.set_done(source.name, source.version)

    def _is_settled(self, entry: Listed, pause_s: float) -> bool:
        return self._around.once or entry.modified_s is None or abs(time.time() - entry.modified_s) > pause_s

    def _read(self, entry: Listed) -> Iterator[None]:
        """Yields wherever the positions agree with what has been taken."""
        with opened(entry.source) as (file, stream):
            if is_capture(stream.head):
                yield from self._read_capture(entry, stream)
            elif (start := lines.data_start(stream.head, self._around.options)) is not None:
                yield from self._read_lines(entry, file, stream, start)
            elif self._is_in_first_line(entry, stream.head):
                raise UnreadableError("its first line is not finished")
            elif self._is_settled(entry, _PAUSE_S):
                self._read_whole(entry, stream.head)
        yield

    def _is_in_first_line(self, entry: Listed, head: bytes) -> bool:
        return lines.data_start(head + b"\n", self._around.options) is not None and not self._is_settled(
            entry, _ABANDONED_S
        )

    def _find(self, entry: Listed, beginning: bytes, head: bytes) -> tuple[str, Position]:
        name, position = self._progress.find(beginning, head)
        # A copy that is still being written cannot yet be told from a new stream.
        if (
            not position.done
            and not name.endswith(" 0")
            and len(head) < HEAD_BYTES
            and not self._is_settled(entry, _PAUSE_S)
        ):
            raise _NotYetError
        return name, position

    def _read_lines(self, entry: Listed, file: IO[bytes], stream: Stream, start: int) -> Iterator[None]:
        head, source = stream.head, entry.source
        name, at = self._find(entry, head[: head.index(b"\n", start)], head)
        if not at.done:
            at.done, at.lines, at.header = start, head.count(b"\n", 0, start), head[:start].decode("latin-1")
        stream.skip(at.done, file)
        rest = b""
        while True:
            text = rest + (data := stream.take(lines.PIECE_BYTES))
            is_whole = not data and not stream.failure and self._is_settled(entry, _ABANDONED_S)
            cut = len(text) if is_whole or len(text) - text.rfind(b"\n") > MAX_LINE_BYTES else text.rfind(b"\n") + 1
            piece, rest, header = text[:cut], text[cut:], at.header.encode("latin-1")
            if piece:
                self._pieces.append(lines.piece_source(source.name, header, piece, at.lines))
                self._piece_bytes += len(piece)
                at.done, at.lines = at.done + len(piece), at.lines + piece.count(b"\n")
                at.header = lines.header_after(header, piece, self._around.options).decode("latin-1")
                self._progress.move(name, at, head[: at.done], time.time())
                yield
            if not data:
                break
        stream.check()
        if rest:
            raise UnreadableError("its last line is not finished")
        self._progress.set_done(source.name, source.version, name)

    def _read_capture(self, entry: Listed, stream: Stream) -> Iterator[None]:
        from flowwarden.feeds.metering import Metering
        from flowwarden.meter.containers import read_frames

        self._metering = self._metering or Metering(self.name, self._around)
        name, at, passed = "", Position(), 0
        for data, frames in read_frames(stream):  # type: ignore[arg-type]
            if not name:
                first = frames[0]
                beginning = b"%d %b" % (first["time_us"], data[first["start"] : first["end"]].tobytes())
                name, at = self._find(entry, beginning, stream.head)
            passed += len(frames)
            if passed > at.done:
                self._metering.add([(data, frames[max(len(frames) - (passed - at.done), 0) :])])
                at.done = passed
                self._progress.move(name, at, stream.head, time.time())
                yield
        stream.check()
        self._progress.set_done(entry.source.name, entry.source.version, name)

    def _read_whole(self, entry: Listed, head: bytes) -> None:
        """If it has grown, it is read again, and the records that we have had are left out."""
        known = head[:-_CLOSING_BYTES]
        name, at = self._progress.find(known[:_BEGINNING_BYTES], head)
        source, read = entry.source, Delivery(self.name)
        lines.read_into(read, [source], self._around.options, self._around.statistics)
        for cause in (message.removeprefix(f"{source.name}: ") for message in read.tally.unreadable):
            if cause.startswith(_PASSING) or not self._is_settled(entry, _ABANDONED_S):
                raise UnreadableError(cause)
        passed = 0
        for part in read.parts:
            frame = part.frame if isinstance(part, FlowBatch) else part
            if len(new := frame[max(at.done - passed, 0) :]):
                self._delivery.parts.append(replace(part, frame=new) if isinstance(part, FlowBatch) else new)
                self._piece_bytes += int(new.estimated_size())
            passed += len(frame)
        if passed >= at.done:
            counts = read.tally.counts()
            read.tally.discount(at.counts)
            self._delivery.tally.absorb(read.tally)
            if passed:
                at.done, at.counts = passed, counts
                self._progress.move(name, at, known, time.time())
        self._progress.set_done(source.name, source.version, name)

    def _deliver(self, is_last: bool = False) -> None:
        delivery, self._delivery = self._delivery, Delivery(self.name)
        if self._pieces:
            lines.read_into(delivery, self._pieces, self._around.options)
        self._pieces, self._piece_bytes = [], 0
        if self._metering:
            metered = self._metering.report(is_last=is_last)
            delivery.parts, delivery.open_flows = delivery.parts + metered.parts, metered.open_flows
            delivery.tally.absorb(metered.tally)
        delivery.positions = self._progress.take_changes()
        if delivery.positions or delivery.parts:
            self._around.deliver(delivery)


class _NotYetError(Exception):
    """The file is to be looked at again."""
