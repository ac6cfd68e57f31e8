import io

import numpy as np
import polars as pl

from flowwarden.inputs.meter.containers import read_frames
from flowwarden.inputs.meter.meter import EVICTED, Decoder, Meter
from flowwarden.model.ingest_stats import IngestStats
from tests.support import packets as p
from tests.support import renderers, traffic
from tests.support.tables import read

SECOND_US = 10**6


def exchange(*steps):
    """Each step is (seconds, from the client, flags)."""
    frames = []
    for seconds, out, flags in steps:
        hosts, ports = ("10.0.0.1", "10.0.0.2")[:: 1 if out else -1], (40000, 8080)[:: 1 if out else -1]
        frames.append((int(seconds * SECOND_US), p.ethernet(p.ip(*hosts, p.TCP, p.tcp(*ports, flags)))))
    return p.pcap(frames)


OPENING = [(0, True, p.SYN), (0.1, False, p.SYN | p.ACK), (0.2, True, p.ACK)]


def decoded(content):
    return np.concatenate(list(Decoder(IngestStats()).decode(read_frames(io.BytesIO(content)))))


def metered(packets, piece, **options):
    meter = Meter(stats := IngestStats(), **options)
    batches = [batch for at in range(0, len(packets), piece) for batch in meter.add(packets[at : at + piece])]
    return pl.concat(batch.frame for batch in [*batches, *meter.flush()]).sort("start", "src_port"), stats


def test_a_long_connection_goes_on_in_a_second_flow_with_the_same_opener():
    flows, _ = read(exchange(*OPENING, (130, False, p.ACK), (131, True, p.ACK)))
    assert flows.select("src_ip", "first", "outcome").rows() == [
        ("10.0.0.1", True, "answered"),
        ("10.0.0.1", False, "answered"),
    ]
    assert flows["opened"].n_unique() == 1


def test_the_close_belongs_to_its_flow_and_the_next_syn_starts_another():
    closing = [(1, True, p.FIN | p.ACK), (1.1, False, p.FIN | p.ACK), (1.2, True, p.ACK)]
    flows, _ = read(exchange(*OPENING, *closing, (5, True, p.SYN), (5.1, False, p.RST | p.ACK)))
    assert flows.select("src_packets", "dst_packets", "outcome").rows() == [
        (4, 2, "answered"),
        (1, 1, "refused"),
    ]


def test_a_flow_that_opens_with_syn_ack_is_reversed():
    flows, _ = read(exchange(*OPENING[1:]))
    assert flows.select("src_ip", "outcome").rows() == [("10.0.0.1", "midstream")]


def test_batch_size_and_table_size_change_nothing_while_nothing_is_evicted():
    packets = decoded(renderers.capture(traffic.browsing(flows=300, hours=5)))
    whole, _ = metered(packets, len(packets))
    for piece, size in [(7, 2**20), (1000, 32)]:
        flows, stats = metered(packets, piece, max_open_flows=size)
        assert flows.equals(whole) and not stats.skipped


def test_a_full_table_evicts_and_counts_but_loses_no_packet():
    flows, stats = metered(decoded(renderers.capture(traffic.flood(attempts=500))), 100, max_open_flows=64)
    assert flows["src_packets"].sum() == 500 and 400 < stats.skipped[EVICTED] < 500


def test_an_open_flow_can_be_looked_at_and_goes_on():
    packets, meter = decoded(exchange(*OPENING, (20, True, p.ACK), (21, False, p.ACK))), Meter(IngestStats())
    parts = [*meter.add(packets[:3]), *meter.open_flows(-1), *meter.open_flows(SECOND_US), *meter.add(packets[3:])]
    assert list(meter.tick(3000 * SECOND_US)) == []
    flows = pl.concat([part.frame for part in [*parts, *meter.tick(4000 * SECOND_US)]], how="diagonal")
    assert flows.select("first", "final", "ongoing", "src_packets", "dst_packets").rows() == [
        (True, False, True, 2, 1),
        (True, True, None, 3, 2),
    ]


def test_a_blindly_forged_acknowledgement_is_no_handshake():
    def handshake(server_sequence):
        ends = [("10.0.0.1", "10.0.0.2", 40000, 22), ("10.0.0.2", "10.0.0.1", 22, 40000)]
        steps = [(0, p.SYN, 1), (1, p.SYN | p.ACK, server_sequence), (0, p.ACK, 2)]
        frames = [
            (at, p.ethernet(p.ip(*ends[way][:2], p.TCP, p.tcp(*ends[way][2:], flags, sequence=sequence))))
            for at, (way, flags, sequence) in enumerate(steps)
        ]
        return read(p.pcap(frames))[0]["handshake"].item()

    # The made-up client always acknowledges 1.
    assert handshake(server_sequence=0) and not handshake(server_sequence=12345)


def test_one_packet_from_the_far_future_does_not_move_the_clock():
    meter = Meter(IngestStats())
    list(meter.add(decoded(exchange(*OPENING, (4 * 10**9, True, p.ACK)))))
    assert meter.clock_us < SECOND_US
