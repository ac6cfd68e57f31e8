import sys
from pathlib import Path
from typing import Annotated, Literal

from flowwarden.cli import shared
from flowwarden.cli.shared import option
from flowwarden.errors import FlowwardenError
from flowwarden.methods.registry import DEFAULT_METHOD, METHODS


def train(
    inputs: shared.Inputs,
    output: Annotated[Path, option("-o", "--output", help="The model file to write.", metavar="MODEL")],
    method: Annotated[str, option(help=f"One of: {', '.join(METHODS)}.", metavar="NAME")] = DEFAULT_METHOD,
    preset: Annotated[Literal["published", "tuned"], option(help="The paper's settings, or ours.")] = "tuned",
    settings: Annotated[list[str] | None, option("--set", help="A setting of the method.", metavar="KEY=VALUE")] = None,
    labels: Annotated[Path | None, option(help="Label the flows by these rules or findings.", metavar="FILE")] = None,
    false_positive_rate: Annotated[
        float | None,
        option(help="The share of benign rows that may be flagged. Default: 0.005.", metavar="P"),
    ] = None,
    seed: Annotated[int, option(help="Equal seeds give equal models.", metavar="N", min=0, max=2**32 - 1)] = 0,
    holdout: Annotated[
        float,
        option(help="Keep this share of rows out, and print the measures on it.", metavar="SHARE", min=0, max=0.9),
    ] = 0.0,
    split: Annotated[
        Literal["random", "time", "host"] | None,
        option(help="How to choose the held-out rows. Default: time with --labels, else random."),
    ] = None,
    unlabelled: Annotated[
        list[str] | None, option(help="More rows for self-taught to learn features from.", metavar="INPUT")
    ] = None,
    input_format: shared.InputFormat = None,
    log_format: shared.LogFormat = None,
    spark: shared.Spark = None,
    config: shared.ConfigFile = None,
) -> None:
    """Train a classifier on labelled flows."""
    from flowwarden.files import written_whole
    from flowwarden.outputs.measures import measures_text
    from flowwarden.run.batch import on_cluster
    from flowwarden.run.training import estimator_for, fit_classifier, read_examples, unlabelled_rows, workers_for

    if unpaired := [text for text in settings or [] if "=" not in text]:
        raise FlowwardenError(f"--set {unpaired[0]}: write it as KEY=VALUE")
    estimator = estimator_for(
        method, preset, dict(text.split("=", 1) for text in settings or []), false_positive_rate, seed
    )
    with written_whole(output) as draft, on_cluster(spark) as cluster:
        reading = shared.configure(config, format=input_format, log_format=log_format)
        examples, stats = read_examples(inputs, reading, labels, cluster)
        more = unlabelled_rows(unlabelled, examples, method, reading, stats) if unlabelled else {}
        shared.tell_ingest_summary(stats)
        kept = ", ".join(f"{name} {count:,} of {examples.read[name]:,}" for name, count in examples.kept.items())
        shared.tell(f"Rows left without duplicates{', then sampled by class' if examples.sampled else ''}: {kept}.")
        model = fit_classifier(examples, method, estimator, holdout, split, **more, **workers_for(method, cluster))
        model.save(draft)
    shared.tell(f"Trained {method} on {len(model.space.features)} features ({model.space.meter}); wrote {output}.")
    for name, value in model.notes["training"].items():
        shared.tell(f"  {name}: {value:,.4g}" if isinstance(value, float) else f"  {name}: {value}")
    if held := model.notes.get("holdout"):
        shared.tell(f"On the held-out rows ({held['split']} split):")
        sys.stdout.write(measures_text(held))
    shared.finish(stats)
