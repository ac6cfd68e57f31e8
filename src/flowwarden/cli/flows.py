from typing import Annotated

from flowwarden.cli import shared
from flowwarden.cli.shared import option


def flows(
    inputs: shared.Inputs,
    output: Annotated[str, option("-o", "--output", help="A .parquet or .csv file.", metavar="FILE")],
    input_format: shared.InputFormat = None,
    log_format: shared.LogFormat = None,
    since: shared.Since = None,
    until: shared.Until = None,
    spark: shared.Spark = None,
    config: shared.ConfigFile = None,
) -> None:
    """Write the input as one table of two-way flows."""
    from flowwarden.run.tables import write_flows

    settings = shared.configure(config, format=input_format, log_format=log_format, since=since, until=until)
    stats = write_flows(inputs, output, settings, spark)
    shared.tell_ingest_summary(stats)
    shared.finish(stats)
