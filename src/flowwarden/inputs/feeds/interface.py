"""A network interface."""

import fcntl
import socket
import struct
import time

from flowwarden.errors import FlowwardenError
from flowwarden.inputs.feeds.feed import Feed, FeedContext
from flowwarden.inputs.feeds.metering import Metering
from flowwarden.inputs.meter.ring import Ring
from flowwarden.model.ingest_stats import DROPPED

_WAIT_S, _OPENING_US = 0.1, 2 * 10**6
# See netdevice(7).
_GET_FLAGS, _REQUEST, _UP, _RUNNING = 0x8913, "16sH22x", 0x1, 0x40


class InterfaceFeed(Feed):
    def __init__(self, name: str, context: FeedContext) -> None:
        super().__init__(name, context)
        if context.once:
            raise FlowwardenError(f"{name}: an interface has no end, so --once cannot be used")
        self._metering = Metering(name, context)
        self._interface = name.removeprefix("iface:")
        self._ring, self._index = Ring(self._interface), socket.if_nametoindex(self._interface)
        self._trouble: str | None = None
        self.is_caught_up = True

    def _source_problems(self) -> list[str]:
        return [f"{self.name}: {trouble}"] if (trouble := self._trouble) else []

    def run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._context.stopping.is_set()
            self._metering.add(self._ring.runs(_WAIT_S))
            # An error that is left on the socket would end every wait at once.
            self._ring.take_error()
            if is_last or self._metering.is_due:
                delivery = self._metering.report(time.time_ns() // 1000, _OPENING_US, is_last)
                delivery.stats.skip(DROPPED, self._ring.take_drops())
                self._context.deliver(delivery)
                self._trouble, self._breakdown = self._look_after_link(), None
        self._ring.close()

    def _look_after_link(self) -> str | None:
        """What is wrong with it, if anything. An interface that was made anew under its name needs a new ring."""
        try:
            index, flags = socket.if_nametoindex(self._interface), _flags(self._interface)
        except OSError:
            return "the interface is gone"
        if index != self._index:
            ring = Ring(self._interface)
            self._ring.close()
            self._ring, self._index = ring, index
        if not flags & _UP:
            return "the interface is down"
        return None if flags & _RUNNING else "the interface has no carrier"


def _flags(interface: str) -> int:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as handle:
        reply = fcntl.ioctl(handle, _GET_FLAGS, struct.pack(_REQUEST, interface.encode(), 0))
    return struct.unpack(_REQUEST, reply)[1]
