"""Which records belong to one conversation. Records are in address order, as `pairing` prepares them."""

import polars as pl

from flowwarden.model.flow import TCP
from flowwarden.model.outcome import carries_payload, ip_header_bytes
from flowwarden.tables.keys import hash_of

KEY = ["a_ip", "b_ip", "a_port", "b_port", "protocol"]
PAIR = pl.col("a_ip").hash(1) ^ pl.col("b_ip").hash(2)
# A longer silence ends a flow. Record times may be a minute late, and windows a minute apart.
STITCH_GAP_S = 120
# Unless what follows the silence cannot be a new connection.
CONTINUATION_GAP_S = 3600
# A handshake, a request, a reply and a close.
_PACKETS_OF_A_WHOLE_CONNECTION = 7
# A client picks one of 14,000 ports or more. With this few connections, it does not pick one three times by chance.
_FEW_CONNECTIONS, _RETURNS_BEYOND_CHANCE = 300, 3
# The same exchange, made again from a fixed port, varies in size by less than this factor.
_SIZE_SPREAD_OF_A_REPEAT = 2
# More half seconds than any time has.
_TIME_RANGE = 2**36


def number_conversations(records: pl.DataFrame) -> pl.DataFrame:
    """The records in order of key and time, with a rising `conversation` number."""
    start_s, end_s = pl.col("start").dt.epoch("s"), pl.col("end").dt.epoch("s")
    # One sort on one number: the key's hash, and then the time in half seconds. Of the records of one second, those
    # that continue a connection take the later half, so that an opening decides whatever order they came in.
    half_seconds = 2 * start_s
    if "continues" in records.columns:
        half_seconds += pl.when("continues").then(1).otherwise(0)
    order = hash_of(KEY).cast(pl.Int128) * _TIME_RANGE + half_seconds.cast(pl.Int128)
    ordered = records.rechunk()[records.select(order.arg_sort()).to_series()]
    new_key = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in KEY)
    # Each key gets its own stretch of one time line, so a single running maximum serves them all.
    offset_s = pl.col("key").cast(pl.Int64) * _TIME_RANGE
    silence_s = pl.col("silence_s")
    gap_s = pl.lit(STITCH_GAP_S)
    if "continues" in records.columns:
        gap_s = pl.when("continues").then(CONTINUATION_GAP_S).otherwise(gap_s)
    spells = (
        ordered.with_columns(key=new_key.cum_sum())
        .with_columns(silence_s=offset_s + start_s - (offset_s + end_s).cum_max().shift())
        .with_columns(begins=(silence_s > gap_s).fill_null(True))
    )
    begins = spells["begins"].clone()
    if len(doubtful := spells.filter("begins", silence_s <= CONTINUATION_GAP_S)["key"]):
        begins.scatter(_resumptions(spells, doubtful), False)
    return ordered.with_columns(conversation=begins.cum_sum().set_sorted())


def _resumptions(records: pl.DataFrame, doubtful_keys: pl.Series) -> pl.Series:
    """The rows at which a key comes back after a silence, and is still the same conversation."""
    c = pl.col
    spells = _spells(records.with_row_index("row").filter(c("key").is_in(doubtful_keys.implode())))
    is_new_key = c("key").ne_missing(c("key").shift())
    connections = records.lazy().filter(is_new_key).group_by(pair=PAIR).agg(connections=pl.len())
    # An idle session sends keep-alives, and its last packets may come long after its data.
    is_fragment = (c("a_packets") + c("b_packets") < _PACKETS_OF_A_WHOLE_CONNECTION) & c("spoke").cum_max().over("key")
    is_held = (
        (c("connections") <= _FEW_CONNECTIONS)
        & (c("spoke").sum().over("key") >= _RETURNS_BEYOND_CHANCE)
        & (c("bytes").max().over("key") > _SIZE_SPREAD_OF_A_REPEAT * c("bytes").min().over("key"))
    )
    # A firewall forgets a request after a while, and then rejects the reply.
    is_late_reply = pl.any_horizontal(
        c(f"{end}_sent")
        & ~c(f"{peer}_sent")
        & pl.when(c(f"{end}_passed"))
        .then(c(f"{peer}_passed").shift() & ~c(f"{end}_sent").shift())
        .otherwise(c(f"{peer}_passed").cum_max().over("key"))
        for end, peer in ("ab", "ba")
    )
    resumes = is_late_reply | (c("may_be_open") & (is_fragment | is_held))
    counted = spells.lazy().join(connections, on="pair", how="left", maintain_order="left")
    return counted.filter(c("silence_s") <= CONTINUATION_GAP_S, resumes).collect()["row"]


def _spells(records: pl.DataFrame) -> pl.DataFrame:
    """A row for each stretch of a key's records that has no silence in it."""
    c, present = pl.col, records.columns
    blocked = c("blocked").fill_null(False) if "blocked" in present else pl.lit(False)
    # Where the source says which records continue a flow, nothing is inferred.
    is_untold = c("continues").is_null() if "continues" in present else pl.lit(True)
    sides: dict[str, pl.Expr] = {}
    for end, sent in {"a": c("from_a"), "b": ~c("from_a")}.items():
        # The largest record stands for the side, since several interfaces may log the same packets.
        sides |= {f"{end}_packets": c("packets") * sent, f"{end}_sent": sent, f"{end}_passed": sent & ~blocked}
    return (
        records.lazy()
        .with_columns(
            spell=c("begins").cum_sum(),
            pair=PAIR,
            spoke=carries_payload(c("packets"), c("bytes"), ip_header_bytes(c("a_ip"))).fill_null(False),
            may_be_open=(c("protocol") == TCP) & is_untold,
            **sides,
        )
        .group_by("spell", maintain_order=True)
        .agg(pl.first("row", "key", "pair", "silence_s"), pl.min("may_be_open"), pl.max("spoke", "bytes", *sides))
        .collect()
    )
