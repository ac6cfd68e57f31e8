"""The summary that every rule judges: a row for each source, target, port, protocol and minute.

Each value is a sum, a minimum, a maximum or a union, so contacts merge in any order to the same result.
In memory the ends are `src_host` and `dst_host`, as `Hosts` numbers them. In files they are named.
"""

from typing import Any

import polars as pl

MINUTE_US, HOUR_US, DAY_US = 60 * 10**6, 3600 * 10**6, 86400 * 10**6
DAY_MINUTES = 1440

COUNTS = [
    "flows",  # those that began in this minute. A row without any holds later bytes of a long flow, or logged outcomes
    "connections",  # flows whose opening was seen; those down to `handshakes` are among them
    "refused",
    "unanswered",  # or stopped by a firewall
    "no_payload",  # TCP handshakes after which neither side sent anything
    "banner_only",  # or only a greeting
    "key_exchanges",  # SSH sessions that ended before a password could be tried
    "login_refusals",
    "logins",  # sessions that went further than a refusal does
    "short",  # and small ones that could be either
    "unknown",  # the source does not say what became of them
    "handshakes",  # connections that a forged source could not have made
    "working",  # flows that carried real work, even if their opening was not seen
    "logged_refusals",  # outcomes that a sensor logged, apart from the flows
    "logged_logins",
]
AMOUNTS = [
    "sent_bytes",  # booked to the minute in which they were sent, as far as the source tells
    "received_bytes",
    "one_way_packets",
    "one_way_packets_per_s",
    "stray_packets",  # replies to nothing that we saw, a minute
]
MAXIMA = [
    "end_us",  # of a long flow, only as far as this row's bytes reach
    "held_s",  # from a connection's opening to `end_us`
    "largest_reply_bytes",
    "resolution_s",  # how far the log's times may be from the true ones: its aggregation window, or 0
    "is_ssh",
]
SCHEMA: dict[str, Any] = {
    "src_host": pl.UInt32,
    "dst_host": pl.UInt32,
    "dst_port": pl.UInt16,
    "protocol": pl.UInt8,
    "minute": pl.UInt32,  # since 1970
    # The start and the source port of the earliest flow, and of the latest. Of two at one time, the lower port is earlier.
    "first_us": pl.Int64,
    "first_src_port": pl.UInt16,
    "last_us": pl.Int64,
    "last_src_port": pl.UInt16,
    "seconds": pl.UInt64,  # a bit for each second in which a connection began
    **dict.fromkeys(COUNTS, pl.UInt32),
    **dict.fromkeys(AMOUNTS, pl.Int64),
    "end_us": pl.Int64,
    "held_s": pl.Int32,
    "largest_reply_bytes": pl.Int64,
    "resolution_s": pl.UInt16,
    "is_ssh": pl.Boolean,
}

failed = pl.col("refused") + pl.col("unanswered")
failed_or_empty = failed + pl.col("no_payload")
was_served = pl.col("connections") > failed_or_empty
