"""Frames to deliveries, for any feed that meets packets. Importing this imports Numba."""

import time
from collections.abc import Iterable

import numpy as np

from flowwarden.inputs.feeds.feed import Delivery, FeedContext
from flowwarden.inputs.meter.meter import Decoder, Meter
from flowwarden.inputs.meter.records import FRAME, PACKET
from flowwarden.kernels import Array
from flowwarden.model.flow import FlowBatch
from flowwarden.model.ingest_stats import IngestStats

_REPORT_EVERY_S = 0.5
# Describing the open flows takes no more than this share of the time.
_REPORT_SHARE = 0.1
_ENDED_FLOWS_AT_ONCE = 2**17


class Metering:
    def __init__(self, feed: str, context: FeedContext) -> None:
        self._stats = IngestStats()
        self._decoder = Decoder(self._stats)
        self._meter = Meter(self._stats, context.statistics, context.most_open_flows)
        self._delivery = Delivery(feed)
        self._ended = 0
        self._report_at_s = self._fed_s = time.monotonic()
        self._has_new_input = False
        self._compile(context.statistics)

    @staticmethod
    def _compile(statistics: bool) -> None:
        list(Decoder(IngestStats()).decode([(np.zeros(1, np.uint8), np.zeros(1, FRAME))]))
        meter = Meter(IngestStats(), statistics, 2)
        list(meter.add(np.zeros(1, PACKET))), list(meter.flush())

    @property
    def is_due(self) -> bool:
        return self._ended >= _ENDED_FLOWS_AT_ONCE or time.monotonic() >= self._report_at_s

    def add(self, runs: Iterable[tuple[Array, Array]]) -> None:
        for packets in self._decoder.decode(runs):
            self._fed_s, self._has_new_input = time.monotonic(), True
            for batch in self._meter.add(packets):
                self._delivery.parts.append(batch)
                self._ended += len(batch.frame)

    def report(self, now_us: int | None = None, opening_us: int = 0, is_last: bool = False) -> Delivery:
        """Flows younger than `opening_us` are left out, since their answer may be on its way.

        Without `now_us`, time is the last packets' and runs on while none come.
        """
        begin_s, delivery = time.monotonic(), self._delivery
        opened_by_us = 2**62 if now_us is None else now_us - opening_us
        if now_us is None:
            now_us = self._meter.clock_us + round(1e6 * (begin_s - self._fed_s))
        delivery.parts += self._meter.flush() if is_last else self._meter.tick(now_us)
        if self._has_new_input or delivery.parts:
            delivery.open_flows = list(self._meter.open_flows(opened_by_us))
        self._has_new_input = begin_s - self._fed_s <= opening_us / 1e6 + _REPORT_EVERY_S and opening_us > 0
        self._stats.flows += sum(len(part.frame) for part in delivery.parts if isinstance(part, FlowBatch))
        delivery.stats.merge(self._stats)
        self._stats.subtract(self._stats.counts())
        self._delivery, self._ended = Delivery(delivery.feed), 0
        self._report_at_s = begin_s + max(_REPORT_EVERY_S, (time.monotonic() - begin_s) / _REPORT_SHARE)
        return delivery
