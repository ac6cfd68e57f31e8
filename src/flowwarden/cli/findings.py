import sys
import time
from typing import Annotated

from flowwarden.cli import shared
from flowwarden.cli.shared import option


def findings(
    state: shared.StateFolder,
    format: Annotated[shared.Format, option(help="How to write the findings.")] = "table",
    everything: Annotated[bool, option("--all", help="List every finding in the table, unfolded.")] = False,
    config: shared.ConfigFile = None,
) -> None:
    """List the findings that watch or detect --state has stored."""
    from flowwarden.model.ingest_stats import IngestStats
    from flowwarden.state.database import State
    from flowwarden.state.findings import stored_findings
    from flowwarden.state.suppressions import bring_up_to_date
    from flowwarden.triage.suppression import Suppressions

    rules = Suppressions(shared.configure(config).suppress, time.time())
    with State(state) as database:
        bring_up_to_date(database, time.time())
        found = [one for one in stored_findings(database) if not rules.hides(one)]
        sensor = database.note("sensor", {})
    lacking, stats = set(sensor.get("lacking", [])), IngestStats.of(sensor.get("counts", {}))
    sys.stdout.write(shared.findings_text(found, format, lacking, everything, to_screen=True, stats=stats))
