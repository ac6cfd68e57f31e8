"""Deny rules in a reserved range of an AWS network ACL. An ACL has few slots, no expiry, and no mark of ownership."""

from collections.abc import Sequence
from dataclasses import dataclass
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
            if not self._usable_numbers(self._inbound_rules()):
                raise FlowwardenError(f"{self.id}: an allow rule comes before rule {self.first_rule}; lower first_rule")

    def reconcile(self, wanted: Sequence["Block"], state: "State", now_s: float) -> dict[str, str]:
        ledger, ranked = Ledger(state, f"{self.id}"), [block.network for block in wanted]
        with aws_errors(f"{self.id}"):
            rules = self._inbound_rules()
            ours = {rule["RuleNumber"]: _cidr(rule) for rule in rules if _entry(rule) in ledger.entries}
            foreign = {rule["RuleNumber"] for rule in rules} - ours.keys()
            numbers = [number for number in self._usable_numbers(rules) if number not in foreign]
            for number, network in list(ours.items()):
                if network not in ranked[: len(numbers)] or number not in numbers:
                    self._delete(number, ours, ledger)
            failures = dict.fromkeys(ranked[len(numbers) :], _NO_SLOT)
            for network in ranked[: len(numbers)]:
                if network not in ours.values() and (
                    cause := self._make_room_and_add(network, numbers, ranked, ours, ledger)
                ):
                    failures[network] = cause
        return failures

    def _make_room_and_add(
        self, network: str, numbers: list[int], ranked: list[str], ours: dict[int, str], ledger: Ledger
    ) -> str | None:
        """Other rules share the quota, so it can be reached while our range has room."""
        cause = self._add(network, min(set(numbers) - ours.keys()), ours, ledger)
        milder = [
            n
            for n, held in ours.items()
            if ranked.index(held) > ranked.index(network) and (":" in held) == (":" in network)
        ]
        if cause == _NO_SLOT and milder:
            self._delete(number := max(milder, key=lambda n: ranked.index(ours[n])), ours, ledger)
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
        acls = self.ec2.describe_network_acls(NetworkAclIds=[self.id])["NetworkAcls"]
        return [rule for acl in acls for rule in acl["Entries"] if not rule["Egress"]]

    def _usable_numbers(self, rules: list[dict[str, Any]]) -> range:
        """The lowest match wins, so a deny above an allow might do nothing."""
        allows = [rule["RuleNumber"] for rule in rules if rule["RuleAction"] == "allow" and _cidr(rule).endswith("/0")]
        return range(self.first_rule, min([self.first_rule + self.slots, *allows]))


def _cidr(rule: dict[str, Any]) -> str:
    return rule.get("CidrBlock") or rule.get("Ipv6CidrBlock", "")


def _entry(rule: dict[str, Any]) -> str:
    return f"{rule['RuleNumber']} {rule['RuleAction']} {rule['Protocol']} {_cidr(rule)}"
