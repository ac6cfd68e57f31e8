"""What the AWS enforcers share: their clients, and finding the addresses that must stay reachable."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_network
from typing import Any

from flowwarden.aws import aws_client, aws_errors
from flowwarden.response.enforcers.enforcer import Enforcer

_RESERVED_PLACES = (0, 1, 2, 3, -1)
# The most that each of these calls allows. Without MaxResults, EC2 tries to answer in one page, and fails on large accounts.
_PAGE_SIZE = 1000


@dataclass(frozen=True)
class AwsEnforcer(Enforcer):
    check_every_s = 60.0

    # Default: that of the AWS configuration.
    region: str | None = None

    @cached_property
    def ec2(self) -> Any:
        return aws_client("ec2", region=self.region)

    def protected(self) -> dict[str, str]:
        found: dict[str, str] = {}
        with aws_errors("looking for load balancers and NAT gateways"):
            for interface in self._every("describe_network_interfaces", "NetworkInterfaces"):
                is_balancer = interface.get("Description", "").startswith("ELB ")
                if is_balancer or interface.get("InterfaceType", "interface") not in (
                    "interface",
                    "branch",
                    "trunk",
                    "efa",
                ):
                    found |= dict.fromkeys(_addresses(interface), "a load balancer, gateway or endpoint in AWS")
            for gateway in self._every("describe_nat_gateways", "NatGateways"):
                found |= dict.fromkeys(_addresses(gateway), "a NAT gateway")
            for subnet in self._every("describe_subnets", "Subnets"):
                places = _RESERVED_PLACES if "CidrBlock" in subnet else ()
                found |= {str(ip_network(subnet["CidrBlock"])[place]): "reserved by AWS" for place in places}
        return found

    def _every(self, call: str, key: str) -> Iterator[dict[str, Any]]:
        pages = self.ec2.get_paginator(call).paginate(PaginationConfig={"PageSize": _PAGE_SIZE})
        return (entry for page in pages for entry in page[key])


def _addresses(description: Any) -> Iterator[str]:
    if isinstance(description, list):
        yield from (address for item in description for address in _addresses(item))
    elif isinstance(description, dict):
        for key, value in description.items():
            is_address = key in ("PrivateIpAddress", "PrivateIp", "PublicIp", "Ipv6Address") and value
            yield from [value] if is_address else _addresses(value)
