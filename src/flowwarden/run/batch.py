"""The commands that read their input to its end, as functions."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from flowwarden.config import Config, load_config
from flowwarden.errors import FlowwardenError, import_extra
from flowwarden.evaluation.measures import Confusion, confusion_of, report
from flowwarden.files import written_whole
from flowwarden.inputs.reader import FlowReader
from flowwarden.memory import release_freed_memory
from flowwarden.model.flow import COMMON_COLUMNS, METER, PROBLEM, FlowBatch, with_text_addresses
from flowwarden.model.ingest_stats import IngestStats, warn_if_incomplete
from flowwarden.model.labels import families
from flowwarden.outputs.tables import empty_flows, stacked
from flowwarden.run.analysis import Analysis, Detection, Inputs
from flowwarden.run.intake import Intake
from flowwarden.run.models import ModelInput, for_models, open_classifier, open_models
from flowwarden.run.pipeline import Pipeline

if TYPE_CHECKING:
    from flowwarden.detection.baseline.model import Baseline
    from flowwarden.run.cluster.cluster import Cluster
    from flowwarden.run.cluster.contacts import ClusterContacts
    from flowwarden.run.profiles import Profiles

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
    analysis = Analysis(with_local(config, local), open_models(models))
    with ExitStack() as stack:
        draft = None if report is None else stack.enter_context(written_whole(report))
        if draft:
            import_extra("jinja2", "console", "--report")
        cluster = stack.enter_context(on_cluster(spark))
        if state is not None:
            from flowwarden.run.recording import detect_with_state, warn_if_unsent

            result, hosts = detect_with_state(analysis, inputs, state, cluster)
            warn_if_unsent(result.unsent)
        else:
            result, hosts = _detect_once(analysis, inputs, cluster, draft is not None)
        warn_if_incomplete(result.stats)
        if draft:
            from flowwarden.run.recording import write_report

            write_report(result, hosts, draft)
    return result


def _detect_once(
    analysis: Analysis, inputs: Inputs, cluster: "Cluster | None", with_profiles: bool
) -> tuple[Detection, "Profiles"]:
    store, stats = ingest(analysis, inputs, cluster)
    sites = analysis.sites(store)
    local, profiles = analysis.local_networks(sites), {}
    if with_profiles:
        from flowwarden.run.profiles import profiles_of_contacts

        profiles = profiles_of_contacts(store, local)
    if not isinstance(store, Intake):
        from flowwarden.run.cluster.findings import detection

        return detection(analysis, store, sites), profiles
    signals, unaddressed = analysis.signals(store, sites), analysis.without_addresses(store.scores, store.unaddressed)
    # The findings are to have the contacts' memory.
    del store
    release_freed_memory()
    return analysis.detection(analysis.judge.findings(signals) + unaddressed, local, stats), profiles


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
        analysis = Analysis(with_local(config, local))
        store, stats = ingest(analysis, inputs, cluster)
        warn_if_incomplete(stats)
        return analysis.learn_baseline(store, analysis.sites(store), alert_budget)


def on_cluster(spark: Spark) -> AbstractContextManager["Cluster | None"]:
    if spark is None:
        return nullcontext()
    from flowwarden.run.cluster.session import connected

    return connected(spark)


def ingest(
    analysis: Analysis, inputs: Inputs, cluster: "Cluster | None" = None
) -> tuple["Intake | ClusterContacts", IngestStats]:
    if cluster:
        from flowwarden.run.cluster.contacts import ClusterContacts

        store = ClusterContacts(cluster, analysis, inputs)
        return store, store.stats
    reader = analysis.reader(inputs)
    (pipeline := Pipeline(analysis, reader.stats)).read(reader)
    return pipeline.intake, reader.stats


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
