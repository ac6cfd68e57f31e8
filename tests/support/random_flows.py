"""Seeded flows for `references.contacts`, with sizes and times around every limit that a verdict rests on."""

import random

import numpy as np
import polars as pl

from flowwarden.model.addresses import to_number
from flowwarden.model.flow import COMMON_COLUMNS, OPTIONAL_COLUMNS, OUTCOME, TCP, UDP, FlowBatch, Increments

MIDNIGHT_US = 1_767_225_600 * 10**6
TUNNEL = to_number("10.9.9.9")
_TYPES = COMMON_COLUMNS | OPTIONAL_COLUMNS | {"ongoing": pl.Boolean}
_ADDRESSES = [to_number(text) for text in "10.0.0.5 10.0.0.9 203.0.113.7 fd00::1 2001:db8::1 224.0.0.1".split()]
_SENT_BYTES = [0, 0, 12, 28, 200, 1100, 1600, 2200, 2900, 4000, 15_000]
_RECEIVED_BYTES = [0, 0, 200, 1500, 1600, 2150, 2600, 3200, 3700, 6000, 15_000]
_PACKETS = [0, 1, 9, 10, 12, 16, 17, 19]
_DURATIONS_S = [0, 0, 1, 1, 5, 5, 10, 60, 120, 180, 600]


def random_flows(seed, count, optional=(), null_share=0.05, span_s=300):
    """They begin around a midnight. Of the optional columns they have those named."""
    chance = random.Random(seed)
    names = [*COMMON_COLUMNS, *optional]
    flows = [_flow(chance, span_s) for _ in range(count)]
    return [{name: None if chance.random() < null_share else flow[name] for name in names} for flow in flows]


def _flow(chance, span_s):
    def near(values, rare=()):
        return max(chance.choice(rare if rare and chance.random() < 0.02 else values) + chance.randint(-1, 1), 0)

    start = MIDNIGHT_US + chance.randint(-span_s, span_s) // 20 * 20 * 10**6 + chance.choice([0, 0, 1, 7_654_321])
    flow = {
        "start": start,
        "end": start + near(_DURATIONS_S, [3600, 5000, 100_000, 4 * 10**6, 10**9]) * 10**6 + chance.choice([0, 500]),
        "opened": start - chance.choice([0, 0, 0, 4, 7000]) * 10**6,
        "dst_port": chance.choice([22, 22, 22, 2222, 80, 3389, 5900]),
        "src_port": chance.randint(40_000, 40_005),
        "protocol": chance.choice([TCP] * 7 + [UDP]),
        "outcome": chance.choice(["answered"] * 9 + OUTCOME.categories.to_list()),
        "service": chance.choice(["ssh", "http", None]),
        "resolution_s": chance.choice([0, 0, 1, 60, 600]),
        "tunnel_src_ip": chance.choice([None, TUNNEL, TUNNEL + 1]),
        "handshake": chance.random() < 0.7,
        "first": chance.random() < 0.9,
        "ongoing": chance.random() < 0.1,
        "vpc_id": chance.choice(["vpc-b", "vpc-a", None]),
        "account_id": chance.choice(["1111", None]),
        "interface_id": chance.choice(["eni-1", "eni-2", None]),
    }
    for side, sizes in [("src", _SENT_BYTES), ("dst", _RECEIVED_BYTES)]:
        flow[f"{side}_ip"] = chance.choice(_ADDRESSES)
        flow[f"{side}_scope"] = chance.choice(["west", "east", None])
        flow[f"{side}_local"] = chance.choice([True, False, None, None])
        packets = flow[f"{side}_packets"] = near(_PACKETS, [2**16, 10**7])
        payload = flow[f"{side}_payload_bytes"] = near([*sizes, 12 * packets], [2**32, 10**15])
        flow[f"{side}_bytes"] = payload + packets * (52 if flow["src_ip"] < 2**64 else 72)
    return flow


def with_increments(flows, seed):
    chance = random.Random(seed)

    def increments(flow):
        if flow["start"] is None or flow["end"] is None:
            return []
        starts = [chance.randint(flow["start"], flow["end"]) for _ in range(chance.choice([0, 0, 1, 3]))]
        sizes = [(flow[f"{side}_bytes"] or 0) // 4 for side in ("src", "dst")]
        return [(start, min(start + 60 * 10**6, flow["end"]), *sizes) for start in starts]

    return [{**flow, "increments": increments(flow)} for flow in flows]


def as_batch(flows):
    names = [name for name in _TYPES if name in COMMON_COLUMNS or name in flows[0]]
    frame = pl.DataFrame([pl.Series(name, [flow.get(name) for flow in flows], _TYPES[name]) for name in names])
    if "increments" not in flows[0]:
        return FlowBatch(frame)
    rows = [(place, *increment) for place, flow in enumerate(flows) for increment in flow["increments"]]
    return FlowBatch(frame, increments=Increments(*np.array(rows[::-1], np.int64).reshape(-1, 5).T))
