import getpass
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from flowwarden.cli import shared
from flowwarden.cli.shared import option
from flowwarden.errors import FlowwardenError
from flowwarden.findings.wording import counted, duration, parse_duration
from flowwarden.outputs.text import printable

if TYPE_CHECKING:
    from flowwarden.response.responder import Responder

app = typer.Typer(no_args_is_help=True, help="List, add and remove blocks, whether or not watch is running.")
Address = Annotated[str, typer.Argument(metavar="ADDRESS", help="An address, or a network no wider than /24 or /48.")]
Format = Annotated[Literal["table", "json"], option(help="For people, or for programs.")]


@contextmanager
def _responding(folder: Path, config: Path | None, enforce: str | None, create: bool = False) -> Iterator["Responder"]:
    """Afterwards the firewalls follow, and what they refuse is an error."""
    from flowwarden.engines.recording import responder_for
    from flowwarden.state.database import State

    with State(folder, create) as state:
        yield (responder := responder_for(state, shared.configure(config), enforce, is_adding=create))
        responder.reconcile(time.time())
    if responder.errors:
        raise FlowwardenError(f"{'; '.join(responder.errors.values())}. The change is stored, and will be tried again")


def _print(rows: Sequence[dict[str, Any]], columns: Sequence[str], format: str) -> None:
    table = [
        [name.upper() for name in columns],
        *([printable(str(row[name] or "-")) for name in columns] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    for line in map(json.dumps, rows) if format == "json" else lines:
        print(line)


@app.command("list")
def list_blocks(
    state: shared.StateFolder,
    everything: Annotated[bool, option("--all", help="Those that are over too.")] = False,
    format: Format = "table",
    enforce: shared.Enforce = None,
    config: shared.ConfigFile = None,
) -> None:
    """List the blocks. With --enforce, the firewall is read back and put right first."""
    from flowwarden.state.blocks import active_blocks
    from flowwarden.state.database import State

    if enforce:
        with _responding(state, config, enforce):
            pass
    with State(state) as database:
        rows = [block.to_json() for block in active_blocks(database, 0 if everything else time.time())]
    _print(
        [row | {"why": row["detail"] or row["reason"]} for row in rows],
        ["address", "status", "enforcer", "expires", "why"],
        format,
    )


@app.command()
def add(
    address: Address,
    state: shared.StateFolder,
    length: Annotated[str, option("--for", help="How long, such as 90s, 10m, 2h or 7d.", metavar="TIME")] = "1h",
    reason: Annotated[str, option(help="For the list and the audit log.", metavar="TEXT")] = "Added by hand.",
    enforce: shared.Enforce = None,
    config: shared.ConfigFile = None,
) -> None:
    """Block an address. Without --enforce, the firewall is the one that watch last used."""
    length_s = parse_duration(length)
    with _responding(state, config, enforce, create=True) as responder:
        block = responder.block(address, length_s, reason, getpass.getuser(), time.time())
    if failure := responder.failures.get(block.network):
        raise FlowwardenError(f"{block.address} is not blocked yet: {failure}")
    done = (
        f"Blocked {block.address}"
        if block.enforcer
        else f"Only recorded, as there is no --enforce: block {block.address}"
    )
    shared.tell(f"{done} for {duration(length_s)}.")


@app.command()
def remove(
    address: Address, state: shared.StateFolder, enforce: shared.Enforce = None, config: shared.ConfigFile = None
) -> None:
    """Lift the blocks that cover an address."""
    with _responding(state, config, enforce) as responder:
        ended = responder.unblock(address, getpass.getuser(), time.time())
    shared.tell(f"Lifted {', '.join(block.address for block in ended)}." if ended else f"{address} was not blocked.")


@app.command()
def clear(state: shared.StateFolder, enforce: shared.Enforce = None, config: shared.ConfigFile = None) -> None:
    """Lift every block."""
    with _responding(state, config, enforce) as responder:
        ended = responder.unblock(None, getpass.getuser(), time.time())
    shared.tell(f"Lifted {counted(len(ended), 'block')}.")


@app.command()
def audit(state: shared.StateFolder, format: Format = "table", config: shared.ConfigFile = None) -> None:
    """Print the audit log: who changed what, and what the policy refused."""
    from flowwarden.state.database import State

    shared.configure(config)
    with State(state) as database:
        _print(database.audit_log()[::-1], ["time", "actor", "action", "subject", "detail"], format)
