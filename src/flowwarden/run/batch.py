"""The commands that read their input to its end, as functions."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from flowwarden.config import Config, load_config
from flowwarden.detection.profiles import host_profiles
from flowwarden.errors import FlowwardenError, import_extra
from flowwarden.evaluation.measures import Confusion, confusion_of, report
from flowwarden.files import written_whole
from flowwarden.inputs.reader import FlowReader, Input
from flowwarden.model.flow import COMMON_COLUMNS, METER, PROBLEM, FlowBatch, with_text_addresses
from flowwarden.model.ingest_stats import IngestStats, warn_if_incomplete
from flowwarden.model.labels import families
from flowwarden.outputs.tables import empty_flows, stacked
from flowwarden.run.analysis import Analysis, Detection
from flowwarden.run.models import ModelInput, for_models, open_classifier, open_models
from flowwarden.threads import one_ahead

if TYPE_CHECKING:
    from flowwarden.detection.baseline.model import Baseline
    from flowwarden.run.cluster.jobs import Cluster

Inputs = Input | Sequence[Input]
Spark = Any  # a master's URL, a SparkSession, or None
ConfigInput = Config | str | os.PathLike[str] | None


def with_local(config: ConfigInput, local: Sequence[str] | str | None) -> Config:
    loaded = load_config(config)
    return replace(loaded, local=[local] if isinstance(local, str) else list(local)) if local else loaded


def detect(
    inputs: Inputs,
    *,
    local: Sequence[str] | None = None,
    models: Sequence[ModelInput] = (),
    state: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    config: ConfigInput = None,
    spark: Spark = None,
) -> Detection:
    """Find intrusions in captures and flow logs. The result is a sequence of findings, worst first."""
    settings = with_local(config, local)
    with ExitStack() as stack:
        draft = None if report is None else stack.enter_context(written_whole(report))
        if draft:
            import_extra("jinja2", "console", "--report")
        analysis, stats = analyse(inputs, settings, models, stack.enter_context(on_cluster(spark)))
        warn_if_incomplete(stats)
        result = replace(analysis.finish(), stats=stats)
        hosts = host_profiles(analysis.marked()) if draft or state is not None else {}
        if state is not None:
            from flowwarden.run.recording import record, warn_if_unsent

            result = record(result, hosts, state, settings)
            warn_if_unsent(result.unsent)
        if draft:
            from flowwarden.run.recording import write_report

            write_report(result, hosts, draft)
    return result


def learn_baseline(
    inputs: Inputs,
    *,
    local: Sequence[str] | None = None,
    alert_budget: float = 0.5,
    config: ConfigInput = None,
    spark: Spark = None,
) -> "Baseline":
    """Learn each local host's normal. `alert_budget` is the false alerts to allow for each host and day."""
    with on_cluster(spark) as cluster:
        analysis, stats = analyse(inputs, with_local(config, local), (), cluster)
        warn_if_incomplete(stats)
        return analysis.learn_baseline(alert_budget)


def on_cluster(spark: Spark) -> AbstractContextManager["Cluster | None"]:
    if spark is None:
        return nullcontext()
    from flowwarden.run.cluster.session import connected

    return connected(spark)


def analyse(
    inputs: Inputs, config: Config, models: Sequence[ModelInput] = (), cluster: "Cluster | None" = None
) -> tuple[Analysis, IngestStats]:
    analysis = Analysis(config, opened := open_models(models))
    if cluster:
        return analysis, cluster.analyse(inputs, config, opened, analysis)
    reader = FlowReader(inputs, config.input, statistics=opened.need_statistics)
    for batch in one_ahead(for_models(reader, opened.classifiers)):
        analysis.add(batch)
    for logins in reader.logins:
        analysis.add_logins(logins)
    return analysis, reader.stats


def flow_tables(reader: FlowReader) -> Iterator[pl.DataFrame]:
    return map(as_table, reader)


def as_table(batch: FlowBatch) -> pl.DataFrame:
    """Flows as users see them. Statistics go with the name of their meter."""
    table = with_text_addresses(batch.frame)
    return table if batch.meter == "flow" else table.with_columns(pl.lit(batch.meter).alias(METER))


def read_flows(inputs: Inputs, *, config: ConfigInput = None) -> pl.DataFrame:
    """Every flow in the inputs, as one table."""
    reader = FlowReader(inputs, load_config(config).input)
    table = stacked([table.lazy() for table in flow_tables(reader)] or [empty_flows().lazy()]).collect()
    warn_if_incomplete(reader.stats)
    return table


def scored_batches(
    inputs: Inputs, model: ModelInput, config: ConfigInput = None
) -> tuple[Iterator[tuple[FlowBatch, pl.DataFrame]], IngestStats]:
    """Each batch with its verdicts, and the ingest stats, which fill as they are read."""
    classifier = open_classifier(model)
    options = load_config(config).input
    reader = FlowReader(inputs, options, statistics=classifier.needs_statistics, keep_bad_rows=True)
    return ((batch, classifier.score(batch)) for batch in for_models(reader, [classifier])), reader.stats


def score_table(batch: FlowBatch, verdicts: pl.DataFrame) -> pl.DataFrame:
    """The verdicts, and what the input has to know a row by."""
    shown = [column for column in batch.frame if column.name in (*COMMON_COLUMNS, "label", PROBLEM)]
    known = [column for column in shown if column.null_count() < len(column)]
    return with_text_addresses(pl.DataFrame([*verdicts, *known]))


def no_scores() -> pl.DataFrame:
    return pl.DataFrame(schema={"predicted": pl.String, "score": pl.Float64})


def score(inputs: Inputs, model: ModelInput, *, config: ConfigInput = None) -> pl.DataFrame:
    """`predicted` and `score` for each row of a table, in order, or for each flow of a capture or one-way log."""
    batches, stats = scored_batches(inputs, model, config)
    table = stacked([no_scores().lazy(), *(score_table(*scored).lazy() for scored in batches)]).collect()
    warn_if_incomplete(stats)
    return table


def measure(batches: Iterator[tuple[FlowBatch, pl.DataFrame]], stats: IngestStats) -> dict[str, Any]:
    confusion: Confusion = Counter()
    for batch, verdicts in batches:
        truth = families(
            batch.frame.get_column("label", default=pl.repeat(None, len(verdicts), dtype=pl.String, eager=True))
        )
        stats.skip("rows without a label", int((truth.is_null() & verdicts["predicted"].is_not_null()).sum()))
        confusion += confusion_of(truth, verdicts["predicted"])
    if not confusion:
        raise FlowwardenError("the input has no labelled rows to compare with; use score for unlabelled input")
    return report(confusion)


def evaluate(inputs: Inputs, model: ModelInput, *, config: ConfigInput = None) -> dict[str, Any]:
    """The ten measures on labelled input, as fractions: attack against benign, and for each class."""
    batches, stats = scored_batches(inputs, model, config)
    measures = measure(batches, stats)
    warn_if_incomplete(stats)
    return measures
