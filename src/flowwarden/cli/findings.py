import sys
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
    from flowwarden.state.database import State
    from flowwarden.state.findings import stored_findings

    rules = shared.configure(config).suppress
    with State(state) as database:
        found = [one for one in stored_findings(database) if not any(rule.matches(one) for rule in rules)]
        lacking = set(database.note("sensor", {}).get("lacking", []))
    sys.stdout.write(shared.findings_text(found, format, lacking, everything, to_screen=True))
