"""Addresses in AWS WAF IP sets. An update replaces the whole list, so others' entries are carried over."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import ip_network
from typing import TYPE_CHECKING, Any

from flowwarden.aws import ATTEMPTS, aws_client, aws_errors, error_code
from flowwarden.errors import FlowwardenError
from flowwarden.response.enforcers.enforcer import Ledger
from flowwarden.response.enforcers.in_aws import AwsEnforcer

if TYPE_CHECKING:
    from flowwarden.state.blocks import Block
    from flowwarden.state.database import State

MOST_ADDRESSES = 10_000
_UPDATE_EVERY_S = 1


@dataclass(frozen=True)
class AwsWaf(AwsEnforcer):
    name = "aws-waf"

    # The ARNs of the IP sets: one for IPv4, and one for IPv6. A blocking rule must refer to them.
    ip_sets: list[str] = field(default_factory=list)

    @cached_property
    def clients(self) -> dict[str, Any]:
        if not self.ip_sets or any(arn.count(":") != 5 or arn.count("/") != 3 for arn in self.ip_sets):
            raise FlowwardenError("aws-waf: set ip_sets to the sets' ARNs under [response.aws_waf] in --config")
        return {arn: aws_client("wafv2", region=arn.split(":")[3]) for arn in self.ip_sets}

    @cached_property
    def ec2(self) -> Any:
        return aws_client("ec2", region=self.region or next(iter(self.clients.values())).meta.region_name)

    def prepare(self) -> None:
        for arn, client in self.clients.items():
            with aws_errors(arn):
                client.get_ip_set(**_identity(arn))

    def reconcile(self, wanted: Sequence["Block"], state: "State", now_s: float) -> dict[str, str]:
        ranked, held = [block.network for block in wanted], set()
        for arn in self.clients:
            with aws_errors(arn):
                held |= self._update(arn, ranked, Ledger(state, arn))
        return {network: "no IP set of its version has room" for network in ranked if network not in held}

    def _update(self, arn: str, ranked: list[str], ledger: Ledger) -> set[str]:
        client = self.clients[arn]
        for _ in range(ATTEMPTS):
            reply = client.get_ip_set(**_identity(arn))
            ip_set = reply["IPSet"]
            present = {str(ip_network(text, strict=False)) for text in ip_set["Addresses"]}
            theirs, is_ipv6 = present - ledger.entries, ip_set["IPAddressVersion"] == "IPV6"
            fitting = [network for network in ranked if (":" in network) == is_ipv6 and network not in theirs]
            ours = set(fitting[: MOST_ADDRESSES - len(theirs)])
            if present != theirs | ours:
                ledger.set(ledger.entries | ours)
                kept = {"Description": ip_set["Description"]} if ip_set.get("Description") else {}
                try:
                    client.update_ip_set(
                        **_identity(arn), **kept, Addresses=sorted(theirs | ours), LockToken=reply["LockToken"]
                    )
                except client.exceptions.ClientError as error:
                    if error_code(error) != "WAFOptimisticLockException":
                        raise
                    ledger.set(ledger.entries & present)
                    time.sleep(_UPDATE_EVERY_S)
                    continue
            ledger.set(ours)
            return theirs | ours
        raise FlowwardenError(f"{arn}: someone else keeps changing it")


def _identity(arn: str) -> dict[str, str]:
    scope, _, name, identifier = arn.split(":")[5].split("/")
    return {"Name": name, "Id": identifier, "Scope": "CLOUDFRONT" if scope in ("global", "cloudfront") else "REGIONAL"}
