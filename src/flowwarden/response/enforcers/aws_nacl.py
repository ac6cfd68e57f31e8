"""Deny rules in a reserved range of an AWS network ACL. An ACL has few slots, no expiry, and no mark of ownership."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_network
from typing import TYPE_CHECKING, Any

from flowwarden.aws import aws_errors, error_code
from flowwarden.errors import FlowwardenError
from flowwarden.response.enforcers.enforcer import Ledger
from flowwarden.response.enforcers.in_aws import AwsEnforcer

if TYPE_CHECKING:
    from flowwarden.state.blocks import Block
    from flowwarden.state.database import State

_LAST_RULE, _MOST_SLOTS = 32766, 40
_NO_SLOT = "the ACL has no slot left; worse offenders hold them"


@dataclass(frozen=True)
class AwsNacl(AwsEnforcer):
    name = "aws-nacl"

    # The ACL, such as acl-0abc.
    id: str | None = None
    # The inbound rule numbers that are ours begin here. They must lie below the ACL's allow rules.
    first_rule: int = 1
    # How many rule numbers are ours.
    slots: int = 18

    def __post_init__(self) -> None:
        if not (1 <= self.slots <= _MOST_SLOTS and 1 <= self.first_rule <= _LAST_RULE - self.slots + 1):
            raise ValueError(f"rule numbers must be from 1 to {_LAST_RULE}, and slots from 1 to {_MOST_SLOTS}")

    def prepare(self) -> None:
        if not self.id:
            raise FlowwardenError("aws-nacl: set id under [response.aws_nacl] in --config")
        with aws_errors(self.id):
            early = [rule for rule in self._inbound_rules() if rule["RuleNumber"] <= self.first_rule]
        if any(rule["RuleAction"] == "allow" and _cidr(rule).endswith("/0") for rule in early):
            raise FlowwardenError(f"{self.id}: an allow rule comes before rule {self.first_rule}; lower first_rule")

    def reconcile(self, wanted: Sequence["Block"], state: "State", now_s: float) -> dict[str, str]:
        ledger, ranked = Ledger(state, f"{self.id}"), [block.network for block in wanted]
        with aws_errors(f"{self.id}"):
            rules = self._inbound_rules()
            ours = {rule["RuleNumber"]: _cidr(rule) for rule in rules if _entry(rule) in ledger.entries}
            foreign = {rule["RuleNumber"] for rule in rules} - ours.keys()
            numbers = [
                number for number in range(self.first_rule, self.first_rule + self.slots) if number not in foreign
            ]
            places, failures = _placed(ranked, numbers, rules, ours)
            for number, network in list(ours.items()):
                if places.get(network) != number:
                    self._delete(number, ours, ledger)
            for network in ranked:
                if network not in places or network in ours.values():
                    continue
                if cause := self._make_room_and_add(network, places[network], ranked, ours, ledger):
                    failures[network] = cause
        return failures

    def _make_room_and_add(
        self, network: str, number: int, ranked: list[str], ours: dict[int, str], ledger: Ledger
    ) -> str | None:
        """Other rules share the quota, so it can be reached while our range has room."""
        cause = self._add(network, number, ours, ledger)
        milder = [
            n
            for n, held in ours.items()
            if ranked.index(held) > ranked.index(network) and (":" in held) == (":" in network)
        ]
        if cause == _NO_SLOT and milder:
            self._delete(max(milder, key=lambda n: ranked.index(ours[n])), ours, ledger)
            return self._add(network, number, ours, ledger)
        return cause

    def _add(self, network: str, number: int, ours: dict[int, str], ledger: Ledger) -> str | None:
        entry, before = f"{number} deny -1 {network}", ledger.entries
        ledger.set(before | {entry})
        cidr = {"Ipv6CidrBlock" if ":" in network else "CidrBlock": network}
        try:
            self.ec2.create_network_acl_entry(
                NetworkAclId=self.id, RuleNumber=number, Protocol="-1", RuleAction="deny", Egress=False, **cidr
            )
        except self.ec2.exceptions.ClientError as error:
            if error_code(error) == "NetworkAclEntryAlreadyExists":
                # Reads can lag writes. The next reading tells whose it is.
                return f"rule {number} was taken meanwhile"
            ledger.set(before)
            if error_code(error) != "NetworkAclEntryLimitExceeded":
                raise
            return _NO_SLOT
        ours[number] = network
        return None

    def _delete(self, number: int, ours: dict[int, str], ledger: Ledger) -> None:
        try:
            self.ec2.delete_network_acl_entry(NetworkAclId=self.id, RuleNumber=number, Egress=False)
        except self.ec2.exceptions.ClientError as error:
            if error_code(error) != "InvalidNetworkAclEntry.NotFound":
                raise
        ledger.set(ledger.entries - {f"{number} deny -1 {ours.pop(number)}"})

    def _inbound_rules(self) -> list[dict[str, Any]]:
        """An ACL is stateless, so denying one direction cuts a connection."""
        # One ACL by its id needs no pages.
        acls = self.ec2.describe_network_acls(NetworkAclIds=[self.id])["NetworkAcls"]
        return [rule for acl in acls for rule in acl["Entries"] if not rule["Egress"]]


def _placed(
    ranked: list[str], numbers: list[int], rules: list[dict[str, Any]], ours: dict[int, str]
) -> tuple[dict[str, int], dict[str, str]]:
    """A rule number for each network that can have one, worst first, and the cause for each that cannot.

    The lowest match wins, so a deny must come before every allow rule that covers any part of its network, on any port.
    """
    allows = {
        rule["RuleNumber"]: ip_network(_cidr(rule), strict=False) for rule in rules if rule["RuleAction"] == "allow"
    }
    # For each network that gets a place, the numbers that would do. Each such list is a beginning of `numbers`.
    choices: dict[str, list[int]] = {}
    failures = {}
    for network in ranked:
        if len(choices) == len(numbers):
            failures[network] = _NO_SLOT
            continue
        first_allow = min((n for n, allowed in allows.items() if allowed.overlaps(ip_network(network))), default=None)
        early = [number for number in numbers if first_allow is None or number < first_allow]
        sizes = sorted(map(len, [*choices.values(), early]))
        if first_allow is None or all(size >= needed for needed, size in enumerate(sizes, 1)):
            choices[network] = early
        else:
            failures[network] = (
                f"rule {first_allow} allows {allows[first_allow]}, and no slot is free before it; "
                "give that rule a higher number"
            )
    places: dict[str, int] = {}
    # Those with the least choice go first. A rule stays where it is if it can, and else takes a vacant number.
    for network in sorted(choices, key=lambda one: len(choices[one])):
        free = [number for number in choices[network] if number not in places.values()]
        places[network] = min(free, key=lambda number: (ours.get(number) != network, ours.get(number) in choices))
    return places, failures


def _cidr(rule: dict[str, Any]) -> str:
    return rule.get("CidrBlock") or rule.get("Ipv6CidrBlock", "")


def _entry(rule: dict[str, Any]) -> str:
    return f"{rule['RuleNumber']} {rule['RuleAction']} {rule['Protocol']} {_cidr(rule)}"
