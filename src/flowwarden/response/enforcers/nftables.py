"""A table of our own in nftables. The kernel expires each block, so none outlives its time if we die."""

import ipaddress
import json
import math
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from flowwarden.errors import FlowwardenError
from flowwarden.response.enforcers.enforcer import Enforcer

if TYPE_CHECKING:
    from flowwarden.state.blocks import Block
    from flowwarden.state.database import State

# Hosts are kept apart from networks, since one set cannot hold entries that overlap.
_SETS = {"hosts4": "ip", "networks4": "ip", "hosts6": "ip6", "networks6": "ip6"}
# These hooks see forwarded traffic too. Dropping ahead of connection tracking cuts open connections as well.
_CHAINS = {"prerouting": "saddr", "postrouting": "daddr"}
_PRIORITY = -310
_SLACK_S, _TIMEOUT_S = 3, 20
Sets = dict[str, dict[str, int]]


@dataclass(frozen=True)
class Nftables(Enforcer):
    name = "nftables"
    check_every_s = 2.0

    # In the inet family. Give each state folder on one host its own.
    table: str = "flowwarden"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"flowwarden\w{0,20}", self.table, re.ASCII):
            raise ValueError("table must be flowwarden, with letters, digits or _ after it")

    def prepare(self) -> None:
        _nft("--check", "--file", "-", script=self._script({name: {} for name in _SETS}))

    def reconcile(self, wanted: Sequence["Block"], state: "State", now_s: float) -> dict[str, str]:
        self._hold(_as_sets(wanted, now_s))
        return {}

    def clear(self) -> None:
        self._hold({name: {} for name in _SETS})

    def _hold(self, sets: Sets) -> None:
        if not self._holds(sets):
            _nft("--file", "-", script=self._script(sets))
            if not self._holds(sets):
                raise FlowwardenError("nftables: the table does not read back as it was written")

    def _script(self, sets: Sets) -> str:
        """One transaction. Before Linux 6.12, adding an element again would keep its old expiry."""
        lines = [f"add table inet {self.table}", f"delete table inet {self.table}", f"table inet {self.table} {{"]
        for name, family in _SETS.items():
            kind = "ipv4_addr" if family == "ip" else "ipv6_addr"
            flags = "timeout" if name.startswith("hosts") else "interval, timeout"
            # nft refuses more than eight digits of seconds.
            entries = ", ".join(f"{key} timeout {left // 86400}d{left % 86400}s" for key, left in sets[name].items())
            elements = f"elements = {{ {entries} }};" if entries else ""
            lines.append(f"set {name} {{ type {kind}; flags {flags}; {elements} }}")
        for hook, end in _CHAINS.items():
            rules = " ".join(f"{family} {end} @{name} counter drop;" for name, family in _SETS.items())
            lines.append(f"chain {hook} {{ type filter hook {hook} priority {_PRIORITY}; {rules} }}")
        return "\n".join([*lines, "}\n"])

    def held(self) -> list[str]:
        """The networks that the table now blocks, told without the state. Never raises."""
        try:
            sets = _sets_in(self._listing())
        except FlowwardenError:
            return []
        return sorted({str(ipaddress.ip_network(key)) for name in _SETS for key in sets.get(name, {})})

    def _listing(self) -> list[dict[str, Any]]:
        """Empty if there is no such table."""
        tables = json.loads(_nft("--json", "list", "tables", "inet"))["nftables"]
        if not any(entry.get("table", {}).get("name") == self.table for entry in tables):
            return []
        return json.loads(_nft("--json", "list", "table", "inet", self.table))["nftables"]

    def _holds(self, sets: Sets) -> bool:
        if not (entries := self._listing()):
            return not any(sets.values())
        held = _sets_in(entries)
        if held.keys() != sets.keys() or sum("rule" in entry for entry in entries) != len(_SETS) * len(_CHAINS):
            return False
        # An entry in its last second may be gone already.
        return all(
            held[name].keys() <= wanted.keys()
            and all(abs(held[name].get(key, -_SLACK_S + 1) - left_s) <= _SLACK_S for key, left_s in wanted.items())
            for name, wanted in sets.items()
        )


def _as_sets(wanted: Sequence["Block"], now_s: float) -> Sets:
    sets: Sets = {name: {} for name in _SETS}
    networks = {ipaddress.ip_network(block.network): max(math.ceil(block.expires_s - now_s), 1) for block in wanted}
    for network, left_s in networks.items():
        if network.num_addresses == 1:
            sets[f"hosts{network.version}"][str(network.network_address)] = left_s
        elif not any(network.supernet(new_prefix=bits) in networks for bits in range(network.prefixlen)):
            sets[f"networks{network.version}"][str(network)] = left_s
    return sets


def _sets_in(listing: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """For each set, the seconds that each of its elements has left."""
    sets = [entry["set"] for entry in listing if "set" in entry]
    return {one["name"]: dict(pair for entry in one.get("elem", []) for pair in _elements(entry)) for one in sets}


def _elements(entry: Any) -> list[tuple[str, float]]:
    fields = entry["elem"] if isinstance(entry, dict) and "elem" in entry else {"val": entry}
    match fields["val"]:
        case {"prefix": {"addr": address, "len": bits}}:
            keys = [f"{address}/{bits}"]
        case {"range": ends}:  # only someone else adds these
            keys = list(map(str, ipaddress.summarize_address_range(*map(ipaddress.ip_address, ends))))
        case value:
            keys = [str(value)]
    return [(key, fields.get("expires", 0 if "timeout" in fields else math.inf)) for key in keys]


def _nft(*arguments: str, script: str | None = None) -> str:
    if not (program := shutil.which("nft", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")):
        raise FlowwardenError("nftables: nft is not installed")
    try:
        done = subprocess.run([program, *arguments], input=script, capture_output=True, text=True, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise FlowwardenError("nftables: nft did not answer") from None
    if done.returncode:
        cause = done.stderr.strip().partition("\n")[0]
        raise FlowwardenError(
            f"nftables: {cause}" + ("; it needs root or CAP_NET_ADMIN" if "permitted" in cause else "")
        )
    return done.stdout
