"""Whom a finding may block, and for how long. Nothing here touches a firewall."""

from collections.abc import Sequence

from flowwarden.errors import FlowwardenError
from flowwarden.model.addresses import Network
from flowwarden.model.finding import Finding
from flowwarden.model.grounds import Grounds
from flowwarden.model.kinds import KINDS, Party
from flowwarden.model.wording import counted
from flowwarden.response.protection import Protection
from flowwarden.response.settings import Response
from flowwarden.state.blocks import Block

WIDEST_PREFIX_BITS = {4: 24, 6: 48}
_REMEMBERED_S = 30 * 86400


class RefusedError(FlowwardenError):
    """The policy does not allow this block."""


def offender(finding: Finding) -> str | None:
    """The peer that one of our hosts should not be calling, or else whoever opened the connections."""
    is_outbound = finding.evidence.get("direction") == "outbound"
    return finding.target if is_outbound and KINDS[finding.kind].outbound_offender == Party.TARGET else finding.source


def check_network(network: Network, protection: Protection) -> None:
    if network.prefixlen < (widest := WIDEST_PREFIX_BITS[network.version]):
        raise RefusedError(f"it is wider than /{widest}")
    if reason := protection.reason(network):
        raise RefusedError(f"it {'is' if network.num_addresses == 1 else 'includes'} {reason}")


def check_evidence(finding: Finding, settings: Response, cleared_s: float, served_s: float, now_s: float) -> None:
    """A person has cleared the evidence up to `cleared_s`, and the address's last block ran out at `served_s`."""
    if not (grounds := _grounds_of(finding)):
        raise RefusedError(lack_of_grounds(finding))
    met_s = [time_s for one in grounds for time_s in one.met_at_s(cleared_s)]
    was_cleared = finding.first_seen is not None and finding.first_seen.timestamp() <= cleared_s
    if not met_s or (was_cleared and not KINDS[finding.kind].can_be_proven_anew):
        raise RefusedError("a person lifted its block, and the evidence since then is not enough by itself")
    if not (recent_s := [time_s for time_s in met_s if abs(now_s - time_s) <= 60 * settings.evidence_minutes]):
        raise RefusedError(f"the evidence is not of the last {settings.evidence_minutes:g} minutes")
    if max(recent_s) <= served_s:
        raise RefusedError("there is no new evidence since its last block ended")


def lack_of_grounds(finding: Finding) -> str | None:
    """Why the finding could not block, however new it were."""
    if _grounds_of(finding):
        return None
    if finding.evidence.get("logged_in_before"):
        return "it had logged in before, as an ordinary client does"
    if finding.evidence.get("on_schedule"):
        return "it keeps to the clock, as a job with a stale password does"
    if not (handshakes := finding.evidence.get("handshakes", 0)):
        return "nothing shows that the address is the sender's own, so it could be forged"
    if finding.kind == "brute_force" and 2 * handshakes > finding.flows:
        return "the flows do not show that enough logins failed, and an ordinary client could make as many sessions"
    return f"it completed {counted(handshakes, 'handshake')}, but the rest of this traffic could be forged"


def evidence_until_s(finding: Finding, settings: Response, now_s: float) -> float:
    """The time of the latest evidence so far, which is later than now if the sensor's clock is fast."""
    times_s = [time_s for grounds in _grounds_of(finding) for time_s in grounds.times_s]
    return max([now_s, *(time_s for time_s in times_s if time_s <= now_s + 60 * settings.evidence_minutes)])


def _grounds_of(finding: Finding) -> list[Grounds]:
    return [Grounds(**fields) for fields in finding.evidence.get("grounds", [])]


def check_room(created_s: Sequence[float], active: int, settings: Response, now_s: float) -> None:
    if active >= settings.most_active:
        raise RefusedError(f"{settings.most_active:,} blocks are active, which is the limit")
    if sum(time_s > now_s - 60 for time_s in created_s) >= settings.most_new_a_minute:
        raise RefusedError(f"{settings.most_new_a_minute:,} blocks were made in the last minute, which is the limit")


def served_blocks(earlier: Sequence[Block], cleared_s: float, now_s: float) -> list[Block]:
    """Those of an address's blocks that make the next one a repeat: recent, run in full, and not since forgiven."""
    since_s = max(cleared_s, now_s - _REMEMBERED_S)
    return [block for block in earlier if not block.was_cut_short and block.expires_s > since_s]


def duration_s(earlier_blocks: int, settings: Response) -> float:
    return min(
        60 * settings.block_minutes * settings.repeat_factor ** min(earlier_blocks, 30),
        3600 * settings.longest_block_hours,
    )
