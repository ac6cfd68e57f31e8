"""The summary that every behaviour is judged on: who contacted what, minute by minute.

Each value is a sum, a minimum, a maximum or a union, so summaries merge in any order to the same result.
"""

import polars as pl

from flowwarden.detection.logins import VERDICTS, Session
from flowwarden.model.addresses import AddressSet
from flowwarden.model.flow import TCP, conform, optional
from flowwarden.model.outcome import carries_payload, header_bytes, ip_header_bytes
from flowwarden.tables.keys import hash_of

KEYS = ["src_ip", "dst_ip", "dst_port", "protocol", "minute"]
MINUTE_US = 60 * 10**6
# Packet rates are taken over at least this long, so that a brief burst is no flood.
_RATE_SPAN_S = 10
_SAMPLE_ROWS = 2**14
_SYN_EXTRA_BYTES = 12

SUMS = [
    "flows",
    "connections",  # flows whose opening was seen; those down to `handshakes` are among them
    "refused",
    "silent",  # unanswered, or stopped by a firewall
    "empty",  # TCP handshakes after which neither side sent anything
    "greeted",  # or only a greeting
    "key_exchanges",  # SSH sessions that ended before a password could be tried
    "login_refusals",
    "logins",  # sessions that went further than a refusal does
    "short",  # and small ones that could be either
    "unknown",  # the source does not say what became of them
    "handshakes",  # connections that a forged source could not have made
    "working",  # flows that carried real work, even if their opening was not seen
    "logged_refusals",  # outcomes that a sensor logged, apart from the flows
    "logged_logins",
    "sent_bytes",
    "received_bytes",
    "one_way_packets",
    "one_way_packets_per_s",
    "stray_packets",  # replies to nothing that we saw
]
# Both hold a flow's microsecond within the minute, above its source port.
FIRST, LAST = "first_flow", "last_flow"
MAXIMA = [LAST, "end_us", "held_s", "is_ssh", "largest_reply_bytes"]
# A bit for each second in which a connection began.
SECONDS = "seconds"

failed = pl.col("refused") + pl.col("silent")
first_us = pl.col("minute").cast(pl.Int64) * MINUTE_US + pl.col(FIRST) // 2**16
last_us = pl.col("minute").cast(pl.Int64) * MINUTE_US + pl.col(LAST) // 2**16


def merge(contacts: pl.DataFrame) -> pl.DataFrame:
    """One row for each key. Most rows have theirs to themselves, and only the others are aggregated."""
    keys = contacts.select(hash_of(KEYS)).to_series()
    if (repeats := keys.filter(~keys.is_first_distinct())).is_empty():
        return contacts
    repeated = keys.is_in(repeats.implode())
    merged = (
        contacts.lazy()
        .with_columns(key=keys)
        .filter(repeated)
        .group_by("key")
        .agg(pl.first(*KEYS), pl.sum(*SUMS), pl.min(FIRST), pl.max(*MAXIMA), pl.col(SECONDS).bitwise_or())
        .select(contacts.columns)
    )
    return pl.concat([contacts.filter(~repeated), merged.collect(engine="in-memory")], rechunk=True)


def summarise_logins(logins: pl.DataFrame) -> pl.DataFrame:
    """Logged outcomes as contacts without flows, which merge with those of their sessions."""
    accepted = logins["accepted"]
    sessions = conform(logins.drop("accepted")).with_columns(protocol=pl.lit(TCP, pl.UInt8), service=pl.lit("ssh"))
    rows = _rows(sessions, AddressSet([])).with_columns(pl.col(SUMS) * 0)
    return rows.with_columns(logged_logins=accepted.cast(pl.UInt32), logged_refusals=(~accepted).cast(pl.UInt32))


def summarise(flows: pl.DataFrame, trusted_tunnels: AddressSet) -> pl.DataFrame:
    summary = _rows(flows, trusted_tunnels)
    # Merging is worth its cost here only where it shrinks the batch, as in a flood.
    sample = summary.head(_SAMPLE_ROWS)
    return merge(summary) if sample.select(hash_of(KEYS).n_unique()).item() < len(sample) / 2 else summary


def _rows(flows: pl.DataFrame, trusted_tunnels: AddressSet) -> pl.DataFrame:
    """Anyone can wrap forged packets in a tunnel, so only those from `trusted_tunnels` prove a handshake."""
    c, outcome = pl.col, pl.col("outcome")
    ip_header, is_tcp = ip_header_bytes(c("src_ip")), (c("protocol") == TCP).fill_null(False)

    def payload(side: str) -> pl.Expr:
        packets, size_bytes = c(f"{side}_packets"), c(f"{side}_bytes")
        spoke = ~is_tcp | carries_payload(packets, size_bytes, ip_header)
        if side == "src":
            # A brief request hides among the options. If it was answered at length, usual headers are the better guess.
            replied = carries_payload(c("dst_packets"), c("dst_bytes"), ip_header)
            spoke |= replied & (size_bytes > header_bytes(packets, ip_header) + _SYN_EXTRA_BYTES)
        estimate = pl.when(spoke).then(size_bytes - header_bytes(packets, ip_header)).when(~spoke).then(0)
        return pl.coalesce(optional(flows, f"{side}_payload_bytes"), estimate.clip(0))

    start_us, end_us = c("start").dt.epoch("us"), pl.coalesce("end", "start").dt.epoch("us")
    in_minute_us = start_us % MINUTE_US
    measured = (
        flows.lazy()
        .filter(c("start").is_not_null(), c("src_ip").is_not_null(), c("dst_ip").is_not_null())
        .with_columns(
            sent=payload("src"),
            received=payload("dst"),
            opens=optional(flows, "first").fill_null(True) & outcome.ne_missing("midstream"),
            held_s=(end_us - pl.coalesce(optional(flows, "opened"), "start").dt.epoch("us")) // 10**6,
            order=in_minute_us * 2**16 + c("src_port").fill_null(0),
            is_ssh=(optional(flows, "service") == "ssh").fill_null(False),
        )
    )
    opens, sent, received, held_s = c("opens"), c("sent"), c("received"), c("held_s")
    answered = opens & (outcome == "answered")
    is_ongoing = c("ongoing") if "ongoing" in flows.columns else pl.lit(False)
    session = Session(
        port=c("dst_port"),
        seen_as_ssh=c("is_ssh"),
        sent=sent,
        received=received,
        sent_packets=c("src_packets"),
        received_packets=c("dst_packets"),
        duration_s=held_s,
        is_ongoing=is_ongoing,
    )
    measured = measured.with_columns(verdict=pl.when(answered & is_tcp).then(session.verdict()))
    unreplied = (c("dst_packets") == 0) | (c("dst_bytes") == 0)
    one_way_packets = pl.when(
        outcome.is_in(["unanswered", "blocked", "refused"])
        | (is_tcp & (outcome == "answered") & (sent + received == 0))
    ).then("src_packets")
    tunnel = optional(flows, "tunnel_src_ip")
    is_genuine = optional(flows, "handshake").fill_null((sent > 0) & (received > 0)) & (
        tunnel.is_null() | trusted_tunnels.holds(tunnel)
    )
    counts = {
        "flows": pl.lit(True),
        "connections": opens,
        "refused": opens & (outcome == "refused"),
        "silent": opens & outcome.is_in(["unanswered", "blocked"]),
        **{name: c("verdict") == name for name in VERDICTS.categories},
        "working": (outcome == "answered") & session.is_working,
        "logged_refusals": pl.lit(False),
        "logged_logins": pl.lit(False),
        "unknown": opens & (outcome.is_null() | (answered & sent.is_null())),
        "handshakes": answered & is_tcp & is_genuine,
    }
    amounts = {
        "sent_bytes": pl.coalesce("src_bytes", sent),
        "received_bytes": pl.coalesce("dst_bytes", received),
        "largest_reply_bytes": pl.coalesce("dst_bytes", received),
        "one_way_packets": one_way_packets,
        "one_way_packets_per_s": one_way_packets / ((end_us - start_us) / 1e6).clip(_RATE_SPAN_S),
        "stray_packets": pl.when(outcome == "midstream", unreplied).then(
            c("src_packets") * 60 / ((end_us - start_us) / 1e6).clip(60)
        ),
    }
    bit = pl.lit(pl.Series([1 << second for second in range(60)], dtype=pl.UInt64)).gather(in_minute_us // 10**6)
    rows = measured.select(
        "src_ip",
        "dst_ip",
        c("dst_port", "protocol").fill_null(0),
        held_s.cast(pl.Int32, strict=False),
        c("order").alias(FIRST),
        c("order").alias(LAST),
        (bit * opens).alias(SECONDS),
        minute=(start_us // MINUTE_US).cast(pl.UInt32),
        end_us=end_us,
        is_ssh="is_ssh",
        **{name: value.fill_null(False).cast(pl.UInt32) for name, value in counts.items()},
        **{name: value.fill_null(0).ceil().cast(pl.Int64) for name, value in amounts.items()},
    )
    return rows.collect(engine="in-memory")
