from typing import Annotated

from flowwarden.cli import shared
from flowwarden.cli.shared import option
from flowwarden.errors import FlowwardenError


def score(
    inputs: shared.Inputs,
    model: shared.ModelFile,
    output: Annotated[str | None, option("-o", "--output", help="A .parquet or .csv file.", metavar="FILE")] = None,
    admit: Annotated[
        str | None, option(help="Store the normal records here: a file, folder or s3://.", metavar="DEST")
    ] = None,
    quarantine: Annotated[str | None, option(help="Store every other record here.", metavar="DEST")] = None,
    input_format: shared.InputFormat = None,
    log_format: shared.LogFormat = None,
    spark: shared.Spark = None,
    config: shared.ConfigFile = None,
) -> None:
    """Give each row a predicted class and a score."""
    from flowwarden.run.tables import write_scores

    if bool(admit) != bool(quarantine) or not (output or admit):
        raise FlowwardenError("give -o FILE, or both --admit and --quarantine")
    settings = shared.configure(config, format=input_format, log_format=log_format)
    stats, rows = write_scores(
        inputs, model, output, (admit, quarantine) if admit and quarantine else None, settings, spark
    )
    shared.tell_ingest_summary(stats)
    if admit:
        shared.tell(f"Admitted {rows[-2]:,} and quarantined {rows[-1]:,}.")
    shared.finish(stats)
