"""Host-window features: what else a flow's source did in the same minute and hour."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from flowwarden.model.flow import FlowBatch
from flowwarden.tables.parts import LocalParts
from flowwarden.tables.spill import Load, Partitions, SpillBuffer

_SPANS_S = {"minute": 60, "hour": 3600}
_MEASURES = {
    "flows": "flows",
    "hosts": "hosts",
    "ports": "ports",
    "failed_share": "ratio",
    "same_service_flows": "flows",
}
CONTEXT_UNITS = {f"source_{name}_in_{span}": unit for span in _SPANS_S for name, unit in _MEASURES.items()}
_MAX_RECENT_FLOWS = 500_000
_ROW, _BATCH = "_row", "_batch"


def add_context(flows: pl.DataFrame) -> pl.DataFrame:
    """`flows` must hold every flow of its sources."""
    measures: dict[str, pl.Expr] = {}
    for span, length_s in _SPANS_S.items():
        window = pl.struct("src_ip", pl.col("start").dt.epoch("s") // length_s).hash()
        service = pl.struct("dst_ip", "dst_port", "protocol").hash()
        values = {
            "flows": pl.len().over(window),
            "hosts": pl.col("dst_ip").n_unique().over(window),
            "ports": pl.col("dst_port").n_unique().over(window),
            "failed_share": pl.col("outcome").is_in(["refused", "unanswered", "blocked"]).mean().over(window),
            "same_service_flows": pl.len().over(window ^ service),
        }
        measures |= {f"source_{name}_in_{span}": value.cast(pl.Float32) for name, value in values.items()}
    return flows.with_columns(**measures)


class RecentContext:
    """For a stream: a flow's features count what its source has done so far."""

    def __init__(self) -> None:
        self._recent: list[pl.DataFrame] = []

    def add(self, flows: pl.DataFrame) -> pl.DataFrame:
        keys = _keys(flows)
        earlier = [frame.filter(pl.col("src_ip").is_in(keys["src_ip"].implode())) for frame in self._recent]
        self._recent = [pl.concat([*self._recent, keys], rechunk=True).tail(_MAX_RECENT_FLOWS)]
        return flows.hstack(add_context(pl.concat([*earlier, keys])).tail(len(flows)).select(list(CONTEXT_UNITS)))


def _keys(flows: pl.DataFrame) -> pl.DataFrame:
    return flows.select("start", "src_ip", "dst_ip", "dst_port", "protocol", "outcome")


def with_context(batches: Iterable[FlowBatch]) -> Iterator[FlowBatch]:
    """The same batches in the same order, once all have been seen. They wait on disk if they must."""
    by_source, buffer, waiting = Partitions(pl.col("src_ip")), SpillBuffer(), []
    for number, batch in enumerate(batches):
        by_source.add(_keys(batch.frame).with_columns(pl.lit(number, pl.UInt32).alias(_BATCH)).with_row_index(_ROW))
        waiting.append((buffer.put(batch.frame), replace(batch, frame=pl.DataFrame())))
    contexts: defaultdict[int, list[Load]] = defaultdict(list)
    for measured in LocalParts(by_source.loads).map(
        lambda part: add_context(part).select(_BATCH, _ROW, *CONTEXT_UNITS)
    ):
        for (number,), rows in measured.partition_by(_BATCH, as_dict=True, include_key=False).items():
            contexts[number].append(buffer.put(rows))
    for number, (load_flows, batch) in enumerate(waiting):
        context = pl.concat(load() for load in contexts.pop(number)).sort(_ROW).drop(_ROW)
        yield replace(batch, frame=load_flows().hstack(context))
