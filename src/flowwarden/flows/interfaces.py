"""Which end of a conversation is the logged interface, when the records do not say."""

import polars as pl

from flowwarden.flows.locality import PRIVATE

_ENDS = {"a_ip": "b_ip", "b_ip": "a_ip"}


class InterfaceAddresses:
    """An interface's own address is the one that has most of its peers."""

    def __init__(self) -> None:
        self._peer_counts = pl.DataFrame()
        self._own: pl.Series | None = None

    def add(self, conversations: pl.DataFrame) -> None:
        """No pair of addresses may come in two calls."""
        if "interface_id" not in conversations.columns:
            return
        pairs = conversations.lazy().select("interface_id", *_ENDS).unique()
        ends = [
            pairs.select(
                "interface_id",
                address=end,
                peers=pl.lit(1, pl.UInt32),
                private_peers=PRIVATE.holds(pl.col(peer)).cast(pl.UInt32),
            )
            for end, peer in _ENDS.items()
        ]
        known = [self._peer_counts.lazy()] if len(self._peer_counts) else []
        self._peer_counts = pl.concat(known + ends).group_by("interface_id", "address").sum().collect()

    def mark(self, conversations: pl.DataFrame) -> pl.DataFrame:
        """Add `a_is_own`: True, False if it is `b`, or null."""
        signs = [pl.col("a_is_own")] if "a_is_own" in conversations.columns else []
        if "interface_id" in conversations.columns:
            own = self._own_addresses().implode()
            for a, b in [
                [_key(end).is_in(own) for end in _ENDS],
                [PRIVATE.holds(pl.col(end)) for end in _ENDS],
            ]:
                signs.append(pl.when(a != b).then(a))
        return conversations.with_columns(a_is_own=pl.coalesce(*signs, pl.lit(None, pl.Boolean)))

    def _own_addresses(self) -> pl.Series:
        if self._own is None:
            peers = pl.col("peers")
            # Each pair is counted at both of its ends. Behind a NAT gateway, a popular site can have most peers too.
            leaders = self._peer_counts.filter(
                peers > 1,
                peers * 4 > peers.sum().over("interface_id"),
                PRIVATE.holds(pl.col("address")) | (pl.col("private_peers") * 2 < peers),
            )
            self._own = leaders.select(_key("address")).to_series()
        return self._own


def _key(address: str) -> pl.Expr:
    return pl.col("interface_id").to_physical().hash(1) ^ pl.col(address).hash(2)
