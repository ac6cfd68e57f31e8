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
    config: shared.ConfigFile = None,
) -> None:
    """Write the input as one table of two-way flows."""
    from flowwarden.engines.batch import flow_tables
    from flowwarden.outputs.tables import empty_flows, table_file
    from flowwarden.readers.reader import FlowReader

    options = shared.configure(config, format=input_format, log_format=log_format, since=since, until=until).input
    with table_file(output, empty_flows(), options.s3_endpoint) as writer:
        reader = FlowReader(inputs, options)
        for table in flow_tables(reader):
            writer.add(table)
    shared.tell_account(reader.tally)
    shared.finish(reader.tally)
