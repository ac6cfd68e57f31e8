"""What the commands share. Commands import the rest when they run, so that `--help` is quick."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from flowwarden.errors import FlowwardenError
from flowwarden.outputs.text import printable

if TYPE_CHECKING:
    from flowwarden.config import Config
    from flowwarden.model.finding import Finding
    from flowwarden.model.ingest_stats import IngestStats

THRESHOLD_REACHED, BAD_INPUT, PARTLY_READ = 1, 2, 3
_FILE_WIDTH = 120


def option(*names: str, help: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, **more)


Inputs = Annotated[
    list[str],
    typer.Argument(metavar="INPUT...", help="Files, folders, globs, s3:// prefixes, or - for standard input."),
]
ConfigFile = Annotated[Path | None, option("--config", help="A TOML configuration file.", metavar="FILE")]
InputFormat = Annotated[str | None, option(help="The format, instead of recognising it.", metavar="NAME")]
LogFormat = Annotated[str | None, option(help="The fields of a headerless AWS custom format.", metavar="FIELDS")]
Since = Annotated[str | None, option(help="Leave out flows that ended before this time (UTC).", metavar="TIME")]
Until = Annotated[str | None, option(help="Leave out flows that began at or after this time.", metavar="TIME")]
Local = Annotated[list[str] | None, option(help="One of our own networks; may be repeated.", metavar="CIDR")]
AddressLists = Annotated[
    list[str] | None, option("--address-list", help="A file of addresses and prefixes to report.", metavar="FILE")
]
Spark = Annotated[str | None, option(help="Run on this Spark master, such as spark://host:7077.", metavar="URL")]
StateFolder = Annotated[Path, option("--state", help="The folder for findings, blocks and progress.", metavar="DIR")]
Enforce = Annotated[
    Literal["nftables", "aws-nacl", "aws-waf"] | None, option("--enforce", help="The firewall that carries out blocks.")
]
Format = Literal["table", "json", "csv", "ocsf"]
ModelFile = Annotated[Path, option("--model", help="A model from train.", metavar="FILE")]
ModelFiles = Annotated[
    list[Path] | None,
    option("--model", help="A model from train or baseline; may be repeated.", metavar="FILE"),
]


def configure(
    path: Path | None, local: list[str] | None = None, address_lists: list[str] | None = None, **reading: str | None
) -> "Config":
    """The configuration, with the command line's options over it."""
    from flowwarden.config import load_config

    config = load_config(path)
    if address_lists:
        listing = config.detectors.listed_address
        listing = replace(listing, lists=[*listing.lists, *address_lists])
        config = replace(config, detectors=replace(config.detectors, listed_address=listing))
    stated: dict[str, Any] = {key: value for key, value in reading.items() if value is not None}
    networks = [network for text in local or [] for network in text.split(",")]
    return replace(config, local=networks or config.local, input=replace(config.input, **stated))


def tell(line: str) -> None:
    """Progress and counts go to standard error."""
    print(printable(line), file=sys.stderr)


def findings_text(
    findings: Sequence["Finding"],
    format: str,
    lacking: set[str],
    everything: bool,
    to_screen: bool,
    stats: "IngestStats | None" = None,
) -> str:
    return "".join(findings_in_pieces(findings, format, lacking, everything, to_screen, stats))


def findings_in_pieces(
    findings: Sequence["Finding"],
    format: str,
    lacking: set[str],
    everything: bool,
    to_screen: bool,
    stats: "IngestStats | None",
) -> Iterable[str]:
    """`stats` are of the input, so that "no findings" is not said of input that held nothing to judge."""
    from flowwarden.outputs import lines, terminal

    if not findings:
        verdict = terminal.without_findings(lacking, stats)
        if format == "table":
            return [verdict]
        for line in verdict.splitlines():
            tell(line)
    if format != "table":
        return lines.in_pieces(findings, format)
    to_screen = to_screen and sys.stdout.isatty()
    width = shutil.get_terminal_size().columns if to_screen else _FILE_WIDTH
    return terminal.as_lines(findings, width, to_screen and not os.environ.get("NO_COLOR"), everything)


def tell_ingest_summary(stats: "IngestStats") -> None:
    from flowwarden.outputs.ingest_summary import ingest_summary

    for line in ingest_summary(stats):
        tell(line)


def finish(stats: "IngestStats", takes_logins: bool = False) -> None:
    """A history takes logged logins alone, since their flows may come in another run."""
    if stats.is_not_flows and not (takes_logins and stats.files["zeek-ssh"]):
        raise FlowwardenError("none of the input's records is a flow; check what its producer is set to write")
    if stats.incomplete:
        raise typer.Exit(PARTLY_READ)


def finish_watch(stats: "IngestStats", state: Path) -> None:
    """A run on a timer may well find no new flow, so only all runs together show that the input holds none."""
    from flowwarden.model.ingest_stats import IngestStats
    from flowwarden.outputs.terminal import without_findings
    from flowwarden.state.database import State

    with State(state) as database:
        total, problems = IngestStats.of(database.note("counts", {})), database.note("sensor", {}).get("problems")
    if total.has_nothing_to_judge:
        tell(without_findings(set(), total).rstrip())
    if total.is_not_flows:
        finish(total)
    if stats.incomplete or problems:
        raise typer.Exit(PARTLY_READ)
