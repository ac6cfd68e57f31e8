"""The `flowwarden` command."""

import gc
import logging
import os
import signal
import sys
import warnings
from typing import Annotated

import typer

from flowwarden.cli import (
    baseline,
    blocks,
    demo,
    detect,
    evaluate,
    findings,
    flows,
    health,
    inspect,
    reproduce,
    score,
    serve,
    train,
    watch,
)
from flowwarden.cli.shared import BAD_INPUT, option, tell
from flowwarden.errors import FlowwardenError, UnsentAlertsWarning
from flowwarden.memory import tune_allocators
from flowwarden.model.ingest_stats import IncompleteInputWarning

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    detect.detect,
    watch.watch,
    serve.serve,
    findings.findings,
    health.health,
    inspect.inspect,
    flows.flows,
    baseline.baseline,
    train.train,
    score.score,
    evaluate.evaluate,
    reproduce.reproduce,
    demo.demo,
):
    app.command()(command)
app.add_typer(blocks.app, name="blocks")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"flowwarden {version('flowwarden')}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Find intrusions in flow logs and captures.

    Exit status: 0 done, 1 --fail-on reached, 2 bad usage or input, 3 finished but some input was unreadable,
    or alerts were left unsent.
    """


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


def _tune_memory() -> None:
    tune_allocators(is_service=not {"watch", "serve"}.isdisjoint(sys.argv[1:2]))
    # BLAS's threads would spin for a tenth of a second when NumPy is imported.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    # Findings are many small containers and no cycles, which the collector would search again and again.
    gc.set_threshold(200_000, 20, 50)


def run() -> None:
    _tune_memory()
    logger = logging.getLogger("flowwarden")
    logger.handlers, logger.propagate = [_StandardError()], False
    logger.setLevel(logging.INFO)
    # The commands print the whole ingest summary themselves.
    for category in (IncompleteInputWarning, UnsentAlertsWarning):
        warnings.filterwarnings("ignore", category=category)
    # Unwinding removes drafts and spilled partitions.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app()
    except FlowwardenError as error:
        tell(f"flowwarden: {error}")
        sys.exit(BAD_INPUT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        tell(f"flowwarden: {error.filename or 'the system refused'}: {error.strerror or error}")
        sys.exit(BAD_INPUT)
    finally:
        # Or the collector would go through every object once more as the process ends.
        gc.freeze()
