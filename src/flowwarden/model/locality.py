"""Which addresses are the owner's."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from flowwarden.model.addresses import AddressSet, parse_network, to_text

# RFC 1918, carrier-grade NAT (which Kubernetes clusters use), loopback, link-local and unique local.
PRIVATE_NETWORKS = (
    "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16",
    "fc00::/7", "fe80::/10", "::1/128",
)  # fmt: skip
PRIVATE = AddressSet.of(PRIVATE_NETWORKS)
# Multicast, broadcast and unspecified: never a host.
NOT_HOSTS = AddressSet.of(["224.0.0.0/3", "0.0.0.0/8", "ff00::/8", "::/128"])
# What the clouds document as the sources of their own probes and proxies.
PLATFORM_NETWORKS = {
    "fd00:ec2::/32": "an address of AWS's own services",
    "168.63.129.16": "an address of Azure's own services",
    **dict.fromkeys(
        ["35.191.0.0/16", "130.211.0.0/22", "35.235.240.0/20", "2600:2d00:1::/48", "fd20:ce::254"],
        "an address of Google Cloud's health checks, proxies or services",
    ),
}
PLATFORM = AddressSet.of(PLATFORM_NETWORKS)


@dataclass(frozen=True)
class LocalNetworks:
    addresses: AddressSet
    description: str
    networks: list[str]
    is_stated: bool

    @classmethod
    def stated(cls, networks: Sequence[str]) -> "LocalNetworks":
        tidy = [str(parse_network(text)) for text in networks]
        return cls(AddressSet.of(tidy), ", ".join(tidy), tidy, is_stated=True)

    @classmethod
    def assumed(cls, own_addresses: Sequence[int], reason: str) -> "LocalNetworks":
        """The private ranges, and the public addresses that the input shows to be its own side."""
        networks = [*PRIVATE_NETWORKS, *map(to_text, sorted(own_addresses))]
        description = "the private ranges"
        if own_addresses:
            shown = ", ".join(to_text(address) for address in sorted(own_addresses)[:3])
            more = f" and {len(own_addresses) - 3:,} more" if len(own_addresses) > 3 else ""
            description += f" and {shown}{more} ({reason})"
        return cls(AddressSet.of(networks), f"{description}; assumed, set --local to change", networks, is_stated=False)

    def holds(self, column: str) -> pl.Expr:
        return self.addresses.holds(pl.col(column))
