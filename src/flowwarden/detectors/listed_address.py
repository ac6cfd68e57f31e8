"""Traffic with an address on one of the user's own lists."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from flowwarden.detectors.detector import Detector
from flowwarden.detectors.incidents import Incident, describe, numbered
from flowwarden.errors import FlowwardenError
from flowwarden.findings.finding import Finding, Severity
from flowwarden.findings.wording import counted
from flowwarden.flows.addresses import AddressSet, is_ipv4, parse_addresses
from flowwarden.flows.locality import NOT_HOSTS

# Feeds sometimes hold a default route or the like, which would list everything.
_WIDEST_PREFIX_BITS = 8


def read_address_list(path: str) -> AddressSet:
    """An address or prefix begins each line. A heading, and text after `#`, `;` or a comma, are ignored."""
    try:
        text = Path(path).read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise FlowwardenError(f"{path}: cannot open the address list: {error.strerror}") from error
    lines = pl.DataFrame({"text": re.split(r"\r\n|\r|\n", text)}).with_row_index("line", 1)
    entries = lines.with_columns(pl.col("text").str.extract(r"^\s*\"?([^\s,;#\"]+)")).drop_nulls()
    parts = entries["text"].str.split_exact("/", 1).struct.unnest()
    entries = entries.with_columns(address=parse_addresses(parts.to_series(0)), stated=parts.to_series(1))
    width = pl.when(is_ipv4(pl.col("address")) & ~pl.col("text").str.contains(":")).then(32).otherwise(128)
    bits = pl.when(pl.col("stated").is_null()).then(width).otherwise(pl.col("stated").cast(pl.Int32, strict=False))
    entries = entries.with_columns(bits=bits, free=width - bits)
    is_sound = (pl.col("address").is_not_null() & (pl.col("bits") >= 0) & (pl.col("free") >= 0)).fill_null(False)
    is_heading = (is_sound.cum_sum() == 0) & is_sound.any() & pl.col("text").str.contains("^[A-Za-z][^:]*$")
    for line, entry in entries.filter(~is_sound, ~is_heading).select("line", "text").head(1).iter_rows():
        raise FlowwardenError(f"{path}, line {line}: {entry[:50]!r} is no address or prefix")
    kept = entries.filter(is_sound, pl.col("bits") >= _WIDEST_PREFIX_BITS, ~NOT_HOSTS.holds(pl.col("address")))
    return AddressSet(
        (at >> free << free, at | (1 << free) - 1) for at, free in kept.select("address", "free").iter_rows()
    )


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
        rows = contacts.with_columns(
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
