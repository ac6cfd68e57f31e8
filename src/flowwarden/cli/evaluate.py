import json
import sys
from typing import Annotated, Literal

from flowwarden.cli import shared
from flowwarden.cli.shared import option


def evaluate(
    inputs: shared.Inputs,
    model: shared.ModelFile,
    format: Annotated[
        Literal["table", "json"], option(help="Percentages for people, or fractions for programs.")
    ] = "table",
    input_format: shared.InputFormat = None,
    log_format: shared.LogFormat = None,
    config: shared.ConfigFile = None,
) -> None:
    """Measure a model on labelled input."""
    from flowwarden.outputs.measures import measures_text
    from flowwarden.run.batch import measure, scored_batches

    settings = shared.configure(config, format=input_format, log_format=log_format)
    batches, stats = scored_batches(inputs, model, settings)
    report = measure(batches, stats)
    shared.tell_ingest_summary(stats)
    sys.stdout.write(json.dumps(report) + "\n" if format == "json" else measures_text(report))
    shared.finish(stats)
