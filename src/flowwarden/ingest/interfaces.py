"""Which end of a conversation is the logged interface, when the records do not say."""

import polars as pl

from flowwarden.model.locality import PRIVATE
from flowwarden.tables.parts import Parts, gathered

_ENDS = {"a_ip": "b_ip", "b_ip": "a_ip"}


def own_addresses(conversations: Parts) -> pl.Series:
    """An interface's own address is the one that has most of its peers. No pair of hosts may be in two parts."""
    leaders = gathered(conversations.then(_peer_counts).regrouped(pl.col("interface")), _leaders)
    return leaders.get_column("key", default=pl.Series(dtype=pl.UInt64))


def mark_own_end(conversations: pl.DataFrame, own: pl.Series) -> pl.DataFrame:
    """Add `a_is_own`: True, False if it is `b`, or null."""
    signs = [pl.col("a_is_own")] if "a_is_own" in conversations.columns else []
    if "interface_id" in conversations.columns:
        interface = pl.lit(_interfaces(conversations))
        for a, b in [
            [_key(interface, pl.col(end)).is_in(own.implode()) for end in _ENDS],
            [PRIVATE.holds(pl.col(end)) for end in _ENDS],
        ]:
            signs.append(pl.when(a != b).then(a))
    return conversations.with_columns(a_is_own=pl.coalesce(*signs, pl.lit(None, pl.Boolean)))


def _interfaces(conversations: pl.DataFrame) -> pl.Series:
    """A hash of the id's text: its code would differ from one process to the next."""
    return conversations["interface_id"].cast(pl.String).hash().alias("interface")


def _key(interface: pl.Expr, address: pl.Expr) -> pl.Expr:
    return interface ^ address.hash(2)


def _peer_counts(conversations: pl.DataFrame) -> pl.DataFrame:
    if "interface_id" not in conversations.columns:
        return pl.DataFrame()
    interface = pl.col("interface")
    pairs = conversations.select(_interfaces(conversations), *_ENDS)
    pairs = pairs.filter((_key(interface, pl.col("a_ip")) ^ pl.col("b_ip").hash(3)).is_first_distinct())
    ends = [
        pairs.select(
            interface,
            key=_key(interface, pl.col(end)),
            is_private=PRIVATE.holds(pl.col(end)),
            peers=pl.lit(1, pl.UInt32),
            private_peers=PRIVATE.holds(pl.col(peer)).cast(pl.UInt32),
        )
        for end, peer in _ENDS.items()
    ]
    return _summed(pl.concat(ends))


def _summed(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.group_by("key").agg(pl.first("interface", "is_private"), pl.sum("peers", "private_peers"))


def _leaders(counts: pl.DataFrame) -> pl.DataFrame:
    peers = pl.col("peers")
    # Each pair is counted at both of its ends. Behind a NAT gateway, a popular site can have most peers too.
    return _summed(counts).filter(
        peers > 1,
        peers * 4 > peers.sum().over("interface"),
        pl.col("is_private") | (pl.col("private_peers") * 2 < peers),
    )
