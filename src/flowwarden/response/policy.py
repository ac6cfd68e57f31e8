"""Whom a finding may block, and for how long. Nothing here touches a firewall."""

from collections.abc import Sequence
from datetime import datetime

from flowwarden.errors import FlowwardenError
from flowwarden.findings.finding import Finding
from flowwarden.findings.ranking import SEEKS_A_TARGET
from flowwarden.flows.addresses import Network
from flowwarden.response.protection import Protection
from flowwarden.response.settings import Response

_WIDEST_PREFIX_BITS = {4: 24, 6: 48}
REMEMBERED_S = 30 * 86400


class RefusedError(FlowwardenError):
    """The policy does not allow this block."""


def offender(finding: Finding) -> str | None:
    """The peer that one of our hosts should not be calling, or else whoever opened the connections."""
    is_called = finding.evidence.get("direction") == "outbound" and finding.kind in SEEKS_A_TARGET
    return finding.target if is_called and finding.kind != "flood" else finding.source


def check_network(network: Network, protection: Protection) -> None:
    if network.prefixlen < (widest := _WIDEST_PREFIX_BITS[network.version]):
        raise RefusedError(f"it is wider than /{widest}")
    if reason := protection.reason(network):
        raise RefusedError(f"it {'is' if network.num_addresses == 1 else 'includes'} {reason}")


def check_evidence(finding: Finding, settings: Response, last_block_ended_s: float, now_s: float) -> None:
    needed = 1
    if finding.kind == "brute_force":
        # One real session must not let forged ones make up the rest.
        reached = [entry for entry in finding.evidence["measured"].values() if entry["value"] >= entry["threshold"]]
        needed = min((entry["threshold"] for entry in reached), default=1)
    if finding.evidence.get("handshakes", 0) < needed:
        raise RefusedError("too few handshakes were completed, so the address could be forged")
    seen_s = datetime.fromisoformat(finding.evidence["last_handshake"]).timestamp()
    if abs(now_s - seen_s) > 60 * settings.evidence_minutes:
        raise RefusedError(f"the evidence is not of the last {settings.evidence_minutes:g} minutes")
    if seen_s <= last_block_ended_s:
        raise RefusedError("there is no new evidence since its last block ended")


def check_room(created_s: Sequence[float], active: int, settings: Response, now_s: float) -> None:
    if active >= settings.most_active:
        raise RefusedError(f"{settings.most_active:,} blocks are active, which is the limit")
    if sum(time_s > now_s - 60 for time_s in created_s) >= settings.most_new_a_minute:
        raise RefusedError(f"{settings.most_new_a_minute:,} blocks were made in the last minute, which is the limit")


def duration_s(earlier_blocks: int, settings: Response) -> float:
    return min(
        60 * settings.block_minutes * settings.repeat_factor ** min(earlier_blocks, 30),
        3600 * settings.longest_block_hours,
    )
