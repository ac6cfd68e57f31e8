"""Which hosts the ends of flows are."""

from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.kernels import Array, kernel
from flowwarden.model.addresses import halves, network_range, parse_network
from flowwarden.model.flow import RESOURCE_COLUMNS
from flowwarden.model.hosts import NO_SCOPE, Hosts
from flowwarden.model.locality import PRIVATE_NETWORKS


def _prefix(network: str) -> tuple[int, int, int, int]:
    """The halves of its first address, and of its mask."""
    first, last = network_range(parse_network(network))
    return *divmod(first, 2**64), *divmod(2**128 - 1 - (last - first), 2**64)


_PRIVATE_PREFIXES = np.array([_prefix(network) for network in PRIVATE_NETWORKS], np.uint64)


class End(NamedTuple):
    """One end of each flow of a batch."""

    host: Array
    # Worked out only if the batch has resource columns.
    is_private: Array


def ends_of(flows: pl.DataFrame, hosts: Hosts) -> tuple[End, End]:
    """A private address is in the scope of its flow's VPC or account, unless the batch states the scopes."""
    present = set(flows.columns)
    owners = [name for name in ("vpc_id", "account_id") if name in present]
    owner_scopes = _scope_numbers(flows.select(pl.coalesce(owners)).to_series(), hosts) if owners else None

    def end(side: str) -> End:
        high, low = halves(flows[f"{side}_ip"])
        is_private = np.zeros(len(flows), np.bool_)
        if present & set(RESOURCE_COLUMNS):
            _mark_within(high, low, _PRIVATE_PREFIXES, is_private)
        if f"{side}_scope" in present:
            scopes = _scope_numbers(flows[f"{side}_scope"], hosts)
        elif owner_scopes is not None:
            scopes = np.where(is_private, owner_scopes, np.uint32(NO_SCOPE))
        else:
            scopes = np.full(len(flows), NO_SCOPE, np.uint32)
        return End(hosts.numbers_of(high, low, scopes), is_private)

    return end("src"), end("dst")


def _scope_numbers(scopes: pl.Series, hosts: Hosts) -> Array:
    scopes = scopes.cast(pl.Categorical)
    names = scopes.unique().drop_nulls()
    codes = names.to_physical().to_numpy()
    null_code = int(codes.max(initial=0)) + 1
    by_code = np.full(null_code + 1, NO_SCOPE, np.uint32)
    by_code[codes] = [hosts.scope_number(name) for name in names]
    return pl.Series(by_code).gather(scopes.to_physical().fill_null(null_code)).to_numpy()


@kernel
def _mark_within(high: Array, low: Array, prefixes: Array, is_within: Array) -> None:
    for prefix in prefixes:
        first_high, first_low, high_mask, low_mask = prefix[0], prefix[1], prefix[2], prefix[3]
        for row in range(len(low)):
            is_within[row] |= (high[row] & high_mask == first_high) & (low[row] & low_mask == first_low)
