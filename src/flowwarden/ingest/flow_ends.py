"""Which hosts the ends of flows are."""

from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.kernels import Array
from flowwarden.model.addresses import halves
from flowwarden.model.flow import RESOURCE_COLUMNS
from flowwarden.model.hosts import NO_SCOPE, Hosts
from flowwarden.model.locality import PRIVATE


class End(NamedTuple):
    """One end of each flow of a batch."""

    host: Array
    # Empty unless the batch has resource ids.
    is_private: Array


def ends_of(flows: pl.DataFrame, hosts: Hosts) -> tuple[End, End]:
    """A private address is in the scope of its flow's VPC or account, unless the batch states the scopes."""
    present = set(flows.columns)
    owners = [name for name in ("vpc_id", "account_id") if name in present]
    owner_scopes = _scope_numbers(flows.select(pl.coalesce(owners)).to_series(), hosts) if owners else None

    def end(side: str) -> End:
        is_private = np.empty(0, np.bool_)
        if present & set(RESOURCE_COLUMNS):
            is_private = flows.select(PRIVATE.holds(pl.col(f"{side}_ip"))).to_series().to_numpy()
        if f"{side}_scope" in present:
            scopes = _scope_numbers(flows[f"{side}_scope"], hosts)
        elif owner_scopes is not None:
            scopes = np.where(is_private, owner_scopes, np.uint32(NO_SCOPE))
        else:
            scopes = np.full(len(flows), NO_SCOPE, np.uint32)
        return End(hosts.numbers_of(*halves(flows[f"{side}_ip"]), scopes), is_private)

    return end("src"), end("dst")


def _scope_numbers(scopes: pl.Series, hosts: Hosts) -> Array:
    names = scopes.unique().drop_nulls()
    codes = names.to_physical().to_numpy()
    null_code = int(codes.max(initial=0)) + 1
    by_code = np.full(null_code + 1, NO_SCOPE, np.uint32)
    by_code[codes] = [hosts.scope_number(name) for name in names]
    return pl.Series(by_code).gather(scopes.to_physical().fill_null(null_code)).to_numpy()
