import sys
import time
from typing import Annotated

from flowwarden.cli import shared
from flowwarden.cli.shared import option


def findings(
    state: shared.StateFolder,
    format: Annotated[shared.Format, option(help="How to write the findings.")] = "table",
    everything: Annotated[bool, option("--all", help="List every finding in the table, unfolded.")] = False,
    withdrawn: Annotated[bool, option("--withdrawn", help="List those that later records have cleared.")] = False,
    config: shared.ConfigFile = None,
) -> None:
    """List the findings that watch or detect --state has stored."""
    from flowwarden.model.ingest_stats import IngestStats
    from flowwarden.state.database import State
    from flowwarden.state.finding_rows import CURRENT, WITHDRAWN
    from flowwarden.state.findings import stored_findings
    from flowwarden.state.suppressions import bring_up_to_date
    from flowwarden.triage.suppression import Suppressions

    rules = Suppressions(shared.configure(config).suppress, time.time())
    with State(state) as database:
        bring_up_to_date(database, time.time())
        found = [one for one in stored_findings(database, WITHDRAWN if withdrawn else CURRENT) if not rules.hides(one)]
        sensor = database.note("sensor", {})
        withdrawals = database.value(f"SELECT count(*) FROM findings WHERE {WITHDRAWN}")
    if withdrawn and not found:
        shared.tell("No finding has been withdrawn.")
        return
    if withdrawals and not withdrawn:
        shared.tell(f"Withdrawn, since later records cleared them: {withdrawals:,}. --withdrawn lists them.")
    lacking, stats = set(sensor.get("lacking", [])), IngestStats.of(sensor.get("counts", {}))
    sys.stdout.write(shared.findings_text(found, format, lacking, everything, to_screen=True, stats=stats))
