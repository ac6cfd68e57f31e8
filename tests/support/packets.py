"""Packets and capture files, built byte by byte."""

import ipaddress
import struct

FIN, SYN, RST, PSH, ACK, URG = 1, 2, 4, 8, 16, 32
TCP, UDP, ICMP = 6, 17, 1


def tcp(src_port, dst_port, flags, payload=b"", window=1000, options=b"", sequence=1):
    offset = (20 + len(options)) << 2
    return struct.pack("!HHIIBBHHH", src_port, dst_port, sequence, 1, offset, flags, window, 0, 0) + options + payload


def udp(src_port, dst_port, payload=b""):
    return struct.pack("!HHHH", src_port, dst_port, 8 + len(payload), 0) + payload


def ip(src, dst, protocol, body, placing=0, identification=1):
    src, dst = ipaddress.ip_address(src), ipaddress.ip_address(dst)
    if src.version == 6:
        return struct.pack("!IHBB", 6 << 28, len(body), protocol, 64) + src.packed + dst.packed + body
    header = struct.pack("!BBHHHBBH", 0x45, 0, 20 + len(body), identification, placing, 64, protocol, 0)
    return header + src.packed + dst.packed + body


def ethernet(body, kind=None):
    kind = kind or (0x86DD if body[0] >> 4 == 6 else 0x0800)
    return bytes.fromhex("020000000001020000000002") + struct.pack("!H", kind) + body


def vxlan(frame, network, src="10.9.0.1", dst="10.9.0.2"):
    return ip(src, dst, UDP, udp(50000, 4789, struct.pack("!II", 8 << 24, network << 8) + frame))


def pcap(frames, link_type=1, order="<", nanoseconds=False, snap=None):
    """`frames` are (microseconds, bytes)."""
    parts = [struct.pack(order + "IHHIIII", 0xA1B23C4D if nanoseconds else 0xA1B2C3D4, 2, 4, 0, 0, 65535, link_type)]
    for time_us, frame in frames:
        fraction = time_us % 10**6 * (1000 if nanoseconds else 1)
        parts += [
            struct.pack(order + "IIII", time_us // 10**6, fraction, len(frame[:snap]), len(frame)),
            frame[:snap],
        ]
    return b"".join(parts)


def pcapng(frames, order="<", digits=6):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack(order + "II", kind, len(body) + 12) + body + struct.pack(order + "I", len(body) + 12)

    parts = [
        block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1)),
        block(1, struct.pack(order + "HHIHHB3xI", 1, 0, 0, 9, 1, digits, 0)),
    ]
    for time_us, frame in frames:
        ticks = time_us * 10 ** (digits - 6)
        parts.append(block(6, struct.pack(order + "5I", 0, *divmod(ticks, 2**32), len(frame), len(frame)) + frame))
    return b"".join(parts)
