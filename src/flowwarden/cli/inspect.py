import json
from typing import Annotated, Literal

from flowwarden.cli import shared
from flowwarden.cli.shared import option
from flowwarden.outputs.text import printable


def inspect(
    inputs: shared.Inputs,
    local: shared.Local = None,
    format: Annotated[Literal["table", "json"], option(help="For people, or for programs.")] = "table",
    input_format: shared.InputFormat = None,
    log_format: shared.LogFormat = None,
    since: shared.Since = None,
    until: shared.Until = None,
    config: shared.ConfigFile = None,
) -> None:
    """Say what the input is, what was skipped, and what can be detected in it."""
    from flowwarden.run.inspection import inspect as inspect_inputs

    settings = shared.configure(config, local, format=input_format, log_format=log_format, since=since, until=until)
    inspection = inspect_inputs(inputs, config=settings)
    print(json.dumps(inspection.to_json()) if format == "json" else "\n".join(map(printable, inspection.lines())))
    shared.finish(inspection.stats)
