"""Frames to packet records: IP, fragments and transport headers, through any tunnels."""

import numpy as np

from flowwarden.inputs.meter.links import IPV4, NOTHING, UNKNOWN_LINK, enter_link, find_ip
from flowwarden.inputs.meter.records import NO_TUNNEL, Oddity, be16, be32, be64, u8
from flowwarden.inputs.meter.tunnels import enter_tunnel, names_a_network
from flowwarden.kernels import Array, Record, kernel, step
from flowwarden.model.addresses import IPV4_BASE
from flowwarden.model.flow import ICMP, ICMPV6, SCTP, TCP, UDP
from flowwarden.model.outcome import SYN

MAX_TUNNEL_DEPTH = 8
_IPV6_OPTION_HEADERS = (0, 43, 60)
_IPV6_FRAGMENT, _AUTHENTICATION = 44, 51
_SSH_BANNER = int.from_bytes(b"SSH-")
_WHOLE, _FIRST_FRAGMENT, _LATER_FRAGMENT = range(3)
_FRAGMENT_LIFE_US = 30 * 10**6

# Only a datagram's first fragment has ports, so recent ones are remembered. Later parts may arrive before it.
DATAGRAM = np.dtype(
    [
        ("key", "u8"),
        ("time_us", "i8"),
        ("early_bytes", "i4"),
        ("early_count", "i4"),
        ("src_port", "u2"),
        ("dst_port", "u2"),
        ("protocol", "u1"),
        ("has_first", "?"),
        ("is_tunnel", "?"),
    ],
    align=True,
)
DATAGRAM_SLOTS = 2**14


@kernel
def decode_frames(data: Array, frames: Array, packets: Array, datagrams: Array, oddities: Array) -> int:
    """Fill `packets`, which is at least as long as `frames`, and return how many were filled."""
    count = 0
    for number in range(len(frames)):
        count += _decode_frame(data, frames[number], packets[count], datagrams, oddities)
    return count


@step
def _decode_frame(data: Array, frame: Record, packet: Record, datagrams: Array, oddities: Array) -> int:
    end, wire_end = np.int64(frame.end), np.int64(frame.end) + frame.cut_bytes
    at, kind = enter_link(data, np.int64(frame.start), end, frame.link_type)
    if kind == UNKNOWN_LINK:
        oddities[Oddity.UNKNOWN_LINK.value] += 1
        return 0
    packet.time_us, packet.tunnel_id, packet.segment = frame.time_us, NO_TUNNEL, 0
    tunnel_id, outer_slot = NO_TUNNEL, -1
    for depth in range(MAX_TUNNEL_DEPTH + 1):
        at, kind = find_ip(data, at, end, kind)
        if kind == NOTHING or not _is_ip_header(data, at, end, kind):
            # What only looked like a tunnel stays an ordinary packet, so nothing hides behind a tunnel port.
            if depth == 0:
                oddities[Oddity.NOT_IP.value if kind == NOTHING else Oddity.MALFORMED.value] += 1
            return 1 if depth else 0
        if depth:
            _note_tunnel(packet, tunnel_id, depth)
            if outer_slot >= 0:
                datagrams[outer_slot].is_tunnel = True
        if kind == IPV4:
            at, ip_end, part, identification = _read_ipv4(data, at, wire_end, packet)
        else:
            at, ip_end, part, identification = _read_ipv6(data, at, end, wire_end, packet)
        end = min(end, ip_end)
        outer_slot = -1 if part == _WHOLE else _find_datagram(datagrams, packet, identification)
        packet.is_later_fragment = part == _LATER_FRAGMENT
        if part == _LATER_FRAGMENT:
            return _join_later_fragment(datagrams[outer_slot], packet, oddities)
        at = _read_transport(data, at, end, ip_end, packet, part)
        if part == _FIRST_FRAGMENT:
            _remember_first_fragment(datagrams[outer_slot], packet, oddities)
        if packet.protocol == TCP:
            return 1
        at, kind, tunnel_id = enter_tunnel(data, at, end, packet)
        if kind == NOTHING:
            return 1
    oddities[Oddity.TOO_DEEP.value] += 1
    return 1


@step
def _is_ip_header(data: Array, at: int, end: int, kind: int) -> bool:
    if kind != IPV4:
        return at + 40 <= end and u8(data, at) >> 4 == 6
    if at + 20 > end or not 0x45 <= u8(data, at) <= 0x4F:
        return False
    length = be16(data, at + 2)
    return length == 0 or length >= 4 * (u8(data, at) & 0x0F)


@step
def _note_tunnel(packet: Record, tunnel_id: int, depth: int) -> None:
    """Keep the innermost id, and the outermost endpoints, which are those that a sensor can vouch for."""
    if depth == 1:
        packet.tunnel_src_high, packet.tunnel_src_low = packet.src_high, packet.src_low
        packet.tunnel_dst_high, packet.tunnel_dst_low = packet.dst_high, packet.dst_low
    if tunnel_id >= 0 or depth == 1:
        packet.tunnel_id = tunnel_id
    if tunnel_id >= 0 and names_a_network(packet):
        packet.segment = tunnel_id


@step
def _read_ipv4(data: Array, at: int, wire_end: int, packet: Record) -> tuple[int, int, int, int]:
    packet.src_high = packet.dst_high = 0
    packet.src_low = IPV4_BASE | be32(data, at + 12)
    packet.dst_low = IPV4_BASE | be32(data, at + 16)
    packet.protocol = u8(data, at + 9)
    # Segmentation offload leaves the length at zero.
    packet.ip_bytes = be16(data, at + 2) or wire_end - at
    placing = be16(data, at + 6)
    part = _LATER_FRAGMENT if placing & 0x1FFF else _FIRST_FRAGMENT if placing & 0x2000 else _WHOLE
    return at + 4 * (u8(data, at) & 0x0F), at + packet.ip_bytes, part, be16(data, at + 4)


@step
def _read_ipv6(data: Array, at: int, end: int, wire_end: int, packet: Record) -> tuple[int, int, int, int]:
    packet.src_high, packet.src_low = be64(data, at + 8), be64(data, at + 16)
    packet.dst_high, packet.dst_low = be64(data, at + 24), be64(data, at + 32)
    packet.ip_bytes = 40 + (be16(data, at + 4) or wire_end - at - 40)
    ip_end, protocol, part, identification = at + packet.ip_bytes, u8(data, at + 6), _WHOLE, 0
    at += 40
    while at + 8 <= min(end, ip_end) and part != _LATER_FRAGMENT:
        if protocol in _IPV6_OPTION_HEADERS:
            length = 8 * (u8(data, at + 1) + 1)
        elif protocol == _AUTHENTICATION:
            length = 4 * (u8(data, at + 1) + 2)
        elif protocol == _IPV6_FRAGMENT:
            length, placing, identification = 8, be16(data, at + 2), be32(data, at + 4)
            part = _LATER_FRAGMENT if placing & 0xFFF8 else _FIRST_FRAGMENT if placing & 1 else _WHOLE
        else:
            break
        protocol = u8(data, at)
        at += length
    packet.protocol = protocol
    return at, ip_end, part, identification


@step
def _read_transport(data: Array, at: int, end: int, ip_end: int, packet: Record, part: int) -> int:
    """Read what the snap length left of the header, and return where the payload begins."""
    protocol, header_bytes, payload_bytes = packet.protocol, 0, 0
    packet.src_port = packet.dst_port = packet.window = packet.flags = 0
    packet.is_ssh = False
    if protocol in (TCP, UDP, SCTP) and at + 4 <= end:
        packet.src_port, packet.dst_port = be16(data, at), be16(data, at + 2)
    if protocol == TCP:
        header_bytes = 20
        if at + 14 <= end:
            header_bytes, packet.flags = max(u8(data, at + 12) >> 4 << 2, 20), u8(data, at + 13)
        if at + 16 <= end:
            packet.window = be16(data, at + 14)
            packet.number = be32(data, at + (4 if u8(data, at + 13) & SYN else 8))
        payload_bytes = ip_end - at - header_bytes
        packet.is_ssh = at + header_bytes + 4 <= end and be32(data, at + header_bytes) == _SSH_BANNER
    elif protocol == UDP:
        header_bytes = 8
        payload_bytes = (be16(data, at + 4) if part == _FIRST_FRAGMENT and at + 6 <= end else ip_end - at) - 8
    elif protocol in (ICMP, ICMPV6) and at < end:
        packet.flags = u8(data, at)
    packet.header_bytes, packet.payload_bytes = header_bytes, max(payload_bytes, 0)
    return at + header_bytes


@step
def _find_datagram(datagrams: Array, packet: Record, identification: int) -> int:
    key = np.uint64(identification)
    for word in (packet.src_high, packet.src_low, packet.dst_high, packet.dst_low):
        key = (key ^ key >> np.uint64(29) ^ word) * np.uint64(0x9E3779B97F4A7C15)
    slot = np.int64(key >> np.uint64(32)) % len(datagrams)
    datagram = datagrams[slot]
    if datagram.key != key or abs(packet.time_us - datagram.time_us) > _FRAGMENT_LIFE_US:
        datagram.key, datagram.early_bytes, datagram.early_count = key, 0, 0
        datagram.has_first = datagram.is_tunnel = False
    datagram.time_us = packet.time_us
    return slot


@step
def _remember_first_fragment(datagram: Record, packet: Record, oddities: Array) -> None:
    datagram.has_first = True
    datagram.src_port, datagram.dst_port, datagram.protocol = (
        packet.src_port,
        packet.dst_port,
        packet.protocol,
    )
    packet.ip_bytes += datagram.early_bytes
    oddities[Oddity.ORPHAN_FRAGMENT.value] -= datagram.early_count
    datagram.early_bytes = datagram.early_count = 0


@step
def _join_later_fragment(datagram: Record, packet: Record, oddities: Array) -> int:
    if not datagram.has_first:
        datagram.early_bytes = min(datagram.early_bytes + packet.ip_bytes, 2**30)
        datagram.early_count += 1
        oddities[Oddity.ORPHAN_FRAGMENT.value] += 1
        return 0
    packet.src_port, packet.dst_port, packet.protocol = (
        datagram.src_port,
        datagram.dst_port,
        datagram.protocol,
    )
    # The inner header of a tunnel's first fragment already gave the whole inner length.
    return 0 if datagram.is_tunnel else 1
