"""Frames from a Linux interface, through a memory-mapped packet ring (TPACKET_V3, see packet(7))."""

import ctypes
import mmap
import select
import socket
import struct
from collections.abc import Iterator

import numpy as np

from flowwarden.errors import FlowwardenError
from flowwarden.inputs.meter.links import LINK_ETHERNET, LINK_RAW
from flowwarden.inputs.meter.records import FRAME, le16, le32
from flowwarden.kernels import Array, kernel

# Enough for the headers inside two tunnels.
SNAP_BYTES = 320
RING_BYTES = 2**27
_BLOCK_BYTES, _FRAME_BYTES, _BLOCK_TIMEOUT_MS, _HEADER_BYTES = 2**19, 2**11, 50, 48
_SOL_PACKET, _ADD_MEMBERSHIP, _RX_RING, _STATISTICS, _VERSION, _IGNORE_OUTGOING = 263, 1, 5, 6, 10, 23
_TPACKET_V3, _PROMISCUOUS, _ATTACH_FILTER, _EVERY_PROTOCOL, _RETURN = 2, 1, 26, 3, 6
_ETHERNET_DEVICE, _LOOPBACK_DEVICE = 1, 772
_STATUS_AT, _FOR_KERNEL, _FOR_USER = 8, 0, 1


@kernel
def _walk_block(block: Array, link_type: int, frames: Array) -> int:
    at, count = le32(block, 16), min(le32(block, 12), len(frames))
    for number in range(count):
        if at + _HEADER_BYTES > len(block):
            return number
        frame, captured = frames[number], le32(block, at + 12)
        frame.time_us = le32(block, at + 4) * 10**6 + le32(block, at + 8) // 1000
        frame.start = at + le16(block, at + (24 if link_type == LINK_ETHERNET else 26))
        frame.end = min(at + le16(block, at + 24) + captured, len(block))
        frame.cut_bytes = le32(block, at + 16) - captured
        frame.link_type = link_type
        at += le32(block, at)
    return count


class Ring:
    def __init__(self, interface: str) -> None:
        self._frames = np.empty(_BLOCK_BYTES // _HEADER_BYTES, FRAME)
        self._next_block = 0
        # Compile first, so that no packet waits for it.
        _walk_block(np.zeros(_HEADER_BYTES, np.uint8), LINK_RAW, self._frames)
        try:
            self._open(interface)
        except PermissionError:
            raise FlowwardenError(f"iface:{interface}: capturing needs root or CAP_NET_RAW") from None
        except AttributeError:
            raise FlowwardenError(f"iface:{interface}: needs Linux; pipe in tcpdump -U -w - instead") from None
        except OSError as error:
            names = ", ".join(name for _, name in socket.if_nameindex())
            raise FlowwardenError(f"iface:{interface}: {error.strerror or error}; there are {names}") from error

    def _open(self, interface: str) -> None:
        index = socket.if_nametoindex(interface)
        # With no protocol, nothing arrives until the ring is ready.
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        self._socket.bind((interface, 0))
        device = self._socket.getsockname()[3]
        self._link_type = LINK_ETHERNET if device in (_ETHERNET_DEVICE, _LOOPBACK_DEVICE) else LINK_RAW
        program = ctypes.create_string_buffer(struct.pack("HBBI", _RETURN, 0, 0, SNAP_BYTES))
        self._socket.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(program)))
        self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
        if device == _LOOPBACK_DEVICE:
            self._socket.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)  # each packet would come twice
        self._socket.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, struct.pack("iHH8x", index, _PROMISCUOUS, 0))
        shape = _BLOCK_BYTES, RING_BYTES // _BLOCK_BYTES, _FRAME_BYTES, RING_BYTES // _FRAME_BYTES
        self._socket.setsockopt(_SOL_PACKET, _RX_RING, struct.pack("7I", *shape, _BLOCK_TIMEOUT_MS, 0, 0))
        self._blocks = np.frombuffer(mmap.mmap(self._socket.fileno(), RING_BYTES), np.uint8).reshape(-1, _BLOCK_BYTES)
        self._socket.bind((interface, _EVERY_PROTOCOL))

    def runs(self, wait_s: float) -> Iterator[tuple[Array, Array]]:
        """Yield the blocks that are ready, and the frames in each. A block is given back on the next turn."""
        if not self._blocks[self._next_block, _STATUS_AT] & _FOR_USER:
            select.select([self._socket], [], [], wait_s)
        for _ in range(len(self._blocks) // 4):
            block = self._blocks[self._next_block]
            if not block[_STATUS_AT] & _FOR_USER:
                return
            yield block, self._frames[: _walk_block(block, self._link_type, self._frames)]
            block[_STATUS_AT : _STATUS_AT + 4].view(np.uint32)[0] = _FOR_KERNEL
            self._next_block = (self._next_block + 1) % len(self._blocks)

    def take_drops(self) -> int:
        """The packets that found the ring full since the last call."""
        return struct.unpack("3I", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))[1]

    def take_error(self) -> int:
        """Set once when the interface goes down. Capture resumes by itself if it comes up again."""
        return self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)

    def close(self) -> None:
        self._socket.close()
