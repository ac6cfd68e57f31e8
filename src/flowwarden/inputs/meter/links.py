"""The layers below IP. Each function gives the next position and what lies there, as an EtherType."""

from flowwarden.inputs.meter.records import be16, le16, u8
from flowwarden.kernels import Array, step

IPV4, IPV6, ETHERNET, PPP, MPLS = 0x0800, 0x86DD, 0x6558, 0x880B, 0x8847
NOTHING, UNKNOWN_LINK = -1, -2
_VLAN_TYPES = (0x8100, 0x88A8, 0x9100)
_MPLS_MULTICAST, _PPPOE_SESSION, _JUMBO_LLC, _VN_TAG = 0x8848, 0x8864, 0x8870, 0x8926
_LARGEST_802_3_LENGTH = 1500
_MAX_SHIMS = 32

# Link types, as tcpdump.org numbers them.
LINK_ETHERNET, LINK_RAW = 1, 101
_LOOPBACK_LINKS = (0, 108)
_RAW_LINKS = (12, 14, LINK_RAW, 228, 229)
_PPP_LINKS = (9, 50)
_PPPOE_LINK, _CISCO_HDLC, _SLL, _NFLOG, _SLL2 = 51, 104, 113, 239, 276
_NFLOG_PAYLOAD = 9


@step
def ip_by_version(data: Array, at: int, end: int) -> int:
    version = u8(data, at) >> 4 if at < end else 0
    return IPV4 if version == 4 else IPV6 if version == 6 else NOTHING


@step
def enter_link(data: Array, at: int, end: int, link_type: int) -> tuple[int, int]:
    if link_type == LINK_ETHERNET:
        return at, ETHERNET
    if link_type in _RAW_LINKS:
        return at, ip_by_version(data, at, end)
    if link_type in _LOOPBACK_LINKS:
        return at + 4, ip_by_version(data, at + 4, end)
    if link_type == _SLL:
        return at + 16, be16(data, at + 14) if at + 16 <= end else NOTHING
    if link_type == _SLL2:
        return at + 20, be16(data, at) if at + 20 <= end else NOTHING
    if link_type == _CISCO_HDLC:
        return at + 4, be16(data, at + 2) if at + 4 <= end else NOTHING
    if link_type in _PPP_LINKS:
        return at, PPP
    if link_type == _PPPOE_LINK:
        return at, _PPPOE_SESSION
    if link_type == _NFLOG:
        return _enter_nflog(data, at + 4, end)
    return at, UNKNOWN_LINK


@step
def _enter_nflog(data: Array, at: int, end: int) -> tuple[int, int]:
    while at + 4 <= end:
        # Attributes are in the capturing host's byte order, which shows in their small type numbers.
        big_endian = u8(data, at + 2) == 0
        length = be16(data, at) if big_endian else le16(data, at)
        if u8(data, at + 3 if big_endian else at + 2) == _NFLOG_PAYLOAD:
            return at + 4, ip_by_version(data, at + 4, end)
        if length < 4:
            break
        at += (length + 3) & ~3
    return at, NOTHING


@step
def find_ip(data: Array, at: int, end: int, kind: int) -> tuple[int, int]:
    """Step over Ethernet, VLAN tags, LLC, MPLS labels and PPP."""
    for _ in range(_MAX_SHIMS):
        if kind == ETHERNET and at + 14 <= end:
            at, kind = at + 14, be16(data, at + 12)
        if kind in (IPV4, IPV6):
            return at, kind
        if kind < 0 or at + 8 > end:
            break
        if kind in _VLAN_TYPES:
            at, kind = at + 4, be16(data, at + 2)
        elif kind == _VN_TAG:
            at, kind = at + 6, be16(data, at + 4)
        elif kind in (MPLS, _MPLS_MULTICAST):
            at, kind = _after_mpls_label(data, at, end)
        elif kind == _PPPOE_SESSION:
            at, kind = at + 6, PPP
        elif kind == PPP:
            at, kind = _after_ppp(data, at)
        elif (kind <= _LARGEST_802_3_LENGTH or kind == _JUMBO_LLC) and be16(data, at) == 0xAAAA:
            at, kind = at + 8, be16(data, at + 6)
        elif kind != ETHERNET:
            break
    return at, NOTHING


@step
def _after_mpls_label(data: Array, at: int, end: int) -> tuple[int, int]:
    if not u8(data, at + 2) & 1:
        return at + 4, MPLS
    # Nothing names what the last label carries. A first nibble of 0 is a pseudowire's control word.
    if u8(data, at + 4) >> 4 == 0:
        return at + 8, ETHERNET
    return at + 4, ip_by_version(data, at + 4, end)


@step
def _after_ppp(data: Array, at: int) -> tuple[int, int]:
    if be16(data, at) == 0xFF03:
        at += 2
    shortened = u8(data, at) & 1
    protocol = u8(data, at) if shortened else be16(data, at)
    kind = IPV4 if protocol == 0x21 else IPV6 if protocol == 0x57 else MPLS if protocol == 0x281 else NOTHING
    return at + 2 - shortened, kind
