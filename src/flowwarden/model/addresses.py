"""Addresses as 128-bit integers, with IPv4 in its IPv6-mapped place, and their text form."""

import ipaddress
import re
import threading
from collections.abc import Iterable
from functools import cache

import numpy as np
import polars as pl

from flowwarden.errors import FlowwardenError

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

ADDRESS = pl.UInt128
IPV4_BASE = 0xFFFF << 32
_UPPER_UNIT = pl.Series([2**64], dtype=ADDRESS)
_MOST_SPELLINGS, _MOST_COMPARED_RANGES = 2**21, 24
_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|0?[0-9]?[0-9]|00[0-9])"
_DOTTED = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_GROUPS = r"(?:[0-9a-f]{1,4}(?::[0-9a-f]{1,4})*)?"


def literal(address: int) -> pl.Expr:
    return pl.lit(address, dtype=ADDRESS)


def halves(addresses: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The upper and the lower 64 bits, since NumPy has no wider integers."""
    upper = addresses // _UPPER_UNIT
    return upper.cast(pl.UInt64, wrap_numerical=True).to_numpy(), addresses.cast(
        pl.UInt64, wrap_numerical=True
    ).to_numpy()


def from_halves(high: np.ndarray, low: np.ndarray) -> pl.Series:
    addresses = pl.Series(low).cast(ADDRESS, wrap_numerical=True)
    # Most are IPv4, and wide arithmetic is slow.
    if not len(wide := np.flatnonzero(high != 0)):
        return addresses
    uppers, lowers = (pl.Series(half[wide]).cast(ADDRESS, wrap_numerical=True) for half in (high, low))
    return addresses.scatter(wide, uppers * _UPPER_UNIT + lowers)


def to_number(text: str) -> int:
    address = ipaddress.ip_address(text)
    return int(address) + (IPV4_BASE if address.version == 4 else 0)


def to_text(number: int) -> str:
    address = ipaddress.IPv6Address(number)
    return str(address.ipv4_mapped or address)


def parse_network(text: str) -> Network:
    try:
        # A zone, such as %eth0, is no part of an address.
        network = ipaddress.ip_network(re.sub(r"%[\w.-]+(?=/|$)", "", text.strip()), strict=False)
        if "%" in str(network):
            raise ValueError
    except ValueError:
        raise FlowwardenError(f"{text!r} is no address or network; write it like 10.0.0.0/16") from None
    mapped = getattr(network.network_address, "ipv4_mapped", None)
    return ipaddress.IPv4Network((mapped, network.prefixlen - 96)) if mapped is not None else network


def parse_address(text: str) -> str:
    """One host's address, in its usual spelling."""
    if (network := parse_network(text)).num_addresses > 1:
        raise FlowwardenError(f"{text!r} is a network; give one address")
    return str(network.network_address)


def network_range(network: Network) -> tuple[int, int]:
    base = IPV4_BASE if network.version == 4 else 0
    return base + int(network.network_address), base + int(network.broadcast_address)


def is_ipv4(address: pl.Expr) -> pl.Expr:
    return address.is_between(literal(IPV4_BASE), literal(IPV4_BASE + 2**32 - 1))


def network_of(address: pl.Expr) -> pl.Expr:
    """The /16 or the /32 that an address is in: roughly, whose it is."""
    return (
        pl.when(is_ipv4(address)).then(address & literal(2**128 - 2**16)).otherwise(address & literal(2**128 - 2**96))
    )


class AddressSet:
    """Any number of networks, merged into ranges and searched by bisection."""

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        merged: list[list[int]] = []
        for low, high in sorted(ranges):
            if merged and low <= merged[-1][1] + 1:
                merged[-1][1] = max(merged[-1][1], high)
            else:
                merged.append([low, high])
        self._ranges = merged
        self._lows = pl.Series([low for low, _ in merged], dtype=ADDRESS)
        self._highs = pl.Series([high for _, high in merged], dtype=ADDRESS)

    @classmethod
    def of(cls, networks: Iterable[str]) -> "AddressSet":
        return cls(network_range(parse_network(text)) for text in networks)

    def holds(self, address: pl.Expr) -> pl.Expr:
        return address.map_batches(self._search, return_dtype=pl.Boolean, is_elementwise=True)

    def _search(self, addresses: pl.Series) -> pl.Series:
        """Most columns hold IPv4 alone, which can be compared in a quarter of the bits."""
        low, high = addresses.min(), addresses.max()
        if len(self._lows) > _MOST_COMPARED_RANGES or not (isinstance(low, int) and isinstance(high, int)):
            return self._bisect(addresses)
        is_narrow = low >> 32 == high >> 32
        base, dtype = (low >> 32 << 32, pl.UInt32) if is_narrow else (0, ADDRESS)
        value = pl.col("address").cast(dtype, wrap_numerical=True)
        tests = [
            pl.col("address").is_between(pl.lit(max(first, low) - base, dtype), pl.lit(min(last, high) - base, dtype))
            for first, last in self._ranges
            if first <= high and last >= low
        ]
        found = pl.any_horizontal(tests) if tests else pl.col("address").is_null() & False
        return addresses.to_frame("address").select(value).select(found).to_series()

    def _bisect(self, addresses: pl.Series) -> pl.Series:
        begun = self._lows.search_sorted(addresses, side="right")
        return (begun > self._highs.search_sorted(addresses, side="left")) & addresses.is_not_null()


class AddressBook(threading.local):
    """Text to addresses, parsing each spelling once in each thread."""

    _coded: pl.Series | None = None

    def parse(self, texts: pl.Series) -> pl.Series:
        """Anything that is no address becomes null."""
        if self._coded is None or len(self._by_code) > _MOST_SPELLINGS:
            self._coded = pl.Series(dtype=pl.Categorical(pl.Categories.random()))
            self._by_code: pl.Series = pl.Series(dtype=ADDRESS)
        # Codes are given out in order, from 0, and last as long as some column has them.
        coded = texts.cast(pl.String).cast(self._coded.dtype)
        self._coded, codes = coded.clear(), coded.to_physical()
        if (last := codes.to_frame().max().item()) is not None and last >= len(self._by_code):
            new = pl.int_range(len(self._by_code), last + 1, dtype=pl.UInt32, eager=True).cat.to(coded.dtype)
            self._by_code = pl.concat([self._by_code, _parse_distinct(new.cast(pl.String))], rechunk=True)
        return self._by_code.gather(codes).alias(texts.name)


def parse_addresses(texts: pl.Series) -> pl.Series:
    return AddressBook().parse(texts)


def _parse_distinct(texts: pl.Series) -> pl.Series:
    text = pl.col("text")
    frame = texts.str.strip_chars(" \t[]").to_frame("text")
    numbers = frame.select(_parse_dotted(text).cast(ADDRESS) + literal(IPV4_BASE)).to_series()
    others = numbers.is_null().arg_true()
    if others.is_empty():
        return numbers
    return pl.select(pl.coalesce(numbers, _parse_ipv6(frame))).to_series()


def _parse_dotted(text: pl.Expr) -> pl.Expr:
    octets = text.str.split_exact(".", 3)
    number = sum(octets.struct[i].cast(pl.Int64, strict=False) * 256 ** (3 - i) for i in range(4))
    return pl.when(text.str.contains(f"^{_DOTTED}$")).then(number)


def _parse_ipv6(frame: pl.DataFrame) -> pl.Series:
    text, left, right = pl.col("text"), pl.col("left"), pl.col("right")

    def digits(groups: pl.Expr) -> pl.Expr:
        padded = groups.str.replace_all("([0-9a-f]+)", "000$1")
        return padded.str.replace_all("0*([0-9a-f]{4})(?::|$)", "$1")

    shortened = text.str.contains("::", literal=True)
    width = left.str.len_bytes() + right.str.len_bytes()
    valid = text.str.contains(f"^{_GROUPS}(?:::{_GROUPS})?$") & (
        pl.when(shortened).then(width < 32).otherwise(width == 32)
    )
    whole = left.str.pad_end((32 - right.str.len_bytes().cast(pl.Int64)).clip(0), "0") + right
    return (
        frame.lazy()
        .select(pl.when(text.str.contains(":", literal=True)).then(text.str.to_lowercase()))
        .select(text.str.replace("%.*$", ""))
        .with_columns(tail=_parse_dotted(text.str.extract(f":({_DOTTED})$")).fill_null(0).cast(ADDRESS))
        .with_columns(text.str.replace(f":{_DOTTED}$", ":0:0"))
        .with_columns(text.str.split_exact("::", 1).struct.rename_fields(["left", "right"]).alias("halves"))
        .unnest("halves")
        .with_columns(digits(left), digits(right.fill_null("")))
        .select(pl.when(valid).then(whole).str.to_integer(base=16, dtype=ADDRESS, strict=False) + pl.col("tail"))
        .collect()
        .to_series()
    )


@cache
def _hex_groups() -> pl.Series:
    return pl.Series([f"{group:x}" for group in range(2**16)])


def format_addresses(addresses: pl.Series) -> pl.Series:
    """Addresses to their usual text (RFC 5952 for IPv6)."""
    address = pl.col("address")
    distinct = addresses.drop_nulls().unique().to_frame("address")
    low = (address & literal(2**32 - 1)).cast(pl.UInt32)
    dotted = pl.concat_str([low // 256 ** (3 - i) % 256 for i in range(4)], separator=".")
    named = distinct.filter(is_ipv4(address)).with_columns(text=dotted)
    if len(named) < len(distinct):
        named = named.vstack(_format_ipv6(distinct.filter(~is_ipv4(address))))
    return addresses.replace_strict(named["address"], named["text"], default=None, return_dtype=pl.String)


def _format_ipv6(distinct: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    groups = [(pl.col("address") // literal(2 ** (112 - 16 * i))) & literal(0xFFFF) for i in range(8)]
    spelled = [pl.lit(_hex_groups()).gather(group.cast(pl.UInt32)) for group in groups]
    zero_runs = [":0" * length + ":" for length in range(8, 1, -1)]
    shortened = [
        pl.when(text.str.contains(run, literal=True)).then(text.str.replace(run, "::", literal=True))
        for run in zero_runs
    ]
    return (
        distinct.with_columns(text=":" + pl.concat_str(spelled, separator=":") + ":")
        .with_columns(text=pl.coalesce(*shortened, text))
        .with_columns(text.str.replace("^:([^:])", "$1").str.replace("([^:]):$", "$1"))
    )
