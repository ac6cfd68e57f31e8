"""Traffic with an address on one of the user's own lists."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from flowwarden.context.address_lists.reader import read_address_list
from flowwarden.detection.detector import Detector
from flowwarden.detection.incidents import Incident, describe, numbered
from flowwarden.model.addresses import AddressSet
from flowwarden.model.finding import Finding, Severity
from flowwarden.model.wording import counted


@dataclass(frozen=True)
class ListedAddress(Detector):
    name = "listed_address"

    # Files of addresses and prefixes.
    lists: list[str] = field(default_factory=list)

    @cached_property
    def address_sets(self) -> dict[str, AddressSet]:
        return {path: read_address_list(path) for path in self.lists}

    def prepare(self) -> None:
        _ = self.address_sets

    def judge(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        if not self.lists:
            return
        # Our own addresses are never looked up: feeds often hold the private ranges.
        naming = {
            end: pl.coalesce(
                pl.when(~pl.col(f"{end}_local") & listed.holds(pl.col(f"{end}_ip"))).then(pl.lit(Path(path).name))
                for path, listed in self.address_sets.items()
            )
            for end in ("src", "dst")
        }
        rows = contacts.filter(pl.col("flows") > 0).with_columns(
            list=pl.coalesce(*naming.values()), called=pl.when(naming["src"].is_null()).then("dst_ip")
        )
        rows, keys = rows.drop_nulls("list"), ["src_ip", "called"]
        extra = {"list": pl.min("list"), "is_called": pl.first("called").is_not_null()}
        yield from map(_finding, describe(numbered(rows, keys), keys, **extra))


def _finding(contact: Incident) -> Finding:
    talked = (
        contact["connections"] > contact["refused"] + contact["silent"] + contact["empty"] or contact["working"] > 0
    )
    # A stray reply shows no intent.
    is_ours = contact["src_local"] and contact["connections"] + contact["working"] > 0
    listing = f", which is listed in {contact['list']},"
    source, target = (
        (contact.source, contact.target + listing)
        if contact["is_called"]
        else (contact.source + listing, contact.target)
    )
    return contact.finding(
        "listed_address",
        Severity.LOW.shifted(talked + is_ours),
        f"{source} contacted {target} in {counted(contact['flows'], 'flow')}; {'they exchanged' if talked else 'neither sent'} data.",
        ("T1071", "Application Layer Protocol") if contact["is_called"] else ("T1595", "Active Scanning"),
        {"flows": {"value": contact["flows"], "threshold": 1}},
        list=contact["list"],
    )
