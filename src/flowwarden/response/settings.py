"""The `[response]` table of the configuration, which also lists the enforcers."""

from dataclasses import dataclass, field
from typing import ClassVar

from flowwarden.errors import FlowwardenError
from flowwarden.model.addresses import parse_network
from flowwarden.model.finding import Severity
from flowwarden.model.kinds import check_kinds
from flowwarden.response.enforcers.aws_nacl import AwsNacl
from flowwarden.response.enforcers.aws_waf import AwsWaf
from flowwarden.response.enforcers.enforcer import Enforcer
from flowwarden.response.enforcers.nftables import Nftables


@dataclass(frozen=True)
class Response:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    # The kinds of finding that block.
    kinds: list[str] = field(default_factory=lambda: ["brute_force", "listed_address"])
    # How severe they must be.
    min_severity: Severity = Severity.MEDIUM
    # The length of an address's first block.
    block_minutes: float = 60
    # Each block of an address within 30 days lasts this many times as long as the one before.
    repeat_factor: float = 4
    # No repeat lasts longer.
    longest_block_hours: float = 168
    # Blocks at one time.
    most_active: int = 1000
    # New blocks in any minute.
    most_new_a_minute: int = 60
    # Older evidence never blocks.
    evidence_minutes: float = 30
    # Addresses and networks that are never blocked. Adding one lifts its blocks.
    allow: list[str] = field(default_factory=list)
    # Whether hosts in our own networks may be blocked.
    block_local: bool = False
    nftables: Nftables = field(default_factory=Nftables)
    aws_nacl: AwsNacl = field(default_factory=AwsNacl)
    aws_waf: AwsWaf = field(default_factory=AwsWaf)

    def __post_init__(self) -> None:
        for network in self.allow:
            parse_network(network)
        check_kinds(self.kinds)
        if not (self.block_minutes > 0 and self.repeat_factor >= 1 and 0 < self.longest_block_hours <= 24 * 365):
            raise ValueError(
                "block_minutes must be above 0, repeat_factor at least 1, and longest_block_hours within a year"
            )

    def enforcer(self, name: str) -> Enforcer:
        enforcers = {value.name: value for value in vars(self).values() if isinstance(value, Enforcer)}
        if name not in enforcers:
            raise FlowwardenError(f"no enforcer is called {name!r}; choose from {', '.join(enforcers)}")
        return enforcers[name]
