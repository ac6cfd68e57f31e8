import struct
import subprocess
from collections import Counter

import pytest

from flowwarden.errors import FlowwardenError
from tests.support import packets as p
from tests.support.tables import read

INNER = p.ip("10.0.0.1", "10.0.0.2", p.TCP, p.tcp(40000, 80, p.SYN, b"hello"))
FRAME = p.ethernet(INNER)
SEEN = ("10.0.0.1", 40000, "10.0.0.2", 80, 1, 45)


def only_flow(frames, link_type=1, **container):
    flows, _ = read(p.pcap([(10**15 + n, frame) for n, frame in enumerate(frames)], link_type, **container))
    assert len(flows) == 1
    return flows.row(0, named=True)


def key(flow):
    return tuple(flow[name] for name in ("src_ip", "src_port", "dst_ip", "dst_port", "src_packets", "src_bytes"))


def gre(kind, body, flags=0, fields=b""):
    return p.ip("10.9.0.1", "10.9.0.2", 47, struct.pack("!HH", flags, kind) + fields + body)


def geneve(kind, body):
    header = struct.pack("!BBHI", 3, 0, kind, 5 << 8) + bytes.fromhex("010801020000000000000001")
    return p.ip("10.9.0.1", "10.9.0.2", p.UDP, p.udp(1, 6081, header + body))


LINKS = {
    "padded ethernet": (1, FRAME + bytes(6)),
    "two vlans": (1, p.ethernet(bytes.fromhex("0001810000020800") + INNER, 0x88A8)),
    "mpls": (1, p.ethernet(bytes.fromhex("0001004000020140") + INNER, 0x8847)),
    "pppoe": (1, p.ethernet(bytes.fromhex("11000001002f0021") + INNER, 0x8864)),
    "snap": (1, p.ethernet(bytes.fromhex("aaaa030000000800") + INNER, 53)),
    "sll": (113, bytes(14) + b"\x08\x00" + INNER),
    "sll2": (276, b"\x08\x00" + bytes(18) + INNER),
    "nflog": (239, bytes.fromhex("020000000800010008000000") + struct.pack("<HH", 49, 9) + INNER),
    "raw": (101, INNER),
    "loopback": (0, b"\x02\0\0\0" + INNER),
}
TUNNELS = {
    "vxlan": (p.vxlan(FRAME, 77), 77),
    "geneve with options and no ethernet": (geneve(0x0800, INNER), 5),
    "vxlan inside geneve": (geneve(0x0800, p.vxlan(FRAME, 78, "10.8.0.1", "10.8.0.2")), 78),
    "gre with a key": (gre(0x0800, INNER, 0x2000, struct.pack("!I", 9)), 9),
    "erspan ii": (gre(0x88BE, FRAME, 0x1000, bytes(4) + bytes.fromhex("1000000c00000000")), 12),
    "erspan iii": (gre(0x22EB, FRAME, 0, bytes.fromhex("2000000d") + bytes(8)), 13),
    "ip in ip": (p.ip("10.9.0.1", "10.9.0.2", 4, INNER), None),
}


@pytest.mark.parametrize("name", LINKS)
def test_links(name):
    link_type, frame = LINKS[name]
    assert key(only_flow([frame], link_type)) == SEEN


@pytest.mark.parametrize("name", TUNNELS)
def test_tunnels_keep_their_id_and_outer_endpoints(name):
    packet, tunnel_id = TUNNELS[name]
    flow = only_flow([p.ethernet(packet)])
    assert (key(flow), flow["tunnel_id"], flow["tunnel_src_ip"]) == (SEEN, tunnel_id, "10.9.0.1")


def test_equal_addresses_in_two_virtual_networks_are_two_flows():
    flows, _ = read(p.pcap([(1, p.ethernet(p.vxlan(FRAME, network))) for network in (1, 2)]))
    assert flows["tunnel_id"].to_list() == [1, 2]


def test_junk_on_a_tunnel_port_stays_a_flow():
    assert only_flow([p.ethernet(p.vxlan(bytes(30), 1))])["dst_port"] == 4789


def test_nesting_has_a_limit():
    packet = INNER
    for _ in range(20):
        packet = p.ip("10.9.0.1", "10.9.0.2", 4, packet)
    flows, stats = read(p.pcap([(1, p.ethernet(packet))]))
    assert flows["protocol"].to_list() == [4]
    assert "too deeply" in next(iter(stats.skipped))


def test_ipv6_extension_headers():
    body = bytes([60, 0]) + bytes(6) + bytes([6, 1]) + bytes(14) + p.tcp(40000, 80, p.SYN)
    flow = only_flow([p.ethernet(p.ip("2001:db8::1", "2001:db8::2", 0, body))])
    assert key(flow) == ("2001:db8::1", 40000, "2001:db8::2", 80, 1, 84)


@pytest.mark.parametrize("step", [1, -1])
def test_a_fragmented_datagram_is_one_packet_with_all_its_bytes(step):
    whole = p.udp(5000, 53, bytes(1992))
    parts = [
        p.ip("10.0.0.1", "10.0.0.2", p.UDP, body, placing)
        for body, placing in [(whole[:1000], 0x2000), (whole[1000:], 125)]
    ]
    flow = only_flow([p.ethernet(part) for part in parts[::step]])
    assert (flow["dst_port"], flow["src_packets"], flow["src_bytes"], flow["src_payload_bytes"]) == (
        53,
        1,
        2040,
        1992,
    )


def test_a_snap_length_does_not_shrink_the_counts():
    assert key(only_flow([FRAME], snap=54)) == SEEN


def test_no_cut_of_any_frame_reads_past_it():
    """What follows a cut frame in the buffer must make no difference."""
    for link_type, frame in [*LINKS.values(), *((1, p.ethernet(packet)) for packet, _ in TUNNELS.values())]:
        results = []
        for filler in (b"\0", b"\x45", b"\xff"):
            frames = [(n * 10**9, piece) for n in range(len(frame)) for piece in (frame[:n], b"")]
            content = bytearray(p.pcap(frames, link_type))
            at = 24
            for _, piece in frames:
                if not piece:
                    content[at : at + 8] = filler * 8
                at += 16 + len(piece)
            results.append(read(bytes(content))[0])
        assert results[0].equals(results[1]) and results[0].equals(results[2])


def tshark_tcp_counts(tshark, paths):
    fields = ["frame.protocols", "ip.src", "ip.dst", "ipv6.src", "ipv6.dst"]
    for path in paths:
        arguments = [tshark, "-n", "-r", path, "-Y", "tcp && !icmp && !icmpv6", "-T", "fields"]
        shown = subprocess.run([*arguments, *(f"-e{name}" for name in fields)], capture_output=True, text=True).stdout
        counts = Counter()
        for layers, *addresses in (line.split("\t") for line in shown.splitlines()):
            below = [layer for layer in layers.split(":tcp")[0].split(":") if layer in ("ip", "ipv6")]
            pair = addresses[:2] if below[-1] == "ip" else addresses[2:]
            counts[tuple(every.split(",")[below.count(below[-1]) - 1] for every in pair)] += 1
        yield path, counts


@pytest.mark.parametrize("folder", ["applications", "link-and-tunnel", "pcapng-conformance"])
def test_tcp_counts_equal_tsharks(data, program, folder):
    paths = [
        path
        for path in (data / "captures" / folder).rglob("*")
        if "cap" in path.name and path.suffix not in (".csv", ".txt")
    ]
    assert len(paths) > 20
    for path, expected in tshark_tcp_counts(program("tshark"), paths):
        try:
            flows, _ = read(path)
        except FlowwardenError:
            assert path.stat().st_size == 0
            continue
        counts = Counter()
        for flow in flows.iter_rows(named=True):
            if flow["protocol"] == p.TCP:
                counts[flow["src_ip"], flow["dst_ip"]] += flow["src_packets"]
                counts[flow["dst_ip"], flow["src_ip"]] += flow["dst_packets"]
        assert +counts == expected, path.name
