"""Standard input: lines of a flow log, or a capture such as tcpdump -U -w - writes."""

import os
import select
import sys
import time
from collections.abc import Callable
from typing import Any

from flowwarden.errors import UnreadableError
from flowwarden.feeds import lines
from flowwarden.feeds.feed import Delivery, Feed
from flowwarden.readers.blocks import MAX_LINE_BYTES
from flowwarden.readers.recognise import is_capture
from flowwarden.readers.sources import HEAD_BYTES, Source

_NAME, _WAIT_S, _READ_BYTES, _FULL_PIPE_BYTES = "standard input", 0.2, 2**20, 2**16


class StandardInputFeed(Feed):
    _ahead = b""
    _has_ended = False

    def run(self) -> None:
        while not self._has_ended and len(self._ahead) < HEAD_BYTES and not is_capture(self._ahead):
            if lines.data_start(self._ahead, self._around.options) is not None:
                break
            self._ahead += self._arrived()
        if is_capture(self._ahead):
            self._follow_capture()
        elif (start := lines.data_start(self._ahead, self._around.options)) is not None:
            self._follow_lines(start)
        elif self._ahead:
            source = Source(_NAME, lambda: _Pipe(self._read), reopens=False)  # type: ignore[arg-type, return-value]
            lines.read_into(delivery := Delivery(self.name), [source], self._around.options, self._around.statistics)
            self._around.deliver(delivery)

    def _arrived(self) -> bytes:
        """Nothing, if nothing comes for a moment."""
        is_ready = bool(select.select([sys.stdin], [], [], _WAIT_S)[0])
        data = os.read(sys.stdin.fileno(), _READ_BYTES) if is_ready else b""
        self.is_caught_up = len(data) < _FULL_PIPE_BYTES
        self._has_ended |= self._around.stopping.is_set() or (is_ready and not data)
        return data

    def _read(self, size: int, meanwhile: Callable[[], None] = lambda: None) -> bytes:
        while not self._ahead and not self._has_ended:
            meanwhile()
            self._ahead = self._arrived()
        data, self._ahead = self._ahead[:size], self._ahead[size:]
        return data

    def _follow_lines(self, start: int) -> None:
        header, pending, options = self._ahead[:start], bytearray(self._ahead[start:]), self._around.options
        lines_before, due_s = header.count(b"\n"), 0.0
        while pending or not self._has_ended:
            if not self._has_ended and (len(pending) < lines.PIECE_BYTES and time.monotonic() < due_s):
                pending += self._arrived()
                continue
            is_whole = self._has_ended and not self._around.stopping.is_set()
            cut = (
                len(pending)
                if is_whole or len(pending) - pending.rfind(b"\n") > MAX_LINE_BYTES
                else pending.rfind(b"\n") + 1
            )
            if piece := bytes(pending[:cut]):
                source = lines.piece_source(_NAME, header, piece, lines_before)
                lines.read_into(delivery := Delivery(self.name), [source], options)
                self._around.deliver(delivery)
                header, lines_before = lines.header_after(header, piece, options), lines_before + piece.count(b"\n")
            del pending[: None if self._has_ended else cut]
            due_s = time.monotonic() + _WAIT_S

    def _follow_capture(self) -> None:
        from flowwarden.feeds.metering import Metering
        from flowwarden.meter.containers import read_frames

        metering, failures = Metering(self.name, self._around), []

        def report() -> None:
            if metering.is_due:
                self._around.deliver(metering.report())

        try:
            for run in read_frames(_Pipe(lambda size: self._read(size, report))):  # type: ignore[arg-type]
                metering.add([run])
        except UnreadableError as error:
            failures += [] if self._around.stopping.is_set() else [f"{_NAME}: {error}"]
        delivery = metering.report(is_last=True)
        delivery.tally.unreadable += failures
        self._around.deliver(delivery)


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
