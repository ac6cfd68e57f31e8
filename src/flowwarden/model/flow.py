"""The columns of a flow, and the batch that carries them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from flowwarden.model.addresses import ADDRESS, format_addresses

ICMP, TCP, UDP, ICMPV6, SCTP = 1, 6, 17, 58, 132
PROTOCOL_NUMBERS = {
    "ip": 0, "hopopt": 0, "icmp": ICMP, "igmp": 2, "ipip": 4, "tcp": TCP, "udp": UDP, "ipv6": 41,
    "rsvp": 46, "gre": 47, "esp": 50, "ah": 51, "icmpv6": ICMPV6, "icmp6": ICMPV6, "ipv6-icmp": ICMPV6,
    "eigrp": 88, "ospf": 89, "pim": 103, "vrrp": 112, "l2tp": 115, "sctp": SCTP,
}  # fmt: skip

TIME = pl.Datetime("us", "UTC")
OUTCOME = pl.Enum(["answered", "refused", "unanswered", "blocked", "midstream"])

COMMON_COLUMNS: dict[str, Any] = {
    "start": TIME,
    "end": TIME,
    "src_ip": ADDRESS(),
    "src_port": pl.UInt16(),
    "dst_ip": ADDRESS(),
    "dst_port": pl.UInt16(),
    "protocol": pl.UInt8(),
    "src_packets": pl.Int64(),
    "dst_packets": pl.Int64(),
    "src_bytes": pl.Int64(),
    "dst_bytes": pl.Int64(),
    "outcome": OUTCOME,
}
RESOURCE_COLUMNS = ("account_id", "vpc_id", "interface_id", "instance_id", "region")
# Present only where the source knows them.
OPTIONAL_COLUMNS: dict[str, Any] = {
    "src_payload_bytes": pl.Int64(),
    "dst_payload_bytes": pl.Int64(),
    "handshake": pl.Boolean(),
    "service": pl.Categorical(),
    "opened": TIME,
    "first": pl.Boolean(),
    "final": pl.Boolean(),
    "src_local": pl.Boolean(),
    "dst_local": pl.Boolean(),
    "tunnel_id": pl.UInt32(),
    "tunnel_src_ip": ADDRESS(),
    "tunnel_dst_ip": ADDRESS(),
    **dict.fromkeys(RESOURCE_COLUMNS, pl.Categorical()),
    # The VPC, account or project in which a private address means this host.
    "src_scope": pl.Categorical(),
    "dst_scope": pl.Categorical(),
    # If `start` and `end` are only the bounds of the log's aggregation windows: how long those are.
    "resolution_s": pl.UInt16(),
    "label": pl.String(),
}
# Why a row could not be read. Such rows go further only where every input row needs an output row.
PROBLEM = "problem"
# Where flows leave the program, their meter goes with them as a column.
METER = "meter"
_UNKNOWN = {name: pl.Series(name, dtype=dtype).extend_constant(None, 1) for name, dtype in COMMON_COLUMNS.items()}


class Increments(NamedTuple):
    """When flows' bytes were sent, as far as that was long after they began."""

    # The flow's row in its batch.
    flow: np.ndarray
    start_us: np.ndarray
    end_us: np.ndarray
    src_bytes: np.ndarray
    dst_bytes: np.ndarray

    def take(self, places: np.ndarray) -> "Increments":
        return Increments(*(column[places] for column in self))


@dataclass(frozen=True)
class FlowBatch:
    frame: pl.DataFrame
    # What measured the statistics columns: equal names from two meters need not mean equal things.
    meter: str = "flow"
    # If set, these bytes of its flows were sent at these later times, and the others as each flow began.
    # If not, a long flow's bytes are taken to have been sent evenly.
    increments: Increments | None = None

    def where(self, is_kept: pl.Series) -> "FlowBatch":
        if is_kept.all():
            return self
        if (increments := self.increments) is not None:
            has_flow = is_kept.fill_null(False).to_numpy()
            increments = increments.take(has_flow[increments.flow])
            increments = increments._replace(flow=has_flow.cumsum()[increments.flow] - 1)
        return FlowBatch(self.frame.filter(is_kept), self.meter, increments)


def conform(frame: pl.DataFrame) -> pl.DataFrame:
    """Put the common columns first, with their types; what the source lacks is null."""
    present = frame.schema
    wanted = COMMON_COLUMNS | {
        name: OPTIONAL_COLUMNS.get(name, dtype) for name, dtype in present.items() if name not in COMMON_COLUMNS
    }
    absent = [_UNKNOWN[name].new_from_index(0, len(frame)) for name in COMMON_COLUMNS if name not in present]
    retyped = [frame[name].cast(wanted[name]) for name, dtype in present.items() if dtype != wanted[name]]
    whole = frame.hstack(absent)
    return (whole.with_columns(retyped) if retyped else whole)[list(wanted)]


def optional(frame: pl.DataFrame, name: str) -> pl.Expr:
    """An optional column, or null where the source lacks it."""
    return pl.col(name) if name in frame.columns else pl.lit(None, OPTIONAL_COLUMNS[name]).alias(name)


def with_text_addresses(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame as users see it."""
    return frame.with_columns(format_addresses(column) for column in frame if column.dtype == ADDRESS)


def protocol_name(number: int | None) -> str:
    names = {TCP: "TCP", UDP: "UDP", ICMP: "ICMP", ICMPV6: "ICMPv6", SCTP: "SCTP", None: "IP"}
    return names.get(number, f"protocol {number}")
