from typing import Annotated

from flowwarden.cli import shared
from flowwarden.cli.shared import option


def score(
    inputs: shared.Inputs,
    model: shared.ModelFile,
    output: Annotated[str, option("-o", "--output", help="A .parquet or .csv file.", metavar="FILE")],
    input_format: shared.InputFormat = None,
    log_format: shared.LogFormat = None,
    config: shared.ConfigFile = None,
) -> None:
    """Give each row a predicted class and a score."""
    from flowwarden.engines.batch import no_scores, score_table, scored_batches
    from flowwarden.outputs.tables import table_file

    settings = shared.configure(config, format=input_format, log_format=log_format)
    with table_file(output, no_scores(), settings.input.s3_endpoint) as writer:
        batches, tally = scored_batches(inputs, model, settings)
        for scored in batches:
            writer.add(score_table(*scored))
    shared.tell_account(tally)
    shared.finish(tally)
