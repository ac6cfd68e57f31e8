"""Keeps the wanted blocks: adds what the policy allows, lifts what it no longer does, and has the firewalls follow."""

import logging
import math
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import replace

from flowwarden.errors import FlowwardenError
from flowwarden.model.addresses import Network, parse_network
from flowwarden.model.finding import Finding, Severity
from flowwarden.model.wording import duration
from flowwarden.response import policy
from flowwarden.response.policy import RefusedError
from flowwarden.response.protection import ALWAYS, Protection, of_this_host
from flowwarden.response.settings import Response
from flowwarden.state import blocks
from flowwarden.state.blocks import Block, Status
from flowwarden.state.database import State
from flowwarden.state.finding_rows import with_evidence
from flowwarden.state.findings import CURRENT

_MANUAL_PRIORITY = len(Severity)
_DISCOVER_EVERY_S, _RETRY_S = 300, 5
_VOID_FINDINGS = {
    "dismissed or suppressed": "whole.suppressed OR whole.verdict IS 'dismissed'",
    "withdrawn": "whole.withdrawn_s IS NOT NULL",
}
_log = logging.getLogger("flowwarden")


class Responder:
    """Without an enforcer, new blocks are only recorded."""

    def __init__(self, state: State, settings: Response, local: Sequence[str], enforcer: str | None) -> None:
        self._state, self.settings, self.local, self.enforcer = state, settings, local, enforcer
        self._discovered: dict[str, str] = {}
        self._discovered_s = -math.inf
        # For each enforcer: the blocks that it was last given, and when to read it back.
        self._checked: dict[str, tuple[list[int | None], float]] = {}
        # By enforcer, and by network.
        self.errors: dict[str, str] = {}
        self.failures: dict[str, str] = {}

    def _protection(self, now_s: float) -> Protection:
        if self.enforcer and now_s - self._discovered_s > _DISCOVER_EVERY_S:
            # If this fails, so does the block: it could be of a load balancer.
            self._discovered, self._discovered_s = self.settings.enforcer(self.enforcer).protected(), now_s
        local = {} if self.settings.block_local else dict.fromkeys(self.local, "one of our own hosts (see block_local)")
        allowed = dict.fromkeys(self.settings.allow, "on the allowlist")
        return Protection(ALWAYS, of_this_host(), allowed, self._discovered, local)

    def decide(self, now_s: float) -> None:
        """Block for the recent findings, worst first. One that met a limit gets its turn later."""
        settings = self.settings
        rows = self._state.rows(
            f"SELECT * FROM findings INDEXED BY findings_by_time WHERE last_us >= ? AND level >= ? AND {CURRENT} "
            f"AND kind IN ({', '.join('?' * len(settings.kinds))}) AND verdict IS NOT 'dismissed' "
            "ORDER BY level DESC, flows DESC",
            *((now_s - 60 * settings.evidence_minutes) * 1e6, settings.min_severity.level, *settings.kinds),
        )
        blocked_for = {block.finding_id for block in self._active(now_s)}
        if not (rows := [row for row in rows if row["id"] not in blocked_for]):
            return
        protection = self._protection(now_s)
        with self._state.transaction():
            active = {block.network: block for block in self._active(now_s)}
            recent = [block.created_s for block in blocks.blocks_where(self._state, "expires_s > ?", now_s - 60)]
            for row in rows:
                try:
                    self._block_for(with_evidence(self._state, row), protection, active, recent, now_s)
                    self._note_decision(row, None, now_s)
                except RefusedError as refusal:
                    self._note_decision(row, f"Not blocked: {refusal}.", now_s)

    def _note_decision(self, row: sqlite3.Row, refusal: str | None, now_s: float) -> None:
        if refusal == row["decision"]:
            return
        self._state.update("findings", row["id"], decision=refusal)
        # When a block has ended, that the same evidence does not renew it is no news.
        if refusal and not self._state.value("SELECT 1 FROM blocks WHERE finding_id = ?", row["id"]):
            self._state.audit(now_s, "policy", "refuse", f"finding {row['id']}", refusal)
            _log.info(f"Finding {row['id']} from {row['source'] or 'many sources'}. {refusal}")

    def _block_for(
        self, finding: Finding, protection: Protection, active: dict[str, Block], recent: list[float], now_s: float
    ) -> None:
        if (address := policy.offender(finding)) is None:
            raise RefusedError("it has many sources")
        network = parse_network(address)
        if str(network) in active:
            return
        policy.check_network(network, protection)
        cleared_s = blocks.cleared_until_s(self._state, _with_supernets(network))
        earlier = blocks.blocks_where(self._state, "network = ? AND enforcer IS ?", str(network), self.enforcer)
        served = policy.served_blocks(earlier, cleared_s, now_s)
        served_s = max((block.expires_s for block in served), default=0)
        policy.check_evidence(finding, self.settings, cleared_s, served_s, now_s)
        policy.check_room(recent, len(active), self.settings, now_s)
        # Within one severity, the more flows the higher.
        priority = finding.severity.level + finding.flows / (finding.flows + 1000)
        length_s = policy.duration_s(len(served), self.settings)
        block = self._new_block(network, finding.summary, finding.id, priority, length_s, now_s)
        active[str(network)] = blocks.add_block(self._state, block, "policy")
        recent.append(now_s)
        _log.info(
            f"{'Blocking' if self.enforcer else 'Would block'} {address} for {duration(length_s)} ({finding.kind})."
        )

    def block(
        self, address: str, length_s: float, reason: str, actor: str, now_s: float, finding_id: str | None = None
    ) -> Block:
        """A person's block needs no evidence, but spares what the policy spares. It replaces an earlier one."""
        network, protection = parse_network(address), self._protection(now_s)
        block = self._new_block(network, reason, finding_id, _MANUAL_PRIORITY, length_s, now_s)
        try:
            with self._state.transaction():
                active = {block.network: block for block in self._active(now_s)}
                policy.check_network(network, protection)
                policy.check_room([], len(active.keys() - {block.network}), self.settings, now_s)
                if earlier := active.get(block.network):
                    blocks.replace_block(self._state, earlier, actor, now_s)
                return blocks.add_block(self._state, replace(block, is_manual=True), actor)
        except RefusedError as refusal:
            self._state.audit(now_s, actor, "refuse", block.address, f"Not blocked: {refusal}.")
            raise RefusedError(f"{address} is not blocked: {refusal}") from None

    def _new_block(
        self, network: Network, reason: str, finding_id: str | None, priority: float, length_s: float, now_s: float
    ) -> Block:
        status = Status.REQUESTED if self.enforcer else Status.DRY_RUN
        return Block(str(network), self.enforcer, status, reason, finding_id, priority, now_s, now_s + length_s)

    def unblock(self, is_chosen: Callable[[Block], bool], actor: str, now_s: float) -> list[Block]:
        """A person lifts the chosen blocks, and so clears the evidence against their addresses."""
        with self._state.transaction():
            ended = list(filter(is_chosen, blocks.active_blocks(self._state, now_s)))
            for block in ended:
                rows = self._state.rows("SELECT * FROM findings WHERE id = ?", block.finding_id)
                known_s = [
                    policy.evidence_until_s(with_evidence(self._state, row), self.settings, now_s) for row in rows
                ]
                blocks.end_block(self._state, block, actor, "by request", now_s, max([now_s, *known_s]))
        return ended

    def lift_dismissed(self, now_s: float) -> list[Block]:
        """An automatic block goes when its finding is dismissed, suppressed or withdrawn."""
        ended = []
        for why, condition in _VOID_FINDINGS.items():
            is_void = (
                "SELECT 1 FROM findings AS part JOIN findings AS whole ON whole.id = coalesce(part.superseded_by, part.id) "
                f"WHERE part.id = finding_id AND ({condition})"
            )
            for block in blocks.blocks_where(
                self._state, f"expires_s > ? AND NOT is_manual AND EXISTS ({is_void})", now_s
            ):
                blocks.end_block(self._state, block, "policy", f"its finding was {why}", now_s)
                ended.append(block)
        return ended

    def _active(self, now_s: float) -> list[Block]:
        return [block for block in blocks.active_blocks(self._state, now_s) if block.enforcer == self.enforcer]

    def lift_protected(self, now_s: float) -> None:
        """The allowlist may have grown, or someone logged in, since a block was made."""
        if active := self._active(now_s):
            protection = self._protection(now_s)
            for block in active:
                if reason := protection.reason(parse_network(block.network)):
                    blocks.end_block(self._state, block, "policy", f"it is {reason}", now_s)

    def reconcile(self, now_s: float, touches_firewalls: bool = True) -> None:
        """Make each firewall hold its wanted blocks. What fails is in `errors`, and in the blocks' status."""
        with self._state.lock("firewall"):
            unsettled = blocks.unsettled_blocks(self._state)
            self._settle([block for block in unsettled if not block.enforcer], {}, now_s)
            names = {self.enforcer, *(block.enforcer for block in unsettled)} if touches_firewalls else set()
            for name in filter(None, names):
                self._reconcile(name, [block for block in unsettled if block.enforcer == name], now_s)

    def _reconcile(self, name: str, unsettled: list[Block], now_s: float) -> None:
        enforcer, wanted = self.settings.enforcer(name), [block for block in unsettled if block.expires_s > now_s]
        numbers, (last_numbers, due_s) = [block.id for block in wanted], self._checked.get(name, ([], 0))
        if now_s < due_s and (numbers == last_numbers or name in self.errors):
            return
        try:
            failures = enforcer.reconcile(wanted, self._state, now_s)
            self.errors.pop(name, None)
        except FlowwardenError as error:
            self.errors[name] = str(error)
            failures = {block.network: str(error) for block in wanted}
        self.failures = failures
        self._checked[name] = numbers, now_s + (_RETRY_S if name in self.errors else enforcer.check_every_s)
        self._settle(wanted if name in self.errors else unsettled, failures, now_s)

    def _settle(self, unsettled: list[Block], failures: dict[str, str], now_s: float) -> None:
        outcomes = {block: _outcome(block, failures.get(block.network, ""), now_s) for block in unsettled}
        if changed := {block: now for block, now in outcomes.items() if now != (block.status, block.detail)}:
            with self._state.transaction():
                for block, (status, detail) in changed.items():
                    blocks.set_status(self._state, block, status, detail, now_s)


def _with_supernets(network: Network) -> list[str]:
    """Every network whose block would cover this one."""
    lengths = range(policy.WIDEST_PREFIX_BITS[network.version], network.prefixlen + 1)
    return [str(network.supernet(new_prefix=bits)) for bits in lengths]


def _outcome(block: Block, failure: str, now_s: float) -> tuple[Status, str]:
    if block.expires_s <= now_s:
        return Status.REMOVED if block.was_cut_short else Status.EXPIRED, ""
    return Status.FAILED if failure else Status.APPLIED if block.enforcer else Status.DRY_RUN, failure
