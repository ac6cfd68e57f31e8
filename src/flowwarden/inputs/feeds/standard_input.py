"""Standard input: lines of a flow log, or a capture such as tcpdump -U -w - writes."""

import os
import re
import select
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from flowwarden.errors import UnreadableError
from flowwarden.inputs.blocks import MAX_LINE_BYTES
from flowwarden.inputs.feeds import lines
from flowwarden.inputs.feeds.clock import ClockCheck
from flowwarden.inputs.feeds.faults import Faults
from flowwarden.inputs.feeds.feed import Delivery, Feed, FeedContext
from flowwarden.inputs.recognise import is_capture
from flowwarden.inputs.sources import HEAD_BYTES, Source

_NAME, _WAIT_S, _READ_BYTES, _FULL_PIPE_BYTES = "standard input", 0.2, 2**20, 2**16
_RECORD_LINE, _LINES_TO_KNOW_A_FORMAT = re.compile(rb"(?m)^[^#@%\n].*\n"), 5


class StandardInputFeed(Feed):
    def __init__(self, name: str, context: FeedContext) -> None:
        super().__init__(name, context)
        self._ahead, self._has_ended, self._is_over = b"", False, False
        self._faults, self._clock = Faults(_NAME, {}, is_patient=not context.once), ClockCheck(_NAME, {})

    def _source_problems(self) -> list[str]:
        ended = [f"{_NAME}: has ended; restart watch to read it again"] if self._is_over else []
        return [*ended, *self._faults.problems(), *self._clock.problems()]

    def run(self) -> None:
        self._follow()
        self.is_caught_up = True
        self._is_over = self._context.feeds > 1 and not self._context.once and not self._context.stopping.is_set()

    def _deliver(self, delivery: Delivery) -> None:
        self._context.deliver(replace(delivery, feed=self.name))
        self._breakdown = None

    def _follow(self) -> None:
        while not self._has_ended and len(self._ahead) < HEAD_BYTES and not is_capture(self._ahead):
            if lines.data_start(self._ahead, self._context.options) is not None:
                break
            if len(_RECORD_LINE.findall(self._ahead)) >= _LINES_TO_KNOW_A_FORMAT:
                self._faults.note_failure(_NAME, "not a capture or a flow log that we know", version="")
            self._ahead += self._arrived()
        if is_capture(self._ahead):
            self._follow_capture()
        elif (start := lines.data_start(self._ahead, self._context.options)) is not None:
            self._follow_lines(start)
        elif self._ahead:
            source = Source(_NAME, lambda: _Pipe(self._read), reopens=False)  # type: ignore[arg-type, return-value]
            delivery, _ = lines.read([source], self._context.options, self._context.statistics)
            self._faults.note_reading([_NAME], delivery.stats)
            self._deliver(delivery)

    def _arrived(self) -> bytes:
        """Nothing, if nothing comes for a moment."""
        is_ready = bool(select.select([sys.stdin], [], [], _WAIT_S)[0])
        data = os.read(sys.stdin.fileno(), _READ_BYTES) if is_ready else b""
        self.is_caught_up = len(data) < _FULL_PIPE_BYTES
        self._has_ended |= self._context.stopping.is_set() or (is_ready and not data)
        return data

    def _read(self, size: int, meanwhile: Callable[[], None] = lambda: None) -> bytes:
        while not self._ahead and not self._has_ended:
            meanwhile()
            self._ahead = self._arrived()
        data, self._ahead = self._ahead[:size], self._ahead[size:]
        return data

    def _follow_lines(self, start: int) -> None:
        header, pending, options = self._ahead[:start], bytearray(self._ahead[start:]), self._context.options
        # If this breaks off, it goes on under the header, and takes no line twice.
        lines_before, due_s, self._ahead = header.count(b"\n"), 0.0, header
        while pending or not self._has_ended:
            if not self._has_ended and (len(pending) < lines.PIECE_BYTES and time.monotonic() < due_s):
                pending += self._arrived()
                continue
            is_whole = self._has_ended and not self._context.stopping.is_set()
            cut = (
                len(pending)
                if is_whole or len(pending) - pending.rfind(b"\n") > MAX_LINE_BYTES
                else pending.rfind(b"\n") + 1
            )
            if piece := bytes(pending[:cut]):
                source = lines.piece_source(_NAME, header, piece, lines_before)
                for delivery in lines.read_pieces([source], options, self._faults):
                    self._clock.observe(delivery, time.time())
                    self._deliver(delivery)
                header, lines_before = lines.header_after(header, piece, options), lines_before + piece.count(b"\n")
            del pending[: None if self._has_ended else cut]
            due_s = time.monotonic() + _WAIT_S

    def _follow_capture(self) -> None:
        from flowwarden.inputs.feeds.metering import Metering
        from flowwarden.inputs.meter.containers import read_frames

        metering, failures = Metering(self.name, self._context), []

        def report() -> None:
            if metering.is_due:
                self._deliver(metering.report())

        try:
            for run in read_frames(_Pipe(lambda size: self._read(size, report))):  # type: ignore[arg-type]
                metering.add([run])
        except UnreadableError as error:
            if not self._context.stopping.is_set():
                failures.append(f"{_NAME}: {error}")
        delivery = metering.report(is_last=True)
        delivery.stats.unreadable += failures
        self._deliver(delivery)


class _Pipe:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self.read = read

    def readinto1(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def __enter__(self) -> "_Pipe":
        return self

    def __exit__(self, *details: object) -> None:
        pass
