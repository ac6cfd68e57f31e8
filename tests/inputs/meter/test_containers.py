import gzip
import random

import pytest

from flowwarden.errors import FlowwardenError
from tests.support import packets, renderers, traffic
from tests.support.tables import read

FRAMES = renderers.frames(traffic.browsing(flows=10))


@pytest.mark.parametrize(
    "content",
    [
        packets.pcap(FRAMES, order=">"),
        packets.pcap(FRAMES, nanoseconds=True),
        packets.pcap(FRAMES, order=">", nanoseconds=True),
        packets.pcapng(FRAMES),
        packets.pcapng(FRAMES, order=">", digits=9),
        packets.pcapng(FRAMES[:40], order=">") + packets.pcapng(FRAMES[40:], digits=9),
        gzip.compress(packets.pcap(FRAMES)),
    ],
    ids=["big-endian", "nanoseconds", "both", "pcapng", "pcapng big-endian", "two sections", "gzip"],
)
def test_every_container_gives_the_same_flows(content):
    assert read(content)[0].equals(read(packets.pcap(FRAMES))[0])


@pytest.mark.parametrize("write", [packets.pcap, packets.pcapng])
def test_a_cut_capture_gives_the_flows_up_to_the_cut(write):
    chance = random.Random(0)
    for whole in chance.sample(range(1, len(FRAMES)), 8):
        flows, stats = read(write(FRAMES)[: len(write(FRAMES[:whole])) + chance.randint(1, 50)])
        assert flows.equals(read(write(FRAMES[:whole]))[0])
        assert "cut off" in stats.unreadable[0]


def test_a_cut_gzip_gives_what_it_holds():
    content = gzip.compress(packets.pcap(FRAMES))
    flows, stats = read(content[: len(content) // 2])
    assert len(flows) > 2 and "cut off" in stats.unreadable[0]


def test_an_absurd_length_is_damage():
    with pytest.raises(FlowwardenError, match="damaged at byte 24"):
        read(packets.pcap([]) + b"\xff" * 64)


def test_rotated_captures_are_one_recording_in_any_order(tmp_path):
    for name, frames in [("b.pcap", FRAMES[:45]), ("a.pcap", FRAMES[45:])]:
        (tmp_path / name).write_bytes(packets.pcap(frames))
    assert read(tmp_path)[0].equals(read(packets.pcap(FRAMES))[0])


def test_captures_larger_than_the_buffer():
    frames = renderers.frames(traffic.browsing(flows=400))
    for content in (packets.pcap(frames), packets.pcapng(frames)):
        flows, _ = read(content)
        assert len(content) > 2**22 and flows["src_packets"].sum() + flows["dst_packets"].sum() == len(frames)
