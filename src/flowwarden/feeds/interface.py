"""A network interface."""

import os
import time

from flowwarden.errors import FlowwardenError
from flowwarden.feeds.feed import Feed, Surroundings
from flowwarden.feeds.metering import Metering
from flowwarden.flows.tally import DROPPED
from flowwarden.meter.ring import Ring

_WAIT_S, _OPENING_US = 0.1, 2 * 10**6


class InterfaceFeed(Feed):
    def __init__(self, name: str, surroundings: Surroundings) -> None:
        super().__init__(name, surroundings)
        if surroundings.once:
            raise FlowwardenError(f"{name}: an interface has no end, so --once cannot be used")
        self._metering = Metering(name, surroundings)
        self._ring = Ring(name.removeprefix("iface:"))
        self.is_caught_up = True

    def run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._around.stopping.is_set()
            self._metering.add(self._ring.runs(_WAIT_S))
            if error := self._ring.take_error():
                self.trouble = os.strerror(error)
            if is_last or self._metering.is_due:
                delivery = self._metering.report(time.time_ns() // 1000, _OPENING_US, is_last)
                delivery.tally.skip(DROPPED, self._ring.take_drops())
                self.trouble = None if delivery.tally.packets else self.trouble
                self._around.deliver(delivery)
        self._ring.close()
