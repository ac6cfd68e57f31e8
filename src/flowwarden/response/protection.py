"""What is never blocked, whatever the evidence."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

from flowwarden.errors import FlowwardenError
from flowwarden.model.addresses import Network, network_range, parse_network
from flowwarden.model.locality import PLATFORM_NETWORKS

ALWAYS = {
    **dict.fromkeys(["127.0.0.0/8", "::1"], "a loopback address"),
    **dict.fromkeys(["0.0.0.0/8", "240.0.0.0/4", "::"], "no host's address"),
    **dict.fromkeys(["169.254.0.0/16", "fe80::/10"], "a link-local address"),
    **dict.fromkeys(["224.0.0.0/4", "ff00::/8"], "a multicast address"),
    **PLATFORM_NETWORKS,
}
_RESOLVER_FILES = ("/etc/resolv.conf", "/run/systemd/resolve/resolv.conf")
_SESSION_FOLDER = Path("/run/systemd/sessions")


class Protection:
    def __init__(self, *groups: Mapping[str, str]) -> None:
        """Each group maps networks to what they are."""
        self._ranges = []
        for text, reason in (entry for group in groups for entry in group.items()):
            with suppress(FlowwardenError):  # a login may be from a display or a host name
                self._ranges.append((*network_range(parse_network(text)), reason))

    def reason(self, network: Network) -> str | None:
        low, high = network_range(network)
        return next((reason for first, last, reason in self._ranges if first <= high and low <= last), None)


def of_this_host() -> dict[str, str]:
    return {
        **dict.fromkeys(_login_peers(), "the peer of a login on this host"),
        **dict.fromkeys(_resolvers(), "a resolver of this host"),
        **dict.fromkeys(_gateways(), "a gateway of this host"),
        **dict.fromkeys(own_addresses(), "this host's own address"),
    }


def own_addresses() -> list[str]:
    import socket

    import psutil

    entries = [entry for entries in psutil.net_if_addrs().values() for entry in entries]
    return [entry.address.partition("%")[0] for entry in entries if entry.family in (socket.AF_INET, socket.AF_INET6)]


def _text(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _gateways() -> Iterator[str]:
    for line in _text("/proc/net/route").splitlines()[1:]:
        yield str(IPv4Address(bytes.fromhex(line.split()[2])[::-1]))
    for line in _text("/proc/net/ipv6_route").splitlines():
        yield str(IPv6Address(bytes.fromhex(line.split()[4])))


def _resolvers() -> list[str]:
    return re.findall(r"(?m)^\s*nameserver\s+(\S+)", "\n".join(map(_text, _RESOLVER_FILES)))


def _login_peers() -> Iterator[str]:
    """Only authenticated sessions. The socket table would hold the guesser too."""
    import psutil

    yield from (user.host for user in psutil.users() if user.host)
    yield from os.environ.get("SSH_CONNECTION", "").split()[:1]
    with suppress(OSError):
        # Beside each session's file lies a pipe, which would block.
        for path in filter(Path.is_file, _SESSION_FOLDER.iterdir()):
            yield from re.findall(r"(?m)^REMOTE_HOST=(\S+)", _text(path))
