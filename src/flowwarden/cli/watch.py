import signal
import sys
from threading import Event
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from flowwarden.cli import shared
from flowwarden.cli.shared import option

if TYPE_CHECKING:
    from flowwarden.state.findings import Alert


def watch(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE...", help="iface:NAME, files, folders, globs, s3:// prefixes, or -."),
    ],
    state: shared.StateFolder,
    local: shared.Local = None,
    models: shared.ModelFiles = None,
    address_lists: shared.AddressLists = None,
    enforce: shared.Enforce = None,
    format: Annotated[Literal["table", "json", "ocsf"], option(help="How to print each new finding.")] = "table",
    everything: Annotated[bool, option("--all", help="Print low findings in the table too.")] = False,
    metrics: Annotated[str | None, option(help="Serve /metrics and /health here.", metavar="[HOST:]PORT")] = None,
    once: Annotated[bool, option("--once", help="Read what is new since the last run, and stop.")] = False,
    input_format: shared.InputFormat = None,
    log_format: shared.LogFormat = None,
    since: shared.Since = None,
    config: shared.ConfigFile = None,
) -> None:
    """Follow live traffic or growing logs, and block attackers if asked to."""
    stopping = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, frame: stopping.set())

    from flowwarden.run import watch as engine

    def show(alert: "Alert") -> None:
        if (everything or alert.finding.severity.level) if format == "table" else alert.is_new:
            sys.stdout.write(shared.findings_text([alert.finding], format, set(), everything=True, to_screen=True))
            sys.stdout.flush()

    settings = shared.configure(config, local, address_lists, format=input_format, log_format=log_format, since=since)
    unsent: list[str] = []
    stats = engine.watch(
        sources,
        state,
        models=models or [],
        enforce=enforce,
        config=settings,
        once=once,
        metrics=metrics,
        on_alert=show,
        on_unsent=unsent.extend,
        stopping=stopping,
    )
    shared.tell_ingest_summary(stats)
    for line in unsent:
        shared.tell(line)
    if once or sources == ["-"]:
        shared.finish_watch(stats, state)
    if unsent:
        raise typer.Exit(shared.PARTLY_READ)
