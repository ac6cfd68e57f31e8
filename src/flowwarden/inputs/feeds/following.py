"""Taking from a file what has not been taken from its stream before."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, TYPE_CHECKING

from flowwarden.errors import InaccessibleError, UnreadableError
from flowwarden.inputs.blocks import MAX_LINE_BYTES
from flowwarden.inputs.feeds import lines
from flowwarden.inputs.feeds.faults import Faults
from flowwarden.inputs.feeds.feed import Delivery, FeedContext
from flowwarden.inputs.feeds.listing import Listed
from flowwarden.inputs.feeds.progress import Progress
from flowwarden.inputs.feeds.streams import Position
from flowwarden.inputs.recognise import is_capture
from flowwarden.inputs.sources import Source, Stream, opened
from flowwarden.model.flow import FlowBatch
from flowwarden.model.ingest_stats import COPIES

if TYPE_CHECKING:
    from flowwarden.inputs.feeds.metering import Metering

# A file that must be read whole waits until its writer has paused this long, or for the longest wait.
PAUSE_S, LONGEST_WAIT_S = 2, 10
# After this long, a file that is cut short is not going to be finished.
ABANDONED_S = 300
_BEGINNING_BYTES = 256
# A JSON array grows by writing over its closing brackets.
_CLOSING_BYTES = 16


class NotYetError(Exception):
    """The file is to be looked at again: when it changes, or once it has been idle for `idle_s`."""

    def __init__(self, idle_s: float) -> None:
        self.idle_s = idle_s


class Follower:
    def __init__(
        self, feed: str, context: FeedContext, progress: Progress, faults: Faults, deliver: Callable[[], None]
    ) -> None:
        """`deliver` hands over what `take` gives."""
        self._feed, self._context, self._progress, self._faults = feed, context, progress, faults
        self._deliver, self._streams = deliver, context.streams
        self._metering: Metering | None = None
        self.delivery = Delivery(feed)
        self._pieces: list[Source] = []
        self._piece_bytes = 0
        self._waiting_since_s: dict[str, float] = {}
        # The stream of the file that is being read, and of the one that was read last.
        self.open_stream: str | None = None
        self.last_stream = ""

    @property
    def is_due(self) -> bool:
        return self._piece_bytes >= lines.PIECE_BYTES or (self._metering is not None and self._metering.is_due)

    def take(self, is_last: bool) -> Delivery:
        delivery, self.delivery = self.delivery, Delivery(self._feed)
        if self._pieces:
            for read in lines.read_pieces(self._pieces, self._context.options, self._faults):
                delivery.merge(read)
        self._pieces, self._piece_bytes = [], 0
        if self._metering:
            delivery.merge(metered := self._metering.report(is_last=is_last))
            delivery.open_flows = metered.open_flows
        return delivery

    def is_settled(self, entry: Listed, pause_s: float) -> bool:
        return self._context.once or _is_idle(entry, pause_s)

    def read(self, entry: Listed) -> Iterator[None]:
        """Yields wherever the positions agree with what has been taken."""
        self.last_stream = ""
        try:
            with opened(entry.source) as (file, stream):
                if not stream.head:
                    stream.check()
                elif is_capture(stream.head):
                    yield from self._read_capture(entry, stream)
                elif (start := lines.data_start(stream.head, self._context.options)) is not None:
                    yield from self._read_lines(entry, file, stream, start)
                elif self._is_in_first_line(entry, stream.head):
                    raise NotYetError(ABANDONED_S)
                else:
                    self._read_whole(entry, stream.head)
            self._progress.set_done(entry.source, self.last_stream)
            self._waiting_since_s.pop(entry.source.name, None)
        finally:
            self.open_stream = None
        yield

    def _is_in_first_line(self, entry: Listed, head: bytes) -> bool:
        return lines.data_start(head + b"\n", self._context.options) is not None and not self.is_settled(
            entry, ABANDONED_S
        )

    def _find(self, entry: Listed, beginning: bytes, head: bytes) -> Position:
        name, at = self._streams.find(self._feed, beginning, head, self._deliver)
        if not at.done and self._streams.may_be_copy(name, head) and not self.is_settled(entry, PAUSE_S):
            raise NotYetError(PAUSE_S)
        self.open_stream = name
        if at.done:
            self.last_stream = name
        if at.meet(entry.identity):
            self.delivery.stats.skip(COPIES, 1)
            self._faults.note_flows()
            self._move(entry, at, b"")
        return at

    def _move(self, entry: Listed, at: Position, known: bytes) -> None:
        assert self.open_stream
        # Objects are many, and are whole from the start.
        at.learn(known, with_blocks=entry.modified_s is not None)
        self.delivery.positions |= self._streams.move(self.open_stream, at, time.time())
        self.last_stream = self.open_stream

    def _read_lines(self, entry: Listed, file: IO[bytes], stream: Stream, start: int) -> Iterator[None]:
        head = stream.head
        at = self._find(entry, head[: head.index(b"\n", start)], head)
        if not at.done:
            at.done, at.lines, at.header = start, head.count(b"\n", 0, start), head[:start].decode("latin-1")
        stream.skip(at.done, file)
        rest = b""
        while data := stream.take(lines.PIECE_BYTES):
            text = rest + data
            cut = len(text) if len(text) - text.rfind(b"\n") > MAX_LINE_BYTES else text.rfind(b"\n") + 1
            rest = text[cut:]
            if cut:
                self._take_piece(entry, at, text[:cut], head)
                yield
        stream.check()
        if rest:
            self._take_last_line(entry, at, rest, head)

    def _take_last_line(self, entry: Listed, at: Position, line: bytes, head: bytes) -> None:
        """It has no line end. If it is torn, the position stays before it, since a longer copy may have it whole."""
        if not self.is_settled(entry, ABANDONED_S):
            raise NotYetError(ABANDONED_S)
        if at.is_in_line or lines.is_record(at.header.encode("latin-1"), line, at.lines, self._context.options):
            self._take_piece(entry, at, line, head)
        elif _is_idle(entry, ABANDONED_S):
            self.delivery.stats.bad_rows["cut off"] += 1
            self.delivery.stats.locate(f"{entry.source.name}, line {at.lines + 1}: cut off")
        else:
            raise NotYetError(ABANDONED_S)

    def _take_piece(self, entry: Listed, at: Position, piece: bytes, head: bytes) -> None:
        header, new, lines_before = at.header.encode("latin-1"), piece, at.lines
        if at.is_in_line:
            new, lines_before = piece.partition(b"\n")[2], lines_before + 1
        if new:
            # Lines of JSON do not show what they are until they are read.
            may_be_unrelated = entry.source.discovered and not self._faults.has_given_records(entry.source.name)
            source = lines.piece_source(entry.source.name, header, new, lines_before)
            self._pieces.append(replace(source, discovered=may_be_unrelated))
            self._piece_bytes += len(new)
        at.done, at.lines = at.done + len(piece), at.lines + piece.count(b"\n")
        at.is_in_line = not piece.endswith(b"\n")
        at.header = lines.header_after(header, piece, self._context.options).decode("latin-1")
        self._move(entry, at, head[: at.done])

    def _read_capture(self, entry: Listed, stream: Stream) -> Iterator[None]:
        from flowwarden.inputs.feeds.metering import Metering
        from flowwarden.inputs.meter.containers import read_frames

        self._metering = self._metering or Metering(self._feed, self._context)
        at, passed = None, 0
        for data, frames in read_frames(stream):  # type: ignore[arg-type]
            if at is None:
                first = frames[0]
                beginning = b"%d %b" % (first["time_us"], data[first["start"] : first["end"]].tobytes())
                at = self._find(entry, beginning, stream.head)
            passed += len(frames)
            if passed > at.done:
                new, at.done = frames[max(len(frames) - (passed - at.done), 0) :], passed
                self._move(entry, at, stream.head)
                self._metering.add([(data, new)])
                self._faults.note_records([entry.source.name])
                yield
        stream.check()

    def _read_whole(self, entry: Listed, head: bytes) -> None:
        """If it has grown, it is read again, and the records that we have had are left out."""
        name, known = entry.source.name, head[:-_CLOSING_BYTES]
        waited_s = time.monotonic() - self._waiting_since_s.setdefault(name, time.monotonic())
        if not self.is_settled(entry, PAUSE_S) and waited_s < LONGEST_WAIT_S:
            raise NotYetError(PAUSE_S)
        del self._waiting_since_s[name]
        read, failures = lines.read([entry.source], self._context.options, self._context.statistics)
        failure, has_records = failures.get(name), read.stats.records > 0 or read.stats.packets > 0
        if failure is None and read.stats.unreadable:
            failure = UnreadableError(read.stats.unreadable[0].removeprefix(f"{name}: "))
        # What is cut short is taken as far as it goes, but only once there is no hope of the rest.
        if failure and (
            not has_records or isinstance(failure, InaccessibleError) or not self.is_settled(entry, ABANDONED_S)
        ):
            raise failure
        at, passed = self._find(entry, known[:_BEGINNING_BYTES], known), 0
        for part in read.parts:
            frame = part.frame if isinstance(part, FlowBatch) else part
            if len(new := frame[max(at.done - passed, 0) :]):
                self.delivery.parts.append(replace(part, frame=new) if isinstance(part, FlowBatch) else new)
                self._piece_bytes += int(new.estimated_size())
            passed += len(frame)
        self.delivery.reports += read.reports
        self._faults.note_reading([name], read.stats)
        if passed >= at.done:
            counts = read.stats.counts()
            read.stats.subtract(at.counts)
            self.delivery.stats.merge(read.stats)
            if passed:
                at.done, at.counts = passed, counts
                self._move(entry, at, known)


def _is_idle(entry: Listed, pause_s: float) -> bool:
    return entry.modified_s is None or abs(time.time() - entry.modified_s) > pause_s
