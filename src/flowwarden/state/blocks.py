"""The blocks that are wanted, and what became of each. Every change goes to the audit log."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any

from flowwarden.model.addresses import Network, network_range, parse_network
from flowwarden.model.finding import iso_wall_time
from flowwarden.state.database import State


class Status(StrEnum):
    DRY_RUN = "dry-run"
    REQUESTED = "requested"
    APPLIED = "applied"
    FAILED = "failed"
    EXPIRED = "expired"
    REMOVED = "removed"
    REPLACED = "replaced"


@dataclass(frozen=True)
class Block:
    network: str
    enforcer: str | None
    status: Status
    reason: str
    finding_id: str | None
    # Where a firewall has too few slots, the highest are kept.
    priority: float
    created_s: float
    expires_s: float
    detail: str = ""
    is_manual: bool = False
    # It was lifted or replaced before its time.
    was_cut_short: bool = False
    # If a person lifted it: evidence up to this time no longer counts.
    cleared_s: float | None = None
    id: int | None = None

    @property
    def address(self) -> str:
        """The network, without a prefix length if it is one host."""
        return self.network.removesuffix("/128" if ":" in self.network else "/32")

    def covers(self, network: Network) -> bool:
        return _holds(parse_network(self.network), network)

    def lies_in(self, network: Network) -> bool:
        return _holds(network, parse_network(self.network))

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("address", "status", "enforcer", "reason", "detail")}
        times = {"created": iso_wall_time(self.created_s), "expires": iso_wall_time(self.expires_s)}
        return fields | times | {"finding": self.finding_id}


def _holds(outer: Network, inner: Network) -> bool:
    (low, high), (first, last) = network_range(outer), network_range(inner)
    return low <= first and last <= high


def blocks_where(state: State, condition: str, *values: Any) -> list[Block]:
    rows = state.rows(f"SELECT * FROM blocks WHERE {condition} ORDER BY priority DESC, id", *values)
    return [Block(**{**row, "status": Status(row["status"])}) for row in rows]


def active_blocks(state: State, now_s: float) -> list[Block]:
    return blocks_where(state, "expires_s > ?", now_s)


def enforced_during(state: State, first_s: float, last_s: float) -> list[Block]:
    """Those that a firewall held at some time between the two."""
    condition = "expires_s >= ? AND created_s <= ? AND enforcer IS NOT NULL AND status != 'failed'"
    return blocks_where(state, condition, first_s, last_s)


def unsettled_blocks(state: State) -> list[Block]:
    """The active ones, and those that are over but that a firewall may still hold."""
    return blocks_where(state, "status IN ('dry-run', 'requested', 'applied', 'failed')")


def add_block(state: State, block: Block, actor: str) -> Block:
    with state.transaction():
        block = replace(block, id=state.insert("blocks", **asdict(block)))
        action, detail = "block" if block.enforcer else "would block", f"until {iso_wall_time(block.expires_s)}"
        state.audit(block.created_s, actor, action, block.address, f"{detail}: {block.reason}")
    return block


def end_block(state: State, block: Block, actor: str, why: str, now_s: float, cleared_s: float | None = None) -> None:
    """It is no longer wanted. It counts as removed once the firewall has let it go."""
    with state.transaction():
        state.update("blocks", block.id or 0, expires_s=now_s, was_cut_short=True, cleared_s=cleared_s)
        state.audit(now_s, actor, "unblock", block.address, why)


def replace_block(state: State, block: Block, actor: str, now_s: float) -> None:
    """The firewall keeps the address, for the block that follows."""
    state.update("blocks", block.id or 0, expires_s=now_s, was_cut_short=True, status=Status.REPLACED)
    state.audit(now_s, actor, Status.REPLACED, block.address, f"it was until {iso_wall_time(block.expires_s)}")


def set_status(state: State, block: Block, status: Status, detail: str, now_s: float) -> None:
    state.update("blocks", block.id or 0, status=status, detail=detail)
    if status == Status.EXPIRED:
        state.audit(block.expires_s, block.enforcer or "policy", status, block.address, detail)
    elif block.enforcer:
        state.audit(now_s, block.enforcer, status, block.address, detail)


def cleared_until_s(state: State, networks: Sequence[str]) -> float:
    """Up to when people have cleared the evidence, by lifting a block of any of these networks."""
    marks = ", ".join("?" * len(networks))
    return state.value(f"SELECT max(cleared_s) FROM blocks WHERE network IN ({marks})", *networks) or 0
