"""Contacts as format 1 stored them."""

import polars as pl

# The most that an SSH server sends in a session that it refuses, headers included.
_REFUSAL_BYTES = 3400


def with_login_counts(contacts: pl.DataFrame) -> pl.DataFrame:
    """Format 1 counted every small session as `short`. Their mean size still tells most refusals."""
    if "login_refusals" in contacts.columns:
        return contacts
    short, received_bytes, none = pl.col("short"), pl.col("received_bytes"), pl.lit(0, pl.UInt32)
    were_refused = (pl.col("is_ssh") | (pl.col("dst_port") == 22)) & (
        received_bytes <= _REFUSAL_BYTES * pl.col("flows")
    )
    return contacts.with_columns(
        login_refusals=pl.when(were_refused).then(short).otherwise(none),
        short=pl.when(were_refused).then(none).otherwise(short),
        logins=pl.col("working"),
        largest_reply_bytes=received_bytes,
        **dict.fromkeys(["key_exchanges", "logged_refusals", "logged_logins"], none),
    )
