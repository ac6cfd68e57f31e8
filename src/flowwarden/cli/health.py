import json
import time

import typer

from flowwarden.cli import shared


def health(state: shared.StateFolder, config: shared.ConfigFile = None) -> None:
    """Print the sensor's health as JSON. Exits with 1 if it is not healthy."""
    from flowwarden.state.database import State
    from flowwarden.state.health import health as health_of

    shared.configure(config)
    with State(state) as database:
        report = health_of(database, time.time())
    print(json.dumps(report, indent=2))
    if not report["healthy"]:
        raise typer.Exit(shared.THRESHOLD_REACHED)
