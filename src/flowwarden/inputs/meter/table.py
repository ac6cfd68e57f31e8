"""The flow table's kernels: a dense array of flows behind an open-addressed index."""

import numpy as np

from flowwarden.inputs.meter.accumulators import accumulate
from flowwarden.inputs.meter.records import ENDPOINTS, NO_TUNNEL, TUNNEL_ENDPOINTS
from flowwarden.kernels import Array, Record, kernel, step
from flowwarden.model.flow import TCP
from flowwarden.model.outcome import ACK, FIN, FIRST_UNPRIVILEGED_PORT, RST, SYN

# CICFlowMeter's timeout: a longer connection goes on in a new flow.
MAX_AGE_US = 120 * 10**6
# How long a silent, established TCP connection keeps its direction and its opening time.
ESTABLISHED_IDLE_US = 3600 * 10**6
COUNTERS = [f"{side}_{name}" for side in ("src", "dst") for name in ("packets", "bytes", "payload_bytes")]

FLOW = np.dtype(
    [
        *ENDPOINTS,
        ("segment", "u4"),
        ("src_port", "u2"),
        ("dst_port", "u2"),
        ("protocol", "u1"),
        ("src_flags", "u1"),  # OR-ed over the whole connection, or the first ICMP type
        ("dst_flags", "u1"),
        ("replied", "?"),
        ("proven", "?"),  # the client is who it says: it met the challenge, or the server went on to send data
        ("is_ssh", "?"),
        ("finished", "?"),
        ("superseded", "?"),
        ("first", "?"),
        ("start_us", "i8"),
        ("last_us", "i8"),
        ("expires_us", "i8"),
        *((name, "i8") for name in COUNTERS),
        ("opened_us", "i8"),
        ("challenge", "i8"),  # what only a client that saw the SYN-ACK can acknowledge
        ("tunnel_id", "i8"),
        *TUNNEL_ENDPOINTS,
    ],
    align=True,
)
# An index slot holds the upper half of the hash, and the flow's position plus one.
_POSITION_BITS = np.uint64(32)
_POSITION_MASK = np.uint64(2**32 - 1)


@step
def _mix(value: np.uint64) -> np.uint64:
    value = (value ^ value >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return (value ^ value >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)


@step
def _hash(key: Record, seed: np.uint64) -> np.uint64:
    """The same for both directions, of a packet or a flow. The seed keeps senders from aiming at one slot."""
    src = _mix(_mix(key.src_high ^ seed) ^ key.src_low ^ np.uint64(key.src_port) << np.uint64(48))
    dst = _mix(_mix(key.dst_high ^ seed) ^ key.dst_low ^ np.uint64(key.dst_port) << np.uint64(48))
    return _mix(src + dst + (np.uint64(key.segment) << np.uint64(8) | np.uint64(key.protocol))) >> _POSITION_BITS


@step
def _direction(flow: Record, packet: Record) -> int:
    """0 forward, 1 backward, or -1 if the packet is of another flow."""
    if flow.protocol != packet.protocol or flow.segment != packet.segment:
        return -1
    if (flow.src_low, flow.dst_low, flow.src_port, flow.dst_port, flow.src_high, flow.dst_high) == (
        packet.src_low, packet.dst_low, packet.src_port, packet.dst_port, packet.src_high, packet.dst_high,
    ):  # fmt: skip
        return 0
    if (flow.dst_low, flow.src_low, flow.dst_port, flow.src_port, flow.dst_high, flow.src_high) == (
        packet.src_low, packet.dst_low, packet.src_port, packet.dst_port, packet.src_high, packet.dst_high,
    ):  # fmt: skip
        return 1
    return -1


@kernel
def add_packets(packets: Array, flows: Array, used: int, index: Array, sums: Array, seed: np.uint64) -> tuple[int, int]:
    """Add packets until they or the room run out; return how many were added, and the flows now used.

    `index` is a power of two long, and longer than `flows`. `sums` has a row for each flow, or no rows.
    """
    mask = len(index) - 1
    for number in range(len(packets)):
        if used == len(flows):
            return number, used
        packet = packets[number]
        tag = _hash(packet, seed)
        slot, position, way = np.int64(tag) & mask, 0, -1
        while index[slot]:
            if index[slot] >> _POSITION_BITS == tag:
                position = np.int64(index[slot] & _POSITION_MASK) - 1
                way = _direction(flows[position], packet)
                if way >= 0:
                    break
            slot = (slot + 1) & mask
        if packet.is_later_fragment:
            if way >= 0:
                _add_bytes(flows[position], packet, way)
            continue
        is_new = way < 0 or _begins_anew(flows[position], packet)
        if is_new or packet.time_us - flows[position].start_us > MAX_AGE_US:
            if not is_new:
                flows[used] = flows[position]
            if way >= 0:
                flows[position].superseded = True
            if is_new:
                way = _open(flows[used], packet)
            _start(flows[used], packet.time_us, is_new)
            position, used = used, used + 1
            index[slot] = tag << _POSITION_BITS | np.uint64(used)
            if len(sums):
                for field in range(sums.shape[1]):
                    sums[position, field] = 0
        flow = flows[position]
        _count(flow, packet, way)
        if len(sums):
            accumulate(sums[position], packet, way == 1, float(flow.last_us - flow.start_us))
    return len(packets), used


@step
def _begins_anew(flow: Record, packet: Record) -> bool:
    # A far earlier time is another recording: the ports are the same by chance.
    if packet.time_us > flow.expires_us or packet.time_us < flow.start_us - MAX_AGE_US:
        return True
    return flow.finished and packet.flags & (SYN | ACK) == SYN


@step
def _open(flow: Record, packet: Record) -> int:
    """Make a new connection of its first packet, and return that packet's direction."""
    from_service = packet.src_port < FIRST_UNPRIVILEGED_PORT <= packet.dst_port
    backward = packet.protocol == TCP and packet.flags & ACK != 0 and (packet.flags & SYN != 0 or from_service)
    if backward:
        flow.src_high, flow.src_low, flow.src_port = packet.dst_high, packet.dst_low, packet.dst_port
        flow.dst_high, flow.dst_low, flow.dst_port = packet.src_high, packet.src_low, packet.src_port
    else:
        flow.src_high, flow.src_low, flow.src_port = packet.src_high, packet.src_low, packet.src_port
        flow.dst_high, flow.dst_low, flow.dst_port = packet.dst_high, packet.dst_low, packet.dst_port
    flow.protocol, flow.segment, flow.opened_us = packet.protocol, packet.segment, packet.time_us
    flow.src_flags, flow.dst_flags = 0 if packet.protocol == TCP else packet.flags, 0
    flow.replied = flow.proven = flow.is_ssh = flow.finished = False
    flow.challenge = -1
    flow.tunnel_id = NO_TUNNEL
    return 1 if backward else 0


@step
def _start(flow: Record, time_us: int, is_new: bool) -> None:
    flow.first, flow.superseded = is_new, False
    flow.start_us = flow.last_us = time_us
    flow.src_packets = flow.src_bytes = flow.src_payload_bytes = 0
    flow.dst_packets = flow.dst_bytes = flow.dst_payload_bytes = 0


@step
def _add_bytes(flow: Record, packet: Record, way: int) -> None:
    if way:
        flow.dst_bytes += packet.ip_bytes
    else:
        flow.src_bytes += packet.ip_bytes


@step
def _count(flow: Record, packet: Record, way: int) -> None:
    # Mirrors reorder packets, and a negative gap would be nonsense.
    flow.last_us = max(flow.last_us, packet.time_us)
    flags = packet.flags if packet.protocol == TCP else 0
    closing = flow.src_flags & flow.dst_flags & FIN != 0
    flow.finished |= flags & RST != 0 or (closing and flags & ACK != 0)
    flow.is_ssh |= packet.is_ssh
    _add_bytes(flow, packet, way)
    if way:
        flow.dst_packets += 1
        flow.dst_payload_bytes += packet.payload_bytes
        flow.dst_flags |= flags
        flow.replied = True
        flow.proven |= packet.payload_bytes > 0
        if flags & SYN:
            flow.challenge = (np.int64(packet.number) + 1) & 0xFFFFFFFF
    else:
        flow.src_packets += 1
        flow.src_payload_bytes += packet.payload_bytes
        flow.src_flags |= flags
        flow.proven |= flags & (SYN | ACK) == ACK and packet.number == flow.challenge
    if flow.finished:
        flow.expires_us = flow.start_us + MAX_AGE_US
    else:
        established = packet.protocol == TCP and flow.src_flags & flow.dst_flags & ACK != 0
        flow.expires_us = flow.last_us + (ESTABLISHED_IDLE_US if established else MAX_AGE_US)
    if packet.tunnel_id != NO_TUNNEL and flow.tunnel_id == NO_TUNNEL:
        flow.tunnel_id = packet.tunnel_id
        flow.tunnel_src_high, flow.tunnel_src_low = packet.tunnel_src_high, packet.tunnel_src_low
        flow.tunnel_dst_high, flow.tunnel_dst_low = packet.tunnel_dst_high, packet.tunnel_dst_low


@kernel
def compact(flows: Array, leaving: Array, index: Array, sums: Array, seed: np.uint64) -> int:
    """Close the gaps that the `leaving` flows make, enter the rest in an empty index, and return their count."""
    used, mask = 0, len(index) - 1
    for position in range(len(leaving)):
        if leaving[position]:
            continue
        flows[used] = flows[position]
        if len(sums):
            for field in range(sums.shape[1]):
                sums[used, field] = sums[position, field]
        tag = _hash(flows[used], seed)
        slot = np.int64(tag) & mask
        while index[slot]:
            slot = (slot + 1) & mask
        used += 1
        index[slot] = tag << _POSITION_BITS | np.uint64(used)
    return used
