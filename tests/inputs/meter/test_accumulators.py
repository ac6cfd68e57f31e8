"""The statistics, against a plain computation from the definitions."""

import random
from itertools import groupby, pairwise
from statistics import mean, stdev

import pytest

from flowwarden.model.statistics import STATISTIC_UNITS
from tests.support import packets as p
from tests.support.tables import read


def conversation(seed):
    """(microseconds, is forward, flags, payload bytes, header bytes, window) for each packet."""
    chance, time_us, forward = random.Random(seed), 0, True
    sent = [(0, True, p.SYN, chance.choice([0, 9]), 40, 64240)]
    for _ in range(chance.choice([0, 1, 2, 40, 40])):
        time_us += chance.choices([chance.randint(0, 3000), 1_500_000, 5_200_000], [20, 2, 1])[0]
        forward ^= chance.random() < 0.25
        flags = p.ACK | chance.choice([0, 0, p.PSH, p.URG, 64, 128])
        sent.append(
            (
                time_us,
                forward,
                flags,
                chance.choice([0, 1, 700, 1400]),
                chance.choice([20, 32]),
                chance.choice([0, 501, 99]),
            )
        )
    return sent


def moments(name, values):
    found = {"max": max, "min": min, "mean": mean, "std": lambda v: stdev(v) if len(v) > 1 else 0}
    return {f"{name}_{moment}": function(values) if values else 0 for moment, function in found.items()}


def over(above, below):
    return above / below if below else 0


def bulks(sent, forward):
    runs = []
    for way, burst in groupby((packet for packet in sent if packet[3]), key=lambda packet: packet[1]):
        runs.append([])
        for packet in burst if way == forward else []:
            if runs[-1] and packet[0] - runs[-1][-1][0] > 10**6:
                runs.append([])
            runs[-1].append(packet)
    return [run for run in runs if len(run) >= 4]


def expected_statistics(sent):
    times, sizes = [packet[0] for packet in sent], [packet[3] for packet in sent]
    gaps, seconds = [b - a for a, b in pairwise(times)], times[-1] / 1e6
    pauses = [(a, b) for a, b in pairwise(times) if b - a > 5 * 10**6]
    spans = [end - begin for begin, (end, _) in zip([0] + [b for _, b in pauses], pauses, strict=False)]
    found = {
        "flow_duration": times[-1],
        **moments("flow_iat", gaps),
        **moments("packet_length", sizes),
        **moments("active", [span for span in spans if span]),
        **moments("idle", [b - a for a, b in pauses]),
        "packet_length_variance": moments("x", sizes)["x_std"] ** 2,
        "average_packet_size": mean(sizes),
        "flow_bytes_per_s": over(sum(sizes), seconds),
        "flow_packets_per_s": over(len(sent), seconds),
        "down_up_ratio": sum(not packet[1] for packet in sent) / sum(packet[1] for packet in sent),
        "fwd_act_data_packets": sum(packet[1] and packet[3] > 0 for packet in sent[1:]),
        "fwd_segment_size_min": min(packet[4] for packet in sent if packet[1]),
    }
    for bit, flag in enumerate(["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"]):
        found[f"{flag}_flag_count"] = sum(packet[2] >> bit & 1 for packet in sent)
    subflows = sum(gap > 10**6 for gap in gaps)
    for way, forward in [("fwd", True), ("bwd", False)]:
        own = [packet for packet in sent if packet[1] == forward]
        payloads, own_gaps, runs = (
            [packet[3] for packet in own],
            [b[0] - a[0] for a, b in pairwise(own)],
            bulks(sent, forward),
        )
        bulk_bytes = sum(packet[3] for run in runs for packet in run)
        found |= {
            **moments(f"{way}_packet_length", payloads),
            **moments(f"{way}_iat", own_gaps),
            **{
                f"{way}_{name}_flags": sum(bool(packet[2] & bit) for packet in own)
                for name, bit in [("psh", p.PSH), ("urg", p.URG), ("rst", p.RST)]
            },
            f"{way}_iat_total": sum(own_gaps),
            f"total_{way}_packets": len(own),
            f"total_{way}_length": sum(payloads),
            f"{way}_header_length": sum(packet[4] for packet in own),
            f"{way}_packets_per_s": over(len(own), seconds),
            f"{way}_segment_size_avg": over(sum(payloads), len(own)),
            f"{way}_init_win_bytes": next((packet[5] for packet in own if packet[5]), 0),
            f"{way}_bytes_per_bulk": int(over(bulk_bytes, len(runs))),
            f"{way}_packets_per_bulk": int(over(sum(map(len, runs)), len(runs))),
            f"{way}_bulk_rate_avg": int(over(bulk_bytes * 10**6, sum(run[-1][0] - run[0][0] for run in runs))),
            f"subflow_{way}_packets": over(len(own), subflows),
            f"subflow_{way}_bytes": over(sum(payloads), subflows),
        }
    return found


def test_statistics_match_a_plain_computation():
    frames = []
    for seed in range(60):
        for time_us, forward, flags, size, header, window in conversation(seed):
            hosts, ports = (
                ("10.0.0.1", "10.0.0.2")[:: 1 if forward else -1],
                (2000 + seed, 80)[:: 1 if forward else -1],
            )
            segment = p.tcp(*ports, flags, bytes(size), window, bytes(header - 20))
            frames.append((17 * 10**14 + time_us, p.ethernet(p.ip(*hosts, p.TCP, segment))))
    flows, _ = read(p.pcap(sorted(frames, key=lambda frame: frame[0])))
    assert len(flows) == 60 and flows["fwd_bytes_per_bulk"].max() > 0 and flows["active_max"].max() > 0
    for flow in flows.iter_rows(named=True):
        measured = {name: flow[name] for name in STATISTIC_UNITS}
        assert measured == pytest.approx(expected_statistics(conversation(flow["src_port"] - 2000)), rel=1e-9, abs=1e-6)
