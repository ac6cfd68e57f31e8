"""Which addresses are the owner's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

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
_SHOWN_ADDRESSES = 3
PLATFORM = AddressSet.of(PLATFORM_NETWORKS)


@dataclass(frozen=True)
class LocalNetworks:
    networks: tuple[str, ...]
    is_stated: bool
    # If they are assumed: the public addresses among them, and why those are taken for ours.
    own_addresses: tuple[int, ...] = ()
    reason: str = ""

    @classmethod
    def stated(cls, networks: Sequence[str]) -> "LocalNetworks":
        return cls(tuple(str(parse_network(text)) for text in networks), is_stated=True)

    @classmethod
    def assumed(cls, own_addresses: Iterable[int] = (), reason: str = "") -> "LocalNetworks":
        """The private ranges, and the public addresses that the input shows to be its own side."""
        own = tuple(sorted(set(own_addresses)))
        return cls((*PRIVATE_NETWORKS, *map(to_text, own)), False, own, reason if own else "")

    @classmethod
    def joined(cls, several: Sequence["LocalNetworks"]) -> "LocalNetworks":
        """Those of several days. Stated ones are the same on each."""
        if several and several[0].is_stated:
            return several[0]
        reasons = ", or ".join(sorted({one.reason for one in several} - {""}))
        return cls.assumed((address for one in several for address in one.own_addresses), reasons)

    @property
    def addresses(self) -> AddressSet:
        return _address_set(self.networks)

    @property
    def description(self) -> str:
        if self.is_stated:
            return ", ".join(self.networks)
        description, own = "the private ranges", self.own_addresses
        if own:
            more = f" and {len(own) - _SHOWN_ADDRESSES:,} more" if len(own) > _SHOWN_ADDRESSES else ""
            description += f" and {', '.join(map(to_text, own[:_SHOWN_ADDRESSES]))}{more} ({self.reason})"
        return f"{description}; assumed, set --local to change"


_address_set = lru_cache(maxsize=16)(AddressSet.of)
