"""Large captures: real traffic repeated under other addresses, and some unfriendly shapes."""

import struct

import numba
import numpy as np

from benchmarks.common import data_folder, made
from flowwarden.inputs.meter.containers import read_frames

_HEADER = struct.pack("<IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1)
_START_US, _SPAN_US, _LONGEST_GAP_US = 1_767_225_600 * 10**6, 3600 * 10**6, 5 * 10**6
# Without a cap, a few long downloads would be most of the packets.
_MOST_PACKETS_A_CAPTURE = 900
# Where the second and third bytes of each address lie, after an Ethernet header.
_ADDRESS_BYTES = {b"\x08\x00": (27, 31), b"\x86\xdd": (26, 42)}


def _real_frames():
    """Frames, the places of their addresses, their times, and the capture that each is from."""
    rows = []
    for number, path in enumerate(sorted((data_folder() / "captures/applications").glob("*.pcap*"))):
        with path.open("rb") as file:
            frames = [
                (int(frame["time_us"]), data[frame["start"] : frame["end"]].tobytes())
                for data, run in read_frames(file)
                for frame in run[run["link_type"] == 1]
            ]
        frames = [entry for entry in frames if entry[1][12:14] in _ADDRESS_BYTES][:_MOST_PACKETS_A_CAPTURE]
        # Some captures span years.
        times = np.cumsum(np.diff([time_us for time_us, _ in frames], prepend=0).clip(0, _LONGEST_GAP_US))
        rows += [
            (frame, _ADDRESS_BYTES[frame[12:14]], at, number) for (_, frame), at in zip(frames, times, strict=True)
        ]
    return zip(*rows, strict=True)


@numba.njit
def _records(pool, starts, places, chosen, copies, times_us):
    out = np.empty((starts[chosen + 1] - starts[chosen] + 16).sum(), np.uint8)
    at = 0
    for frame, copy, time_us in zip(chosen, copies, times_us):  # noqa: B905
        size = starts[frame + 1] - starts[frame]
        out[at : at + 16] = np.array([time_us // 10**6, time_us % 10**6, size, size], np.uint32).view(np.uint8)
        out[at + 16 : at + 16 + size] = pool[starts[frame] : starts[frame + 1]]
        for place in places[frame]:
            for byte in range(3):
                out[at + 16 + place + byte] ^= copy >> 8 * byte & 0xFF
        at += 16 + size
    return out


def _write(path, frames, places, chosen, copies, times_us):
    pool, starts = np.frombuffer(b"".join(frames), np.uint8), np.cumsum([0, *map(len, frames)])
    with path.open("wb") as file:
        file.write(_HEADER)
        for piece in np.array_split(np.argsort(times_us, kind="stable"), 50):
            file.write(_records(pool, starts, np.array(places), chosen[piece], copies[piece], times_us[piece]))


def _in_vxlan(frame):
    ip = struct.pack("!BBHIBBH4B4B", 0x45, 0, len(frame) + 36, 0, 64, 17, 0, 10, 9, 0, 1, 10, 9, 0, 2)
    return frame[:12] + b"\x08\x00" + ip + struct.pack("!4HII", 50000, 4789, len(frame) + 16, 0, 8 << 24, 256) + frame


def _as_ipv6(frame):
    if frame[12:14] != b"\x08\x00":
        return frame
    body = frame[14 + 4 * (frame[14] & 15) : 14 + int.from_bytes(frame[16:18])]
    addresses = b"".join(b"\x20\x01\x0d\xb8" + bytes(8) + frame[at : at + 4] for at in (26, 30))
    return frame[:12] + b"\x86\xdd" + struct.pack("!IHBB", 6 << 28, len(body), frame[23], 64) + addresses + body


def real_traffic(packets, shape="plain"):
    def make(path):
        frames, places, times_us, captures = _real_frames()
        if shape == "vxlan":
            frames, places = list(map(_in_vxlan, frames)), np.array(places) + 50
        if shape == "ipv6":
            frames, places = list(map(_as_ipv6, frames)), [_ADDRESS_BYTES[b"\x86\xdd"]] * len(frames)
        copies, chosen = np.divmod(np.arange(packets), len(frames))
        offsets_us = np.random.default_rng(0).integers(_SPAN_US, size=(copies[-1] + 1, max(captures) + 1))
        times = _START_US + np.array(times_us)[chosen] + offsets_us[copies, np.array(captures)[chosen]]
        _write(path, frames, places, chosen, copies, times)

    return made(f"real-{shape}-{packets}.pcap", make)


def bare_packets(packets, shape):
    """`one flow`; or a flow for each packet, from `many sources` or to `many targets`."""

    def make(path):
        ip = struct.pack("!BBHIBBH4B4B", 0x45, 0, 40, 0, 64, 6, 0, 198, 18, 0, 1, 10, 0, 0, 5)
        flags = 0x10 if shape == "one flow" else 0x02
        frame = bytes(12) + b"\x08\x00" + ip + struct.pack("!HHIIBBHI", 40000, 443, 1, 0, 0x50, flags, 1000, 0)
        numbers = np.arange(packets)
        copies = numbers * 0 if shape == "one flow" else numbers % 1_000_000
        place = 31 if shape == "many targets" else 27
        _write(path, [frame], [(place,)], numbers * 0, copies, _START_US + numbers * (_SPAN_US // packets))

    return made(f"{shape.replace(' ', '-')}-{packets}.pcap", make)
