import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from flowwarden.cli import shared
from flowwarden.cli.shared import option
from flowwarden.model.finding import Severity


def detect(
    inputs: shared.Inputs,
    local: shared.Local = None,
    models: shared.ModelFiles = None,
    address_lists: shared.AddressLists = None,
    format: Annotated[
        shared.Format | None,
        option(help="How to write the findings. Default: table, or what the name of -o shows."),
    ] = None,
    output: Annotated[Path | None, option("-o", "--output", help="Write the findings here.", metavar="FILE")] = None,
    state: Annotated[Path | None, option(help="Also store the findings here, for serve.", metavar="DIR")] = None,
    report: Annotated[Path | None, option(help="Also write a self-contained report.", metavar="FILE.html")] = None,
    everything: Annotated[bool, option("--all", help="List every finding in the table, unfolded.")] = False,
    fail_on: Annotated[
        Severity | None, option(help="Exit with 1 at a finding this severe.", case_sensitive=False)
    ] = None,
    input_format: shared.InputFormat = None,
    log_format: shared.LogFormat = None,
    since: shared.Since = None,
    until: shared.Until = None,
    spark: shared.Spark = None,
    config: shared.ConfigFile = None,
) -> None:
    """Find intrusions, and list them worst first."""
    from flowwarden.files import written_whole
    from flowwarden.run import batch

    settings = shared.configure(
        config, local, address_lists, format=input_format, log_format=log_format, since=since, until=until
    )
    implied = (
        {".json": "json", ".jsonl": "json", ".ndjson": "json", ".csv": "csv"}.get(output.suffix) if output else None
    )
    with ExitStack() as stack:
        draft = stack.enter_context(written_whole(output)) if output else None
        result = batch.detect(inputs, models=models or [], state=state, report=report, config=settings, spark=spark)
        shared.tell_ingest_summary(result.stats)
        shared.tell(f"Local networks: {result.local.description}.")
        if result.suppressed:
            shared.tell(f"Suppressed {result.suppressed:,} of the findings.")
        for line in result.unsent:
            shared.tell(line)
        chosen = format or implied or "table"
        file = stack.enter_context(draft.open("w", encoding="utf-8")) if draft else sys.stdout
        file.writelines(
            shared.findings_in_pieces(result, chosen, result.stats.lacking, everything, not draft, result.stats)
        )
    if fail_on and result and result[0].severity.level >= fail_on.level:
        raise typer.Exit(shared.THRESHOLD_REACHED)
    shared.finish(result.stats, takes_logins=state is not None)
    if result.unsent:
        raise typer.Exit(shared.PARTLY_READ)
