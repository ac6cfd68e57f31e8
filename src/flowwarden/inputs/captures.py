"""Captures to flow batches, through the meter. Importing this imports Numba."""

from collections.abc import Iterator

from flowwarden.errors import UnreadableError
from flowwarden.inputs.meter.containers import read_frames
from flowwarden.inputs.meter.meter import Decoder, Meter
from flowwarden.inputs.sources import Stream
from flowwarden.inputs.times import LAST_LIKELY_US, OUT_OF_RANGE
from flowwarden.model.flow import FlowBatch
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.threads import one_ahead


class Captures:
    """One meter for all files, since a rotating capture cuts connections in two."""

    def __init__(self, stats: IngestStats, statistics: bool) -> None:
        self._stats = stats
        self._decoder = Decoder(stats)
        self._meter = Meter(stats, statistics)

    def read(self, stream: Stream) -> Iterator[FlowBatch]:
        try:
            for packets in one_ahead(self._decoder.decode(read_frames(stream))):  # type: ignore[arg-type]
                is_possible = (packets["time_us"] >= 0) & (packets["time_us"] <= LAST_LIKELY_US)
                if not is_possible.all():
                    self._stats.bad_rows[f"packets with {OUT_OF_RANGE}"] += int((~is_possible).sum())
                    packets = packets[is_possible]
                yield from self._meter.add(packets)
        except OSError as error:
            raise UnreadableError(f"cannot be read further: {error.strerror}") from error
        stream.check()

    def finish(self) -> Iterator[FlowBatch]:
        return self._meter.flush()


def first_time_us(stream: Stream) -> int:
    try:
        return next((int(frames["time_us"][0]) for _, frames in read_frames(stream)), 0)  # type: ignore[arg-type]
    except UnreadableError:
        return 0
