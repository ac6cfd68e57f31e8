from contextlib import ExitStack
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
    config: shared.ConfigFile = None,
) -> None:
    """Give each row a predicted class and a score."""
    from flowwarden.engines.batch import no_scores, score_table, scored_batches
    from flowwarden.engines.gate import open_gate
    from flowwarden.outputs.tables import table_file

    if bool(admit) != bool(quarantine) or not (output or admit):
        raise FlowwardenError("give -o FILE, or both --admit and --quarantine")
    settings = shared.configure(config, format=input_format, log_format=log_format)
    endpoint = settings.input.s3_endpoint
    with ExitStack() as stack:
        batches, tally = scored_batches(inputs, model, settings)
        writer = stack.enter_context(table_file(output, no_scores(), endpoint)) if output else None
        gate = stack.enter_context(open_gate(admit, quarantine, endpoint)) if admit and quarantine else None
        for scored in batches:
            if writer:
                writer.add(score_table(*scored))
            if gate:
                gate.add(*scored)
    shared.tell_account(tally)
    if gate:
        shared.tell(f"Admitted {gate.admitted.rows:,} and quarantined {gate.quarantined.rows:,}.")
    shared.finish(tally)
