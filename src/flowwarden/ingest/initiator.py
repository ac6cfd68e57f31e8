"""Which side opened a conversation, when the records do not say.

"The lower port serves" and "the earlier record asks" each get about a quarter of Internet-facing flows
backwards, because scanners probe high ports and times are whole seconds. So stronger signs go first.
"""

import polars as pl

from flowwarden.model.flow import OUTCOME, RESOURCE_COLUMNS, TCP, conform
from flowwarden.model.outcome import (
    ACK,
    FIRST_EPHEMERAL_PORT,
    FIRST_UNPRIVILEGED_PORT,
    SYN,
    carries_payload,
    has,
    ip_header_bytes,
    is_icmp,
    looks_like_reply,
    only_resets,
    outcome,
    outcome_from_counts,
    outgrows_any_header,
)

# One port that exchanges payload with this many ports of one peer is a service.
_CLIENT_PORTS_OF_A_SERVICE = 3
# With no count of packets, this much may still be a SYN or a SYN-ACK and its repeats, which prove no address.
_MOST_HANDSHAKE_BYTES = 512
_ENDS = {"a": "b", "b": "a"}
_ip_header = ip_header_bytes(pl.col("a_ip"))
_is_tcp = pl.col("protocol") == TCP


def _endpoint(end: str) -> pl.Expr:
    port_and_protocol = pl.col(f"{end}_port").cast(pl.UInt32) * 256 + pl.col("protocol")
    return pl.col(f"{end}_ip").hash(1) ^ port_and_protocol.hash(2)


def with_signs(conversations: pl.DataFrame) -> pl.DataFrame:
    """Add for each end whether it `spoke`, which is to send payload, and whether it `surely_spoke`."""
    signs = {}
    for end in _ENDS:
        sizes = pl.col(f"{end}_packets"), pl.col(f"{end}_bytes"), _ip_header
        logged = [pl.col(f"{end}_payload_bytes") > 0] if "a_payload_bytes" in conversations.columns else []
        signs[f"{end}_spoke"] = pl.coalesce(*logged, carries_payload(*sizes))
        signs[f"{end}_surely_spoke"] = pl.coalesce(*logged, outgrows_any_header(*sizes))
    return conversations.with_columns(**signs)


def serving_endpoints(conversations: pl.DataFrame) -> pl.Series:
    """Hashes of the endpoints that behave as services."""
    found = []
    for end, peer in _ENDS.items():
        spoke = ~_is_tcp | pl.col(f"{end}_spoke")
        found.append(
            conversations.lazy()
            .filter(spoke, pl.col("a_packets") > 0, pl.col("b_packets") > 0, ~_resets(peer))
            .select(endpoint=_endpoint(end), peer=pl.col(f"{peer}_ip").hash(), port=f"{peer}_port")
            .group_by("endpoint", "peer")
            .agg(flows=pl.len(), varied=pl.min("port") != pl.max("port"))
            .filter("varied", pl.col("flows") >= _CLIENT_PORTS_OF_A_SERVICE)
            .select("endpoint")
        )
    return pl.concat(found).unique().collect().to_series()


def _only(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    """True if a sign holds for `a` alone, False if for `b` alone, and null if it tells nothing."""
    a, b = a.fill_null(False), b.fill_null(False)
    return pl.when(a != b).then(a)


def _sure_signs(conversations: pl.DataFrame, serving: pl.Series) -> pl.Expr:
    signs = []
    if "a_opens" in conversations.columns:
        signs.append(_only(pl.col("a_opens"), pl.col("b_opens")))
    if "a_flags" in conversations.columns:
        flags = [pl.col(f"{end}_flags") & (SYN | ACK) for end in _ENDS]
        signs.append(_only(flags[0] == SYN, flags[1] == SYN))
    a_packets, b_packets = pl.col("a_packets"), pl.col("b_packets")
    a_resets, b_resets = (_resets(end) for end in _ENDS)
    return pl.coalesce(
        *signs,
        _only(_endpoint("b").is_in(serving.implode()), _endpoint("a").is_in(serving.implode())),
        _only(pl.col("a_start").is_not_null(), pl.col("b_start").is_not_null()),
        # A closed port answers each SYN with one bare reset. Some scanners send a reset of their own after it.
        _only(
            b_resets & a_packets.is_between(b_packets, 2 * b_packets),
            a_resets & b_packets.is_between(a_packets, 2 * a_packets),
        ),
    )


def _resets(end: str) -> pl.Expr:
    """Bare headers that answer payload are acknowledgements."""
    is_bare = only_resets(pl.col(f"{end}_packets"), pl.col(f"{end}_bytes"), _ip_header)
    return _is_tcp & is_bare & ~pl.col(f"{_ENDS[end]}_surely_spoke")


def _weak_signs() -> pl.Expr:
    a_port, b_port = pl.col("a_port"), pl.col("b_port")
    usual_opener = pl.when(pl.col("vote").abs() > 1).then(pl.col("vote") > 0)
    outsider = _only(pl.col("b_local"), pl.col("a_local"))
    silent = ~pl.col("a_spoke") & ~pl.col("b_spoke")
    return pl.coalesce(
        # Ports say nothing about a probe: its sender chose both.
        pl.when(_is_tcp & silent).then(pl.coalesce(usual_opener, pl.when(_resets("a") | _resets("b")).then(outsider))),
        _only(b_port < FIRST_UNPRIVILEGED_PORT, a_port < FIRST_UNPRIVILEGED_PORT),
        _only(a_port >= FIRST_EPHEMERAL_PORT, b_port >= FIRST_EPHEMERAL_PORT),
        _only(pl.col("a_start") < pl.col("b_start"), pl.col("b_start") < pl.col("a_start")),
        usual_opener,
        _only(a_port > b_port, b_port > a_port),
        outsider,
        True,
    )


def orient(conversations: pl.DataFrame, serving: pl.Series) -> pl.DataFrame:
    """Conversations between `a` and `b` to flows from `src` to `dst`."""
    present = conversations.columns
    a_opened, pair = pl.col("a_opened"), pl.col("pair")
    kept = ["ip", "port", "packets", "bytes", "local", *(["payload_bytes"] if "a_payload_bytes" in present else [])]
    parts = [*kept, *(name for name in ("spoke", "flags", "passed", "label", "attack") if f"a_{name}" in present)]
    sides = {
        f"{side}_{part}": pl.when(a_opened).then(f"{end}_{part}").otherwise(f"{_ENDS[end]}_{part}")
        for side, end in [("src", "a"), ("dst", "b")]
        for part in parts
    }
    flows = (
        conversations.lazy()
        .with_columns(
            a_opened=_sure_signs(conversations, serving),
            pair=pl.col("a_ip").hash(1) ^ pl.col("b_ip").hash(2),
            a_local=pl.when("a_is_own").then(True),
            b_local=pl.when(~pl.col("a_is_own")).then(True),
        )
        .with_columns(vote=(pl.when(~is_icmp).then(a_opened.cast(pl.Int32) * 2 - 1)).sum().over(pair))
        .with_columns(a_opened=pl.coalesce(a_opened, _weak_signs()))
        .with_columns(start=pl.min_horizontal("a_start", "b_start"), **sides)
        .with_columns(outcome=_outcome(present))
        .select(
            "start", "end", "protocol", "outcome",
            *(f"{side}_{part}" for side in ("src", "dst") for part in kept),
            *(name for name in RESOURCE_COLUMNS if name in present),
            **_other_columns(present),
        )
    )  # fmt: skip
    return conform(flows.collect(engine="in-memory"))


def _other_columns(present: list[str]) -> dict[str, pl.Expr]:
    # A side whose only packet has payload took no part in a handshake, unless its other packets went unsampled.
    continues = _is_tcp & pl.any_horizontal(
        (pl.col(f"{side}_packets") == 1) & pl.col(f"{side}_spoke") for side in ("src", "dst")
    )
    if "sampled" in present:
        continues &= ~pl.col("sampled").fill_null(False)
    if "continues" in present:
        continues |= pl.col("continues")
    # FIN and ACK probes have no SYN either, and are attempts all the same.
    columns = {"first": ~(continues & (pl.col("outcome") == "answered")).fill_null(False)}
    if "a_payload_bytes" in present:
        is_unproven = pl.col("dst_packets").is_null() & (pl.col("dst_bytes") <= _MOST_HANDSHAKE_BYTES)
        columns["handshake"] = pl.when(is_unproven).then(False)
    if "a_label" in present:
        # Data sets label the way back for its sender, such as "victim".
        columns["label"] = pl.coalesce("src_attack", "src_label", "dst_attack", "dst_label")
    return columns


def _outcome(present: list[str]) -> pl.Expr:
    unanswered, counted = pl.col("dst_packets") == 0, pl.col("dst_packets").is_not_null()
    # ICMP has no type here. Sent alone to a peer that opens the pair's other flows, it is an error reply.
    is_reply = is_icmp & unanswered & pl.when("a_opened").then(pl.col("vote") < 0).otherwise(pl.col("vote") > 0)
    result: pl.Expr = pl.when(is_reply).then(outcome("midstream")).when(counted).then(outcome_from_counts())
    if "a_payload_bytes" in present:
        is_replied = pl.col("dst_bytes") > 0
        result = (
            pl.when(is_replied, pl.col("src_payload_bytes") + pl.col("dst_payload_bytes") > 0)
            .then(outcome("answered"))
            .when(~counted, _is_tcp, pl.col("src_payload_bytes") > _MOST_HANDSHAKE_BYTES)
            .then(outcome("answered"))
            .when(~counted, pl.col("src_payload_bytes").is_not_null())
            .then(outcome("unanswered"))
            .otherwise(result)
        )
    if "furthest" in present:
        judged = pl.lit(pl.Series(OUTCOME.categories, dtype=OUTCOME)).gather(pl.col("furthest"))
        # The reply may have come in a later record than the request.
        is_outdated = (judged == "unanswered") & (pl.col("dst_bytes") > 0)
        result = pl.when(judged.is_null() | is_outdated).then(result).otherwise(judged)
    opens = pl.lit(False)
    if "a_flags" in present:
        flags = pl.col("src_flags")
        opens = ((flags & (SYN | ACK)) == SYN).fill_null(False)
        result = (
            pl.when(_is_tcp & unanswered & flags.is_not_null() & ((flags & (SYN | ACK)) != SYN))
            .then(outcome("midstream"))
            .when(opens & unanswered & ~pl.col("src_spoke"))
            .then(outcome("unanswered"))
            .when(opens & has(pl.col("dst_flags"), SYN))
            .then(outcome("answered"))
            .otherwise(result)
        )
    if "a_passed" in present:
        # Packets that arrive after a close are rejected too, and are no attempt to connect.
        attempt = (pl.col("src_packets") > 0).fill_null(True) & (opens | ~looks_like_reply().fill_null(False))
        result = pl.when(~pl.col("src_passed") & attempt).then(outcome("blocked")).otherwise(result)
    return result
