"""Tunnel headers. Each function gives the inner position, the EtherType there, and the tunnel's id."""

from flowwarden.inputs.meter.links import ETHERNET, IPV4, IPV6, MPLS, NOTHING, ip_by_version
from flowwarden.inputs.meter.records import UNNUMBERED_TUNNEL, be16, be32, u8
from flowwarden.kernels import Array, Record, step
from flowwarden.model.flow import UDP

_IP_IN_IP, _IPV6_IN_IP, _GRE = 4, 41, 47
_VXLAN_PORTS = (4789, 8472)
_VXLAN_GPE_PORT, _GENEVE_PORT, _GTP_PORT, _GRE_PORT, _MPLS_PORT = 4790, 6081, 2152, 4754, 6635
_ERSPAN, _ERSPAN_III = 0x88BE, 0x22EB
_GTP_USER_DATA = 0xFF


@step
def enter_tunnel(data: Array, at: int, end: int, packet: Record) -> tuple[int, int, int]:
    """Look into the payload of `packet`, which begins at `at`."""
    protocol, port = packet.protocol, packet.dst_port
    if at + 8 > end:
        return at, NOTHING, UNNUMBERED_TUNNEL
    if protocol == _IP_IN_IP:
        return at, IPV4, UNNUMBERED_TUNNEL
    if protocol == _IPV6_IN_IP:
        return at, IPV6, UNNUMBERED_TUNNEL
    if protocol == _GRE or (protocol == UDP and port == _GRE_PORT):
        return _enter_gre(data, at, end)
    if protocol == UDP:
        first = u8(data, at)
        if port in _VXLAN_PORTS and first & 0x08:
            return at + 8, ETHERNET, be32(data, at + 4) >> 8
        if port == _VXLAN_GPE_PORT and first & 0x08:
            is_ip = first & 0x04 and u8(data, at + 3) <= 2
            return at + 8, ip_by_version(data, at + 8, end) if is_ip else ETHERNET, be32(data, at + 4) >> 8
        if port == _GENEVE_PORT and first >> 6 == 0:
            return at + 8 + 4 * (first & 0x3F), be16(data, at + 2), be32(data, at + 4) >> 8
        if port == _GTP_PORT and first >> 4 == 3 and u8(data, at + 1) == _GTP_USER_DATA:
            return _enter_gtp(data, at, end)
        if port == _MPLS_PORT:
            return at, MPLS, UNNUMBERED_TUNNEL
    return at, NOTHING, UNNUMBERED_TUNNEL


@step
def names_a_network(packet: Record) -> bool:
    """Whether the tunnel's id is a virtual network. Other ids may differ between a flow's directions."""
    return packet.protocol == UDP and packet.dst_port != _GTP_PORT and packet.dst_port != _GRE_PORT


@step
def _enter_gre(data: Array, at: int, end: int) -> tuple[int, int, int]:
    flags, kind, tunnel_id = be16(data, at), be16(data, at + 2), UNNUMBERED_TUNNEL
    at += 8 if flags & 0xC000 else 4  # checksum
    if flags & 0x2000 and at + 4 <= end:
        at, tunnel_id = at + 4, be32(data, at)
    numbered = flags & 0x1000
    at += (4 if numbered else 0) + (4 if flags & 0x0080 else 0)  # sequence, acknowledgement
    if kind == _ERSPAN and not numbered:
        return at, ETHERNET, tunnel_id
    if kind in (_ERSPAN, _ERSPAN_III) and at + 12 <= end:
        length = 8 if kind == _ERSPAN else 20 if u8(data, at + 11) & 1 else 12
        return at + length, ETHERNET, be16(data, at + 2) & 0x3FF
    return at, kind, tunnel_id


@step
def _enter_gtp(data: Array, at: int, end: int) -> tuple[int, int, int]:
    flags, tunnel_id = u8(data, at), be32(data, at + 4)
    at += 12 if flags & 0x07 else 8
    # The last byte of each header says whether an extension follows.
    while flags & 0x04 and at < end and u8(data, at - 1):
        if u8(data, at) == 0:
            return at, NOTHING, tunnel_id
        at += 4 * u8(data, at)
    return at, ip_by_version(data, at, end), tunnel_id
