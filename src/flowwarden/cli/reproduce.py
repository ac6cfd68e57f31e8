from pathlib import Path
from typing import Annotated

import typer

from flowwarden.cli import shared
from flowwarden.cli.shared import option


def reproduce(
    method: Annotated[str, typer.Argument(metavar="METHOD", help="One of the six published methods.")],
    inputs: shared.Inputs,
    output: Annotated[Path, option("-o", "--output", help="The folder for tables and plots.", metavar="DIR")],
    test: Annotated[
        list[str] | None, option(help="Other data to test on as well, such as KDDTest+.", metavar="INPUT")
    ] = None,
    quick: Annotated[bool, option("--quick", help="3,000 rows, one seed and fewer trials.")] = False,
    seeds: Annotated[int | None, option(help="Default: 3.", metavar="N", min=1)] = None,
    max_rows: Annotated[
        int | None, option(help="Sample by class down to this. Default: 500,000.", metavar="N", min=100)
    ] = None,
    only: Annotated[
        list[str] | None,
        option(
            help="Run only presets and this: ablations, hard-test, shares, folds, clusters, sizes.", metavar="SECTION"
        ),
    ] = None,
    input_format: shared.InputFormat = None,
    config: shared.ConfigFile = None,
) -> None:
    """Rerun a paper's experiment. Run it again to resume."""
    from flowwarden.run import reproduction

    _, stats = reproduction.reproduce(
        method,
        inputs,
        output,
        test=test or None,
        quick=quick,
        seeds=seeds,
        max_rows=max_rows,
        sections=only or reproduction.SECTIONS,
        config=shared.configure(config, format=input_format),
    )
    shared.tell_ingest_summary(stats)
    print(output / "results.md")
    shared.finish(stats)
