"""For people already in Spark: a DataFrame in, a DataFrame out, on their own session."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from flowwarden.config import load_config
from flowwarden.errors import FlowwardenError
from flowwarden.inputs.formats.registry import formats_for
from flowwarden.inputs.parquet import frame_rows
from flowwarden.inputs.reader import FlowReader
from flowwarden.model.flow import COMMON_COLUMNS, FlowBatch
from flowwarden.run import batch
from flowwarden.run.batch import ConfigInput
from flowwarden.run.cluster.jobs import Cluster, Items, labelled
from flowwarden.run.cluster.parts import packed, unpacked
from flowwarden.run.models import ModelInput, open_classifier

DataFrame = Any
_FINDING_COLUMNS = (
    "id string, kind string, severity string, source string, target string, port int, campaign string, "
    "first_seen timestamp, last_seen timestamp, flows long, summary string, evidence string"
)
_FLOW_COLUMNS = (
    "predicted string, score double, start timestamp, end timestamp, src_ip string, src_port long, dst_ip string, "
    "dst_port long, protocol long, src_packets long, dst_packets long, src_bytes long, dst_bytes long, outcome string"
)
_ROWS_AT_ONCE = 2**17


def detect(
    flows: DataFrame,
    *,
    local: Sequence[str] | None = None,
    models: Sequence[ModelInput] = (),
    config: ConfigInput = None,
) -> DataFrame:
    """The findings, worst first. `flows` has the columns of any format that we read. Evidence is JSON text."""
    session = flows.sparkSession
    findings = batch.detect(_as_rdd(flows), local=local, models=models, config=config, spark=session)
    rows = [
        one.to_json() | {"first_seen": one.first_seen, "last_seen": one.last_seen, "evidence": json.dumps(one.evidence)}
        for one in findings
    ]
    return session.createDataFrame(rows, _FINDING_COLUMNS)


def score(flows: DataFrame, model: ModelInput, *, config: ConfigInput = None) -> DataFrame:
    """The same rows, with `predicted` and `score` added; both are null for a row that cannot be read.

    One-way records, and any input to a model with host-window features, give the common columns of each flow instead.
    """
    classifier, options = open_classifier(model), load_config(config).input
    header = pl.DataFrame(flows.limit(0).toArrow())
    if (known := frame_rows(header, formats_for(options))) is None:
        raise FlowwardenError("the table has no flow columns that we know")
    if known.format.one_way or classifier.needs_context:
        return _score_flows(flows, classifier, config)
    flows = flows.drop("predicted", "score")

    def scored(batches: Iterable[Any]) -> Iterator[Any]:
        for table in _tables(batches):
            reader = FlowReader(pl.DataFrame(table), options, keep_bad_rows=True)
            verdicts = [classifier.score(part) for part in reader.unpaired() if isinstance(part, FlowBatch)]
            if sum(map(len, verdicts)) != len(table):
                raise FlowwardenError(next(iter(reader.stats.unreadable), "since and until cannot be used here"))
            predicted, scores = pl.concat(verdicts).to_arrow().columns
            yield from (
                table.append_column("predicted", predicted.cast("string")).append_column("score", scores).to_batches()
            )

    return flows.mapInArrow(scored, flows.selectExpr("*", "string(null) AS predicted", "double(null) AS score").schema)


def _score_flows(flows: DataFrame, classifier: Any, config: ConfigInput) -> DataFrame:
    def digest(batches: Iterator[tuple[int, FlowBatch]]) -> Items:
        for _, one in batches:
            table = classifier.score(one).hstack(batch.as_table(one).select(list(COMMON_COLUMNS)))
            yield "scores", packed(table.with_columns(pl.col("outcome").cast(pl.String)))

    session, reading = flows.sparkSession, {"statistics": False, "keep_bad_rows": True}
    empty = session.createDataFrame([], _FLOW_COLUMNS)
    arrow_schema, options = empty.toArrow().schema, load_config(config).input
    _, items, _ = Cluster(session.sparkContext).run(_as_rdd(flows), options, reading, classifier.needs_context, digest)

    def opened(batches: Iterable[Any]) -> Iterator[Any]:
        for piece in (piece for one in batches for piece in one.column(0).to_pylist()):
            yield from unpacked(piece).to_arrow().cast(arrow_schema).to_batches()

    pieces = session.createDataFrame(labelled(items, "scores").map(lambda piece: (piece,)), "piece binary")
    return pieces.mapInArrow(opened, empty.schema)


def _tables(batches: Iterable[Any]) -> Iterator[Any]:
    """Spark's batches are small, and each table has a fixed cost."""
    import pyarrow

    held: list[Any] = []
    for one in filter(len, batches):
        held.append(one)
        if sum(map(len, held)) >= _ROWS_AT_ONCE:
            yield pyarrow.Table.from_batches(held)
            held = []
    yield from [pyarrow.Table.from_batches(held)] if held else []


def _as_rdd(flows: DataFrame) -> Any:
    def as_pieces(batches: Iterable[Any]) -> Iterator[Any]:
        import pyarrow

        return (pyarrow.record_batch({"piece": [packed(pl.DataFrame(table))]}) for table in _tables(batches))

    return flows.mapInArrow(as_pieces, "piece binary").rdd.map(lambda row: unpacked(bytes(row[0])))
