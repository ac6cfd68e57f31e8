"""For people already in Spark: a DataFrame in, a DataFrame out, on their own session."""

import json
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from flowwarden.config import load_config
from flowwarden.errors import FlowwardenError
from flowwarden.inputs.formats.registry import formats_for
from flowwarden.inputs.parquet import frame_rows
from flowwarden.inputs.reader import FlowReader
from flowwarden.model.finding import Finding
from flowwarden.model.flow import COMMON_COLUMNS, FlowBatch
from flowwarden.model.ingest_stats import warn_if_incomplete
from flowwarden.run.analysis import Analysis
from flowwarden.run.batch import ConfigInput, as_table, with_local
from flowwarden.run.cluster.cluster import RDD, Cluster, Items
from flowwarden.run.cluster.contacts import ClusterContacts
from flowwarden.run.cluster.findings import ranked
from flowwarden.run.cluster.flows import digested
from flowwarden.run.cluster.reading import Batches, ClusterReader
from flowwarden.run.cluster.session import connected
from flowwarden.run.models import ModelInput, open_classifier, open_models

DataFrame = Any
_FINDING_COLUMNS = (
    "id string, kind string, severity string, source string, target string, port int, campaign string, "
    "first_seen timestamp, last_seen timestamp, flows long, summary string, evidence string, scope string"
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
    session, analysis = flows.sparkSession, Analysis(with_local(config, local), open_models(models))
    with connected(session) as cluster:
        store = ClusterContacts(cluster, analysis, _as_rdd(flows))
        findings = ranked(analysis, store, analysis.sites(store))
    warn_if_incomplete(store.stats)
    return session.createDataFrame(findings.mapPartitions(_shown_rows), _FINDING_COLUMNS)


def _shown_rows(findings: Iterable[tuple[bool, bytes]]) -> Iterator[dict[str, Any]]:
    for is_hidden, pickled in findings:
        if not is_hidden:
            finding: Finding = pickle.loads(pickled)
            times = {"first_seen": finding.first_seen, "last_seen": finding.last_seen}
            yield finding.to_json() | times | {"evidence": json.dumps(finding.evidence)}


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
    def digest(batches: Batches) -> Items:
        for _, one in batches:
            table = classifier.score(one).hstack(as_table(one).select(list(COMMON_COLUMNS)))
            yield "scores", table.with_columns(pl.col("outcome").cast(pl.String))

    session = flows.sparkSession
    empty = session.createDataFrame([], _FLOW_COLUMNS)
    arrow_schema, options = empty.toArrow().schema, load_config(config).input
    reader = ClusterReader(Cluster(session.sparkContext), _as_rdd(flows), options, statistics=False, keep_bad_rows=True)
    tables = digested(reader, classifier.needs_context, digest).kept("scores")

    def opened(batches: Iterable[Any]) -> Iterator[Any]:
        for piece in (piece for one in batches for piece in one.column(0).to_pylist()):
            yield from pickle.loads(piece).to_arrow().cast(arrow_schema).to_batches()

    pieces = session.createDataFrame(tables.map(lambda table: (pickle.dumps(table),)), "piece binary")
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
    if held:
        yield pyarrow.Table.from_batches(held)


def _as_rdd(flows: DataFrame) -> RDD:
    def as_pieces(batches: Iterable[Any]) -> Iterator[Any]:
        import pyarrow

        return (pyarrow.record_batch({"piece": [pickle.dumps(pl.DataFrame(table))]}) for table in _tables(batches))

    return flows.mapInArrow(as_pieces, "piece binary").rdd.map(lambda row: pickle.loads(bytes(row[0])))
