from pathlib import Path
from typing import Annotated

from flowwarden.cli import shared
from flowwarden.cli.shared import option


def demo(
    output: Annotated[Path, option("-o", "--output", help="The log to write.", metavar="FILE")] = Path(
        "synthetic-conn.log"
    ),
    seed: Annotated[int, option(help="Another seed gives other traffic.", metavar="N")] = 0,
    config: shared.ConfigFile = None,
) -> None:
    """Write a synthetic Zeek log to try detect on."""
    from flowwarden.files import written_whole
    from flowwarden.run.synthetic import PLANTED, synthetic_log

    shared.configure(config)
    with written_whole(output) as draft:
        draft.write_text(synthetic_log(seed))
    shared.tell(f"Wrote {output}: a synthetic day of normal traffic, with {PLANTED} planted in it.")
