"""The flow meter: packets in, flow batches out. Files and live interfaces both use it."""

import os
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from flowwarden.inputs.meter.accumulators import FIELDS, statistics_frame
from flowwarden.inputs.meter.decode import DATAGRAM, DATAGRAM_SLOTS, decode_frames
from flowwarden.inputs.meter.records import NO_TUNNEL, ODDITY_REASONS, PACKET
from flowwarden.inputs.meter.table import COUNTERS, FLOW, add_packets, compact
from flowwarden.kernels import Array
from flowwarden.model.addresses import ADDRESS, literal
from flowwarden.model.flow import TIME, FlowBatch, conform
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.model.outcome import completed_handshake, outcome_from_flags
from flowwarden.model.statistics import CORRECTED

MAX_OPEN_FLOWS = 2**20
EVICTED = "flows ended early because the flow table was full"
_FIRST_TABLE_SIZE = 2**17
_PACKETS_AT_ONCE = 2**15
_FLOWS_AT_ONCE = 2**15
_CLOCK_PACKETS = 9


class Decoder:
    """Frames to packet records."""

    def __init__(self, stats: IngestStats) -> None:
        self._stats = stats
        self._datagrams = np.zeros(DATAGRAM_SLOTS, DATAGRAM)
        self._oddities = np.zeros(len(ODDITY_REASONS), np.int64)

    def decode(self, runs: Iterable[tuple[Array, Array]]) -> Iterator[Array]:
        """Yield arrays that the caller may keep. If `runs` fails, its packets so far still come first."""
        packets, count = np.empty(0, PACKET), 0
        try:
            for data, frames in runs:
                if count + len(frames) > len(packets):
                    if count:
                        yield packets[:count]
                    packets, count = np.empty(max(_PACKETS_AT_ONCE, len(frames)), PACKET), 0
                count += decode_frames(data, frames, packets[count:], self._datagrams, self._oddities)
                self._stats.packets += len(frames)
        except Exception:
            yield from self._finish(packets[:count])
            raise
        yield from self._finish(packets[:count])

    def _finish(self, packets: Array) -> Iterator[Array]:
        for oddity, reason in ODDITY_REASONS.items():
            self._stats.skip(reason, int(self._oddities[oddity]))
        self._oddities[:] = 0
        if len(packets):
            yield packets


class Meter:
    def __init__(self, stats: IngestStats, statistics: bool = True, max_open_flows: int = MAX_OPEN_FLOWS) -> None:
        self._stats = stats
        self._seed = np.uint64(int.from_bytes(os.urandom(8)))
        # Pages that are never touched cost nothing, so the table can grow in place.
        self._flows = np.empty(max_open_flows, FLOW)
        self._sums = np.empty((max_open_flows if statistics else 0, len(FIELDS)))
        self._used = self.clock_us = 0
        self._resize(_FIRST_TABLE_SIZE)

    def add(self, packets: Array) -> Iterator[FlowBatch]:
        """Take packets; yield flows that had to make room."""
        while len(packets):
            table = self._flows[: self._size]
            added, self._used = add_packets(packets, table, self._used, self._index, self._sums, self._seed)
            # A median, so that one packet from the far future does not expire every flow.
            latest = packets["time_us"][max(added - _CLOCK_PACKETS, 0) : added]
            self.clock_us = int(np.sort(latest)[(len(latest) - 1) // 2]) if added else self.clock_us
            packets = packets[added:]
            if len(packets):
                yield from self._make_room()

    def tick(self, now_us: int) -> Iterator[FlowBatch]:
        """Yield the flows that have ended by now."""
        flows = self._flows[: self._used]
        if (leaving := flows["superseded"] | (flows["expires_us"] < now_us)).any():
            yield from self._remove(leaving)

    def open_flows(self, opened_by_us: int) -> Iterator[FlowBatch]:
        """Yield what is known so far of the flows in the table, apart from those that are only just opening."""
        flows = self._flows[: self._used]
        return self._batches(np.flatnonzero(flows["finished"] | (flows["opened_us"] <= opened_by_us)), final=False)

    def flush(self) -> Iterator[FlowBatch]:
        """End every flow."""
        return self._remove(np.ones(self._used, bool))

    def _resize(self, size: int) -> None:
        self._size = min(size, len(self._flows))
        self._index = np.zeros(2 ** (2 * self._size - 1).bit_length(), np.uint64)

    def _make_room(self) -> Iterator[FlowBatch]:
        flows = self._flows[: self._used]
        leaving = flows["superseded"] | (flows["expires_us"] < self.clock_us)
        staying = np.flatnonzero(~leaving)
        if len(staying) > self._size // 2 and self._size < len(self._flows):
            self._resize(2 * self._size)
        elif len(staying) > self._size * 7 // 8:
            # What would expire soonest goes first, which spares established connections.
            excess = len(staying) - self._size * 3 // 4
            evicted = staying[np.argpartition(flows["expires_us"][staying], excess - 1)[:excess]]
            leaving[evicted] = True
            self._stats.skip(EVICTED, int(np.count_nonzero(~flows["finished"][evicted])))
        return self._remove(leaving)

    def _remove(self, leaving: Array) -> Iterator[FlowBatch]:
        yield from self._batches(np.flatnonzero(leaving), final=True)
        self._index[:] = 0
        self._used = compact(self._flows, leaving, self._index, self._sums, self._seed)

    def _batches(self, positions: Array, final: bool) -> Iterator[FlowBatch]:
        for offset in range(0, len(positions), _FLOWS_AT_ONCE):
            chosen = positions[offset : offset + _FLOWS_AT_ONCE]
            frame = _flow_frame(self._flows.take(chosen), final)
            if len(self._sums):
                frame = frame.hstack(statistics_frame(self._sums.take(chosen, axis=0)))
            yield FlowBatch(frame, CORRECTED)


def _address(prefix: str) -> pl.Expr:
    return pl.col(f"{prefix}_high").cast(ADDRESS) * literal(2**64) + pl.col(f"{prefix}_low").cast(ADDRESS)


def _flow_frame(flows: Array, final: bool) -> pl.DataFrame:
    raw = pl.DataFrame({name: np.ascontiguousarray(flows[name]) for name in FLOW.names or ()})
    tunnelled, src_flags = pl.col("tunnel_id") != NO_TUNNEL, pl.col("src_flags")
    named = raw.lazy().select(
        "src_port",
        "dst_port",
        "protocol",
        *COUNTERS,
        start=pl.col("start_us").cast(TIME),
        end=pl.col("last_us").cast(TIME),
        src_ip=_address("src"),
        dst_ip=_address("dst"),
        outcome=outcome_from_flags(src_flags, pl.col("dst_flags"), pl.col("replied"), icmp_type=src_flags),
        handshake=completed_handshake(src_flags, pl.col("dst_flags"), pl.col("proven")),
        service=pl.when("is_ssh").then(pl.lit("ssh", pl.Categorical)),
        opened=pl.col("opened_us").cast(TIME),
        first="first",
        final=pl.lit(final),
        tunnel_id=pl.when(pl.col("tunnel_id") >= 0).then("tunnel_id"),
        tunnel_src_ip=pl.when(tunnelled).then(_address("tunnel_src")),
        tunnel_dst_ip=pl.when(tunnelled).then(_address("tunnel_dst")),
    )
    frame = conform(named.collect(engine="in-memory"))
    return frame if final else frame.with_columns(ongoing=~raw["finished"])
