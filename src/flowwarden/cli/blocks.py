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
from flowwarden.model.wording import counted, duration, parse_duration
from flowwarden.outputs.text import printable

if TYPE_CHECKING:
    from flowwarden.response.responder import Responder

app = typer.Typer(no_args_is_help=True, help="List, add and remove blocks, whether or not watch is running.")
Address = Annotated[str, typer.Argument(metavar="ADDRESS", help="An address, or a network no wider than /24 or /48.")]
Format = Annotated[Literal["table", "json"], option(help="For people, or for programs.")]


@contextmanager
def _responding(folder: Path, config: Path | None, enforce: str | None, create: bool = False) -> Iterator["Responder"]:
    """Afterwards the firewalls follow, and what they refuse is an error."""
    from flowwarden.run.remembered import responder_for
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
    """Lift the blocks that cover an address or network. Those of hosts inside a network stay."""
    from flowwarden.model.addresses import parse_network
    from flowwarden.state.blocks import active_blocks
    from flowwarden.state.database import State

    network = parse_network(address)
    with _responding(state, config, enforce) as responder:
        ended = responder.unblock(lambda block: block.covers(network), getpass.getuser(), time.time())
    shared.tell(f"Lifted {', '.join(block.address for block in ended)}." if ended else f"{address} was not blocked.")
    with State(state) as database:
        inside = [one.address for one in active_blocks(database, time.time()) if one.lies_in(network)]
    if inside:
        shared.tell(f"Still blocked inside it: {', '.join(inside)}.")


@app.command()
def clear(state: shared.StateFolder, enforce: shared.Enforce = None, config: shared.ConfigFile = None) -> None:
    """Lift every block. If the state is lost, this still empties our table in nftables."""
    from flowwarden.state.database import StateError

    try:
        with _responding(state, config, enforce) as responder:
            firewall = responder.settings.nftables
            unknown = set(firewall.held()) if responder.enforcer == firewall.name else set()
            ended = responder.unblock(lambda block: True, getpass.getuser(), time.time())
    except StateError:
        _clear_without_state(config)
        raise
    unknown -= {block.network for block in ended}
    shared.tell(f"Lifted {counted(len(ended) + len(unknown), 'block')}.")
    if left := firewall.held():
        shared.tell(
            f"nftables still holds {counted(len(left), 'block')} that this state does not know, in the table "
            f"{firewall.table}. To lift those too, add --enforce nftables."
        )


def _clear_without_state(config: Path | None) -> None:
    firewall = shared.configure(config).response.nftables
    if held := firewall.held():
        firewall.clear()
        shared.tell(f"Lifted {counted(len(held), 'block')} in nftables, without the state.")


@app.command()
def audit(state: shared.StateFolder, format: Format = "table", config: shared.ConfigFile = None) -> None:
    """Print the audit log: who changed what, and what the policy refused."""
    from flowwarden.state.database import State

    shared.configure(config)
    with State(state) as database:
        _print(database.audit_log()[::-1], ["time", "actor", "action", "subject", "detail"], format)
