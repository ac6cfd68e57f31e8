"""Which hosts the ends of flows are."""

from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.ingest.address_halves import is_private
from flowwarden.ingest.paired import Paired
from flowwarden.kernels import Array, kernel
from flowwarden.model.addresses import halves
from flowwarden.model.flow import RESOURCE_COLUMNS
from flowwarden.model.hosts import NO_SCOPE, Hosts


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
            _mark_private(high, low, is_private)
        if f"{side}_scope" in present:
            scopes = _scope_numbers(flows[f"{side}_scope"], hosts)
        elif owner_scopes is not None:
            scopes = np.where(is_private, owner_scopes, np.uint32(NO_SCOPE))
        else:
            scopes = np.full(len(flows), NO_SCOPE, np.uint32)
        return End(hosts.numbers_of(high, low, scopes), is_private)

    return end("src"), end("dst")


def hosts_of_pairs(paired: Paired, hosts: Hosts) -> Array:
    """For each of its `ends`."""
    scopes = np.array([hosts.scope_number(name) for name in paired.origins.scopes.to_list()], np.uint32)
    return hosts.numbers_of(paired.ends.high, paired.ends.low, scopes.take(paired.ends.scope))


def _scope_numbers(scopes: pl.Series, hosts: Hosts) -> Array:
    scopes = scopes.cast(pl.Categorical)
    names = scopes.unique().drop_nulls()
    codes = names.to_physical().to_numpy()
    null_code = int(codes.max(initial=0)) + 1
    by_code = np.full(null_code + 1, NO_SCOPE, np.uint32)
    by_code[codes] = [hosts.scope_number(name) for name in names]
    return pl.Series(by_code).gather(scopes.to_physical().fill_null(null_code)).to_numpy()


@kernel
def _mark_private(high: Array, low: Array, marks: Array) -> None:
    for row in range(len(low)):
        marks[row] = is_private((high[row], low[row]))
