"""The table `frames`, in which format 1 kept watch's traffic as pieces of Parquet, and those in today's columns."""

import polars as pl

from flowwarden.model import contact
from flowwarden.model.addresses import ADDRESS, literal
from flowwarden.model.flow import RESOURCE_COLUMNS, optional
from flowwarden.model.locality import PRIVATE
from flowwarden.state.database import State

# What reading or converting a damaged piece may raise.
DAMAGE = pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError
# Each address was two columns, of 64 bits.
_HIGH, _LOW = " high", " low"
_RENAMED = {"silent": "unanswered", "empty": "no_payload", "greeted": "banner_only"}
# `first_flow` and `last_flow` held a flow's microsecond within the minute, above its source port.
_PORTS = 2**16
# The most that an SSH server sends in a session that it refuses, headers included.
_REFUSAL_BYTES = 3400


def load(state: State, number: int) -> pl.DataFrame:
    frame = pl.read_parquet(state.value("SELECT CAST(parquet AS BLOB) FROM frames WHERE id = ?", number))
    return frame.select(_whole(name) for name in frame.columns if not name.endswith(_LOW))


def _whole(name: str) -> pl.Expr:
    if not name.endswith(_HIGH):
        return pl.col(name)
    address = name.removesuffix(_HIGH)
    return (pl.col(name).cast(ADDRESS) * literal(2**64) + pl.col(address + _LOW).cast(ADDRESS)).alias(address)


def as_site(old: pl.DataFrame) -> pl.DataFrame:
    ids = [optional(old, name).cast(pl.String) for name in RESOURCE_COLUMNS]
    site = old.select(pl.col("address").alias("ip"), pl.col("marked").alias("is_marked"), *ids)
    scope = pl.when(PRIVATE.holds(pl.col("ip"))).then(pl.coalesce("vpc_id", "account_id"))
    is_known = pl.col("is_marked") | pl.any_horizontal(pl.col(RESOURCE_COLUMNS).is_not_null())
    return site.filter(is_known).select(scope.alias("scope"), pl.all())


def as_contacts(old: pl.DataFrame, site: pl.DataFrame | None) -> pl.DataFrame:
    """With named ends."""
    c, none = pl.col, pl.lit(0)
    minute_us = c("minute").cast(pl.Int64) * contact.MINUTE_US
    # Format 1 counted every small session as `short`. Their mean size still tells most refusals.
    were_refused = (c("is_ssh") | (c("dst_port") == 22)) & (
        c("received_bytes") <= _REFUSAL_BYTES * c("flows").cast(pl.Int64)
    )
    new = old.rename(_RENAMED).with_columns(
        first_us=minute_us + c("first_flow") // _PORTS,
        first_src_port=c("first_flow") % _PORTS,
        last_us=minute_us + c("last_flow") // _PORTS,
        last_src_port=c("last_flow") % _PORTS,
        held_s=c("held_s").fill_null(0),
        login_refusals=pl.when(were_refused).then("short").otherwise(none),
        short=pl.when(were_refused).then(none).otherwise("short"),
        logins="working",
        largest_reply_bytes="received_bytes",
        **dict.fromkeys(["key_exchanges", "logged_refusals", "logged_logins", "resolution_s"], none),
    )
    values = [c(name).cast(dtype) for name, dtype in contact.SCHEMA.items() if name not in ("src_host", "dst_host")]
    return new.select(*values, *_scoped("src", "dst", site), *_scoped("dst", "src", site))


def _scoped(end: str, other_end: str, site: pl.DataFrame | None) -> tuple[pl.Expr, pl.Expr]:
    """Format 1 had no scopes. A private address gets the one in which it, or else its peer, was logged, if only one."""
    ip, scope = pl.col(f"{end}_ip"), pl.lit(None, pl.String)
    if site is not None:
        owners = (
            site.select("ip", owner=pl.coalesce("vpc_id", "account_id")).drop_nulls().unique().unique("ip", keep="none")
        )
        ends = (ip, pl.col(f"{other_end}_ip"))
        logged = (
            one.replace_strict(owners["ip"], owners["owner"], default=None, return_dtype=pl.String) for one in ends
        )
        scope = pl.when(PRIVATE.holds(ip)).then(pl.coalesce(logged))
    return scope.cast(pl.Categorical).alias(f"{end}_scope"), ip
