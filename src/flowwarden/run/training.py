"""From labelled input to a model."""

import logging
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from flowwarden.config import load_config
from flowwarden.errors import FlowwardenError
from flowwarden.evaluation import splits
from flowwarden.evaluation.measures import confusion_of, report
from flowwarden.features.context import with_context
from flowwarden.features.examples import MAX_ROWS, Examples
from flowwarden.features.sampler import Sampler
from flowwarden.inputs.reader import FlowReader
from flowwarden.learning.sampling import some
from flowwarden.methods.method import Method
from flowwarden.methods.model import Classifier
from flowwarden.methods.registry import DEFAULT_METHOD, make_method
from flowwarden.model.ingest_stats import IngestStats, warn_if_incomplete
from flowwarden.model.labels import BENIGN
from flowwarden.run.batch import ConfigInput, Inputs, Spark, on_cluster
from flowwarden.run.labels import read_labels
from flowwarden.threads import one_ahead

if TYPE_CHECKING:
    from flowwarden.run.cluster.cluster import Cluster

LabelsInput = str | os.PathLike[str] | None
Split = Literal["random", "time", "host"]
_USUAL_ROWS = 5000
_log = logging.getLogger("flowwarden")


def read_examples(
    inputs: Inputs, config: ConfigInput = None, labels: LabelsInput = None, cluster: "Cluster | None" = None
) -> tuple[Examples, IngestStats]:
    options = load_config(config).input
    rules = read_labels(labels, options.date_order) if labels else None
    if cluster:
        from flowwarden.run.cluster.flows import sample
        from flowwarden.run.cluster.reading import ClusterReader

        spread = ClusterReader(cluster, inputs, options)
        sampler, stats = sample(spread, rules), spread.stats
    else:
        reader, sampler = FlowReader(inputs, options), Sampler(rules)
        for batch in one_ahead(with_context(reader) if rules else reader):
            sampler.add(batch)
        stats = reader.stats
    examples = sampler.examples()
    stats.skip("rows without a label", examples.unlabelled)
    return examples, stats


def unlabelled_rows(
    inputs: Inputs, examples: Examples, method: str, config: ConfigInput, stats: IngestStats
) -> dict[str, Any]:
    """What `fit` needs to learn features from more rows, whose labels are ignored."""
    if method != "self-taught":
        raise FlowwardenError("only self-taught learns from --unlabelled rows")
    reader, parts = FlowReader(inputs, load_config(config).input), [examples.rows[:0]]
    for batch in reader:
        parts.append(examples.space.matrix(batch))
        if sum(map(len, parts)) >= MAX_ROWS:
            _log.info(f"Only the first {sum(map(len, parts)):,} unlabelled rows are used.")
            break
    stats.merge(reader.stats)
    return {"unlabelled": np.concatenate(parts)}


def estimator_for(
    method: str, preset: str, settings: Mapping[str, Any] | None, false_positive_rate: float | None, seed: int
) -> Method:
    chosen = {"random_state": seed, **(settings or {})}
    if "benign" in chosen:
        raise FlowwardenError("benign is a setting of the estimators alone; here, label harmless rows benign")
    if false_positive_rate is not None:
        if method != DEFAULT_METHOD:
            raise FlowwardenError(f"--false-positive-rate is for {DEFAULT_METHOD}; {method} takes the likeliest class")
        chosen["false_positive_rate"] = false_positive_rate
    return make_method(method, preset, **chosen)


def fit_classifier(
    examples: Examples, method: str, estimator: Method, holdout: float = 0.0, split: Split | None = None, **fitting: Any
) -> Classifier:
    """Without a stated split, the user's own traffic is split by time, and a table at random."""
    if len(examples.kept) > 1 and BENIGN not in examples.kept:
        raise FlowwardenError(
            f"the input has no benign rows (its classes are {', '.join(examples.kept)}); "
            "label harmless rows benign, normal or 0, or the model could only ever cry attack"
        )
    seed = estimator.random_state or 0
    split = split or ("time" if examples.is_own_traffic else "random")
    held = np.zeros(len(examples.rows), bool)
    if holdout:
        held = {
            "random": lambda: splits.stratified(examples.families, holdout, seed),
            "time": lambda: splits.by_time(examples.families, examples.start_us, holdout),
            "host": lambda: splits.by_host(examples.hosts, holdout, seed),
        }[split]()
    rows, labels = (examples.rows[~held], examples.families[~held]) if holdout else (examples.rows, examples.families)
    estimator.fit(rows, labels, **fitting)
    benign = np.flatnonzero(labels == BENIGN)
    if not len(benign):
        raise FlowwardenError("this split leaves no benign rows to train on; choose another --split")
    sample = np.nan_to_num(rows[benign[some(len(benign), _USUAL_ROWS, np.random.default_rng(seed))]])
    flagged_share = float((estimator.stage_.apply(sample).argmax(axis=1) != estimator.benign_).mean())
    model = Classifier(
        method,
        examples.space,
        estimator.classes_.tolist(),
        estimator.stage_,
        np.median(sample, axis=0),
        max(getattr(estimator, "false_positive_rate", 0.0), flagged_share),
        {
            "settings": estimator.get_params(),
            "rows_read": examples.read,
            "rows_kept": examples.kept,
            "sampled": examples.sampled,
            "training": {
                key: value for key, value in estimator.report_.items() if isinstance(value, int | float | str)
            },
        },
    )
    if held.any():
        predicted = model.classify(examples.rows[held])["predicted"]
        model.notes["holdout"] = {"split": split, **report(confusion_of(examples.families[held], predicted))}
    return model


def train(
    inputs: Inputs,
    *,
    method: str = DEFAULT_METHOD,
    preset: str = "tuned",
    settings: Mapping[str, Any] | None = None,
    false_positive_rate: float | None = None,
    seed: int = 0,
    holdout: float = 0.0,
    split: Split | None = None,
    labels: LabelsInput = None,
    unlabelled: Inputs | None = None,
    config: ConfigInput = None,
    spark: Spark = None,
) -> Classifier:
    """Train on labelled flows. `holdout` keeps a share out, and its measures go to the model's `notes`."""
    estimator = estimator_for(method, preset, settings, false_positive_rate, seed)
    with on_cluster(spark) as cluster:
        examples, stats = read_examples(inputs, config, labels, cluster)
        more = {} if unlabelled is None else unlabelled_rows(unlabelled, examples, method, config, stats)
        warn_if_incomplete(stats)
        return fit_classifier(examples, method, estimator, holdout, split, **more, **workers_for(method, cluster))


def workers_for(method: str, cluster: "Cluster | None") -> dict[str, Any]:
    """What `fit` needs to use the executors, for the one method whose paper does."""
    return {"workers": cluster.map} if cluster and method == "flibcm-maxout" else {}
