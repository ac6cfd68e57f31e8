"""Which columns of its contact count a flow."""

from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.ingest.contact_rows import count_bit
from flowwarden.ingest.logins import Session, is_working, verdict
from flowwarden.ingest.origins import NO_OUTCOME
from flowwarden.ingest.paired import DST, SRC, Paired
from flowwarden.kernels import Array, step
from flowwarden.model.addresses import AddressSet
from flowwarden.model.flow import OUTCOME, TCP
from flowwarden.model.headers import (
    IPV4_HEADER_BYTES,
    IPV6_HEADER_BYTES,
    SYN_HEADER_BYTES,
    UDP_HEADER_BYTES,
    USUAL_TCP_HEADER_BYTES,
)

# In place of a null.
UNKNOWN = -1
_ANSWERED, _REFUSED, _UNANSWERED, _BLOCKED, _MIDSTREAM = (
    OUTCOME.categories.to_list().index(name) for name in ("answered", "refused", "unanswered", "blocked", "midstream")
)
_FLOW, _CONNECTION, _HANDSHAKE, _WORKING = map(count_bit, ("flows", "connections", "handshakes", "working"))
_REFUSAL, _NO_ANSWER, _NO_OUTCOME = map(count_bit, ("refused", "unanswered", "unknown"))
_LOGGED_LOGIN, _LOGGED_REFUSAL = count_bit("logged_logins"), count_bit("logged_refusals")
# The counts that mark a second in a contact's `seconds`.
OPENINGS = _CONNECTION | _LOGGED_LOGIN | _LOGGED_REFUSAL

# Packet rates are taken over at least this long, so that a brief burst is no flood.
_RATE_SPAN_S = 10


class Flows(NamedTuple):
    """The columns of a batch. An optional one that it lacks is empty: read those with `optional_at`."""

    start_us: Array
    end_us: Array
    src_port: Array
    dst_port: Array
    protocol: Array
    src_packets: Array
    dst_packets: Array
    src_bytes: Array
    dst_bytes: Array
    outcome: Array
    src_payload_bytes: Array
    dst_payload_bytes: Array
    opened_us: Array
    resolution_s: Array
    handshake: Array
    first: Array
    ongoing: Array
    is_ssh: Array
    is_untrusted: Array
    # Only for the outcomes of logins that a sensor logged, which count as nothing else.
    accepted: Array


_COMMON = [
    pl.col("start").to_physical().alias("start_us"),
    pl.coalesce("end", "start").to_physical().alias("end_us"),
    pl.col("src_port", "dst_port", "protocol").fill_null(0),
    pl.col("src_packets", "dst_packets", "src_bytes", "dst_bytes").fill_null(UNKNOWN),
    pl.col("outcome").to_physical().cast(pl.Int8).fill_null(UNKNOWN),
]


def columns_of(flows: pl.DataFrame, trusted_tunnels: AddressSet, accepted: pl.Series | None = None) -> Flows:
    c = pl.col
    # By the column that each comes from.
    optional = {
        "src_payload_bytes": ("src_payload_bytes", c("src_payload_bytes"), pl.Int64),
        "dst_payload_bytes": ("dst_payload_bytes", c("dst_payload_bytes"), pl.Int64),
        "opened": ("opened_us", c("opened").to_physical(), pl.Int64),
        "resolution_s": ("resolution_s", c("resolution_s"), pl.Int32),
        "handshake": ("handshake", c("handshake"), pl.Int8),
        "first": ("first", c("first"), pl.Int8),
        "ongoing": ("ongoing", c("ongoing"), pl.Int8),
        "service": ("is_ssh", c("service") == "ssh", pl.Int8),
        # Anyone can wrap forged packets in a tunnel, so only those from trusted ones prove a handshake.
        "tunnel_src_ip": (
            "is_untrusted",
            c("tunnel_src_ip").is_not_null() & ~trusted_tunnels.holds(c("tunnel_src_ip")),
            pl.Int8,
        ),
    }
    present = set(flows.columns)
    known = [
        value.cast(dtype).fill_null(UNKNOWN).alias(name)
        for source, (name, value, dtype) in optional.items()
        if source in present
    ]
    columns = {name: pl.Series(dtype=dtype) for name, _, dtype in optional.values()}
    columns["accepted"] = pl.Series(dtype=pl.Int8) if accepted is None else accepted.cast(pl.Int8)
    columns |= flows.select(*_COMMON, *known).to_dict()
    return Flows(**{name: column.to_numpy() for name, column in columns.items()})


def columns_of_paired(paired: Paired) -> Flows:
    """What `columns_of` would make of its batch."""
    columns, absent = paired.columns, np.empty(0, np.int8)
    ports, (src_payload_bytes, dst_payload_bytes) = columns.ports.clip(0).astype(np.uint16), columns.payload_bytes
    return Flows(
        start_us=columns.start_us,
        end_us=columns.end_us,
        src_port=ports[SRC],
        dst_port=ports[DST],
        protocol=columns.protocol.clip(0).astype(np.uint8),
        src_packets=columns.packets[SRC],
        dst_packets=columns.packets[DST],
        src_bytes=columns.bytes[SRC],
        dst_bytes=columns.bytes[DST],
        outcome=np.where(columns.outcome == NO_OUTCOME, np.int8(UNKNOWN), columns.outcome.view(np.int8)),
        src_payload_bytes=src_payload_bytes,
        dst_payload_bytes=dst_payload_bytes,
        opened_us=columns.opened_us,
        resolution_s=paired.ends.resolution_s.astype(np.int32).take(columns.ends[SRC]),
        handshake=np.where(columns.is_unproven, np.int8(False), np.int8(UNKNOWN)),
        first=columns.is_first.view(np.int8),
        ongoing=absent,
        is_ssh=absent,
        is_untrusted=absent,
        accepted=absent,
    )


@step
def optional_at(column: Array, flow: int) -> int:
    return column[flow] if len(column) else UNKNOWN


@step
def session_of(flows: Flows, flow: int, is_ipv4: bool, duration_s: int) -> Session:
    """Where the source gives no payload sizes, they are estimated from the sizes of whole packets."""
    sent_packets, received_packets = _size(flows.src_packets[flow]), _size(flows.dst_packets[flow])
    sent_bytes, received_bytes = _size(flows.src_bytes[flow]), _size(flows.dst_bytes[flow])
    is_tcp = flows.protocol[flow] == TCP
    ip_header = IPV4_HEADER_BYTES if is_ipv4 else IPV6_HEADER_BYTES
    header = ip_header + (USUAL_TCP_HEADER_BYTES if is_tcp else UDP_HEADER_BYTES)
    sent, received = sent_bytes - sent_packets * header, received_bytes - received_packets * header
    if is_tcp:
        max_header = ip_header + SYN_HEADER_BYTES
        if received_bytes <= received_packets * max_header:
            received = 0.0
        # A brief request hides among the options. If it was answered at length, usual headers are the better guess.
        if sent_bytes <= sent_packets * max_header:
            if sent <= SYN_HEADER_BYTES - USUAL_TCP_HEADER_BYTES or received == 0:
                sent = 0.0
            elif np.isnan(received):
                sent = np.nan
    return Session(
        flows.dst_port[flow],
        optional_at(flows.is_ssh, flow) == 1,
        _payload(optional_at(flows.src_payload_bytes, flow), sent),
        _payload(optional_at(flows.dst_payload_bytes, flow), received),
        sent_packets,
        received_packets,
        duration_s,
        optional_at(flows.ongoing, flow) == 1,
    )


@step
def _size(value: int) -> float:
    return np.nan if value < 0 else float(value)


@step
def _payload(stated: int, estimate: float) -> float:
    if stated >= 0:
        return float(stated)
    return 0.0 if estimate < 0 else estimate


@step
def counts_of(flows: Flows, flow: int, session: Session) -> int:
    """A `count_bit` for each."""
    if len(flows.accepted):
        return _LOGGED_LOGIN if flows.accepted[flow] else _LOGGED_REFUSAL
    outcome, counts = flows.outcome[flow], _FLOW
    if outcome == _ANSWERED and is_working(session):
        counts |= _WORKING
    if outcome == _MIDSTREAM or optional_at(flows.first, flow) == 0:
        return counts
    counts |= _CONNECTION
    if outcome == UNKNOWN:
        return counts | _NO_OUTCOME
    if outcome != _ANSWERED:
        return counts | (_REFUSAL if outcome == _REFUSED else _NO_ANSWER)
    if np.isnan(session.sent):
        counts |= _NO_OUTCOME
    if flows.protocol[flow] != TCP:
        return counts
    stated = optional_at(flows.handshake, flow)
    is_complete = (session.sent > 0 and session.received > 0) if stated == UNKNOWN else stated == 1
    if is_complete and optional_at(flows.is_untrusted, flow) != 1:
        counts |= _HANDSHAKE
    return counts | verdict(session)


@step
def unwanted_packets(flows: Flows, flow: int, session: Session) -> tuple[int, int]:
    """`one_way_packets` and `packet_rate`, as in `Amounts`."""
    outcome, packets = flows.outcome[flow], max(flows.src_packets[flow], 0)
    duration_s = (flows.end_us[flow] - flows.start_us[flow]) / 1e6
    is_empty = flows.protocol[flow] == TCP and session.sent + session.received == 0
    if outcome in (_REFUSED, _UNANSWERED, _BLOCKED) or (outcome == _ANSWERED and is_empty):
        return packets, int(np.ceil(packets / max(duration_s, _RATE_SPAN_S)))
    if outcome == _MIDSTREAM and (flows.dst_packets[flow] == 0 or flows.dst_bytes[flow] == 0):
        return 0, packets if duration_s <= 60 else int(np.ceil(packets * 60.0 / duration_s))
    return 0, 0
