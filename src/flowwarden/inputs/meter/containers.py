"""pcap and pcapng: where the frames lie in a stream of bytes."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from flowwarden.errors import UnreadableError
from flowwarden.inputs.meter.records import FRAME, u16, u32
from flowwarden.kernels import Array, Record, kernel, step

MAX_RECORD_BYTES = 2**22
MAX_INTERFACES = 4096
# Small enough that a chunk is still in the processor's cache when it is decoded.
_CHUNK_BYTES = 2**19
_FRAMES_AT_ONCE = 8192
_LAST_SECOND = 253_402_300_799  # of the year 9999

_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _ENHANCED_PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_TIME_RESOLUTION, _TIME_OFFSET = 9, 14
# Magic number: ticks a second, and the length of a record's header.
_PCAP_KINDS = {0xA1B2C3D4: (10**6, 16), 0xA1B23C4D: (10**9, 16), 0xA1B2CD34: (10**6, 24)}
# Why a walk stopped.
_NEEDS_BYTES, _FRAMES_FULL, _DESCRIPTION, _DAMAGED = range(4)
_LINK = np.dtype([("ticks_per_s", "u8"), ("offset_s", "i8"), ("link_type", "i4"), ("snap_bytes", "u4")])


@step
def _set_frame(frame: Record, time_us: int, start: int, captured: int, original: int, link_type: int) -> None:
    frame.time_us = time_us
    frame.start = start
    frame.end = start + captured
    frame.cut_bytes = min(max(original - captured, 0), MAX_RECORD_BYTES)
    frame.link_type = link_type


@kernel
def _walk_pcap(
    data: Array, at: int, end: int, big_endian: bool, header_bytes: int, links: Array, frames: Array
) -> tuple[int, int, int]:
    link_type, nanoseconds = links[0].link_type, links[0].ticks_per_s > 10**6
    for count in range(len(frames)):
        if at + header_bytes > end:
            return at, count, _NEEDS_BYTES
        captured = u32(data, at + 8, big_endian)
        if captured > MAX_RECORD_BYTES - header_bytes:
            return at, count, _DAMAGED
        if at + header_bytes + captured > end:
            return at, count, _NEEDS_BYTES
        fraction = u32(data, at + 4, big_endian)
        time_us = u32(data, at, big_endian) * 10**6 + (fraction // 1000 if nanoseconds else fraction)
        _set_frame(frames[count], time_us, at + header_bytes, captured, u32(data, at + 12, big_endian), link_type)
        at += header_bytes + captured
    return at, len(frames), _FRAMES_FULL


@step
def _block_time_us(data: Array, at: int, big_endian: bool, link: Record) -> int:
    ticks = np.uint64(u32(data, at, big_endian) << 32 | u32(data, at + 4, big_endian))
    seconds = np.int64(min(ticks // link.ticks_per_s, np.uint64(_LAST_SECOND))) + link.offset_s
    fraction_us = np.int64(ticks % link.ticks_per_s * 1e6 / link.ticks_per_s)
    return min(max(seconds, 0), _LAST_SECOND) * 10**6 + fraction_us


@kernel
def _walk_pcapng(
    data: Array, at: int, end: int, big_endian: bool, time_us: int, links: Array, frames: Array
) -> tuple[int, int, int]:
    count = 0
    while count < len(frames):
        if at + 12 > end:
            return at, count, _NEEDS_BYTES
        kind, length = u32(data, at, big_endian), u32(data, at + 4, big_endian)
        if kind in (_SECTION, _INTERFACE):
            return at, count, _DESCRIPTION
        if length < 12 or length % 4 or length > MAX_RECORD_BYTES:
            return at, count, _DAMAGED
        if at + length > end:
            return at, count, _NEEDS_BYTES
        if kind in (_ENHANCED_PACKET, _OLD_PACKET):
            number = u32(data, at + 8, big_endian) if kind == _ENHANCED_PACKET else u16(data, at + 8, big_endian)
            if length < 32 or number >= len(links) or u32(data, at + 20, big_endian) > length - 32:
                return at, count, _DAMAGED
            time_us = _block_time_us(data, at + 12, big_endian, links[number])
            captured, original = u32(data, at + 20, big_endian), u32(data, at + 24, big_endian)
            _set_frame(frames[count], time_us, at + 28, captured, original, links[number].link_type)
            count += 1
        elif kind == _SIMPLE_PACKET:
            if length < 16 or len(links) == 0:
                return at, count, _DAMAGED
            # These blocks have no time of their own, so they take the previous packet's.
            original = u32(data, at + 8, big_endian)
            captured = min(original, length - 16, np.int64(links[0].snap_bytes))
            _set_frame(frames[count], time_us, at + 12, captured, original, links[0].link_type)
            count += 1
        at += length
    return at, count, _FRAMES_FULL


class _Window:
    """The part of the stream that is in memory."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.data = np.empty(MAX_RECORD_BYTES + _CHUNK_BYTES, np.uint8)
        self.at = self.end = self._bytes_before = 0

    def refill(self) -> bool:
        """Read on; False at the end of the stream. A record that is still incomplete then was cut off."""
        kept = self.end - self.at
        self.data[:kept] = self.data[self.at : self.end]
        self._bytes_before += self.at
        added = self._stream.readinto1(self.data[kept : kept + _CHUNK_BYTES].data)  # type: ignore[attr-defined]
        self.at, self.end = 0, kept + added
        if kept and not added:
            raise UnreadableError(f"cut off in the record at byte {self._bytes_before:,}")
        return added > 0

    def peek(self, size: int) -> bytes:
        while self.end - self.at < size:
            if not self.refill():
                raise UnreadableError("the file is empty")
        return self.data[self.at : self.at + size].tobytes()

    def damaged(self) -> UnreadableError:
        place = self._bytes_before + self.at
        return UnreadableError(f"damaged at byte {place:,}: no valid record (the limit is 4 MiB) begins there")


def read_frames(stream: BinaryIO) -> Iterator[tuple[Array, Array]]:
    """Yield a buffer and the frames in it. Both are overwritten on the next turn."""
    window, frames = _Window(stream), np.empty(_FRAMES_AT_ONCE, FRAME)
    is_pcapng = int.from_bytes(window.peek(4)) == _SECTION
    for count in (_pcapng_runs if is_pcapng else _pcap_runs)(window, frames):
        if count:
            yield window.data, frames[:count]


def _pcap_runs(window: _Window, frames: Array) -> Iterator[int]:
    header = window.peek(24)
    big_endian = int.from_bytes(header[:4]) in _PCAP_KINDS
    magic, major_version, link_type = struct.unpack((">" if big_endian else "<") + "IH14xI", header)
    if magic not in _PCAP_KINDS or major_version != 2:
        raise window.damaged()
    ticks_per_s, header_bytes = _PCAP_KINDS[magic]
    links = np.array([(ticks_per_s, 0, link_type & 0xFFFF, 0)], _LINK)
    window.at += 24
    while True:
        window.at, count, stop = _walk_pcap(window.data, window.at, window.end, big_endian, header_bytes, links, frames)
        yield count
        if stop == _DAMAGED:
            raise window.damaged()
        if stop == _NEEDS_BYTES and not window.refill():
            return


def _pcapng_runs(window: _Window, frames: Array) -> Iterator[int]:
    links, link_count, big_endian, time_us = np.zeros(MAX_INTERFACES, _LINK), 0, False, 0
    while True:
        window.at, count, stop = _walk_pcapng(
            window.data, window.at, window.end, big_endian, time_us, links[:link_count], frames
        )
        time_us = int(frames["time_us"][count - 1]) if count else time_us
        yield count
        if stop == _DAMAGED:
            raise window.damaged()
        if stop == _NEEDS_BYTES and not window.refill():
            return
        if stop != _DESCRIPTION:
            continue
        head = window.peek(12)
        is_section = int.from_bytes(head[:4]) == _SECTION
        if is_section:
            if head[8:] not in (b"\x1a\x2b\x3c\x4d", b"\x4d\x3c\x2b\x1a"):
                raise window.damaged()
            big_endian, link_count = head[8] == 0x1A, 0
        order = ">" if big_endian else "<"
        (length,) = struct.unpack_from(order + "I", head, 4)
        if not 20 <= length <= MAX_RECORD_BYTES or length % 4:
            raise window.damaged()
        block = window.peek(length)
        if not is_section:
            if link_count == MAX_INTERFACES:
                raise UnreadableError(f"describes more than {MAX_INTERFACES:,} interfaces, which is the limit")
            links[link_count] = _describe_link(block, order)
            link_count += 1
        window.at += length


def _describe_link(block: bytes, order: str) -> tuple[int, int, int, int]:
    link_type, snap_bytes = struct.unpack_from(order + "H2xI", block, 8)
    ticks_per_s, offset_s, at = 10**6, 0, 16
    while at + 4 <= len(block) - 4:
        code, length = struct.unpack_from(order + "HH", block, at)
        value = block[at + 4 : at + 4 + length]
        if code == _TIME_RESOLUTION and len(value) == 1:
            ticks_per_s = min(2 ** (value[0] & 0x7F) if value[0] & 0x80 else 10 ** value[0], 2**63)
        elif code == _TIME_OFFSET and len(value) == 8:
            offset_s = max(-_LAST_SECOND, min(struct.unpack(order + "q", value)[0], _LAST_SECOND))
        at += 4 + (length + 3) // 4 * 4
    return ticks_per_s, offset_s, link_type, snap_bytes or MAX_RECORD_BYTES
