"""The records that pass between the meter's kernels, and reading integers from bytes."""

from enum import IntEnum

import numpy as np

from flowwarden.kernels import Array, step

# Where one captured frame lies in a buffer. `cut_bytes` is what the snap length removed.
FRAME = np.dtype(
    [("time_us", "i8"), ("start", "i4"), ("end", "i4"), ("cut_bytes", "i4"), ("link_type", "i4")], align=True
)

ENDPOINTS = [("src_high", "u8"), ("src_low", "u8"), ("dst_high", "u8"), ("dst_low", "u8")]
TUNNEL_ENDPOINTS = [(f"tunnel_{name}", kind) for name, kind in ENDPOINTS]
NO_TUNNEL, UNNUMBERED_TUNNEL = -2, -1

PACKET = np.dtype(
    [
        ("time_us", "i8"),
        *ENDPOINTS,
        ("tunnel_id", "i8"),
        ("segment", "u4"),  # the virtual network: equal addresses in two of them are different hosts
        ("number", "u4"),  # a SYN's sequence number, or what another TCP segment acknowledges
        ("ip_bytes", "i4"),
        ("payload_bytes", "i4"),
        ("src_port", "u2"),
        ("dst_port", "u2"),
        ("window", "u2"),
        ("protocol", "u1"),
        ("flags", "u1"),  # TCP flags, or the ICMP type
        ("header_bytes", "u1"),
        ("is_ssh", "?"),
        ("is_later_fragment", "?"),
        *TUNNEL_ENDPOINTS,
    ],
    align=True,
)


class Oddity(IntEnum):
    """Why a frame is in no flow."""

    NOT_IP = 0
    MALFORMED = 1
    UNKNOWN_LINK = 2
    ORPHAN_FRAGMENT = 3
    TOO_DEEP = 4


ODDITY_REASONS = {
    Oddity.NOT_IP: "frames that are not IP",
    Oddity.MALFORMED: "frames with a broken or cut IP header",
    Oddity.UNKNOWN_LINK: "frames of an unsupported link type",
    Oddity.ORPHAN_FRAGMENT: "fragments without their first part",
    Oddity.TOO_DEEP: "packets nested too deeply, counted as their outer tunnel",
}


# Callers check the bounds: Numba does not.
@step
def u8(data: Array, at: int) -> int:
    return np.int64(data[np.uint64(at)])


@step
def be16(data: Array, at: int) -> int:
    return u8(data, at) << 8 | u8(data, at + 1)


@step
def be32(data: Array, at: int) -> int:
    return be16(data, at) << 16 | be16(data, at + 2)


@step
def be64(data: Array, at: int) -> int:
    return be32(data, at) << 32 | be32(data, at + 4)


@step
def le16(data: Array, at: int) -> int:
    return u8(data, at + 1) << 8 | u8(data, at)


@step
def le32(data: Array, at: int) -> int:
    return le16(data, at + 2) << 16 | le16(data, at)


@step
def u16(data: Array, at: int, big_endian: bool) -> int:
    return be16(data, at) if big_endian else le16(data, at)


@step
def u32(data: Array, at: int, big_endian: bool) -> int:
    return be32(data, at) if big_endian else le32(data, at)
