"""Pairing against its plain-Python reference, on records that collide as often as they can."""

import random

import polars as pl
import pytest

from flowwarden.ingest.pairing import Pairing
from flowwarden.model.addresses import ADDRESS, to_number
from flowwarden.model.flow import TIME, with_text_addresses
from flowwarden.model.ingest_stats import IngestStats
from tests.references.pairing import Conversation, Record, conversations
from tests.support.traffic import NOON_S

HOSTS = [["10.0.0.1", "10.0.0.2", "198.51.100.7"], ["fd00::1", "2001:db8::7"]]
# At and beside each gap that pairing knows.
STEPS_S = [0, 0, 0, 1, 60, 120, 121, 500, 3600, 3601]


def random_records(chance, tells_continuations):
    records = []
    for _ in range(40):
        ends = [(address, chance.choice([22, 443, 40000, 40001])) for address in chance.sample(chance.choice(HOSTS), 2)]
        protocol, time_s = chance.choice([6, 6, 17]), NOON_S + chance.randrange(10_000)
        for _ in range(chance.randint(1, 8)):
            time_s += chance.choice(STEPS_S)
            packets = chance.choice([1, 2, 3, 4, 20])
            record = Record(
                time_s,
                time_s + chance.choice([0, 0, 59]),
                *chance.sample(ends, 2),
                protocol,
                packets,
                packets * chance.choice([40, 64, 65, 85, 900]),
                chance.choice(["eni-1", "eni-1", "eni-2"]),
                chance.random() < 0.2,
                chance.random() < 0.5 if tells_continuations else None,
            )
            records += [record] * chance.choice([1, 1, 1, 2])
    return records


def as_frame(records):
    def column(values, dtype):
        return pl.Series(list(values), dtype=dtype)

    return pl.DataFrame(
        {
            "start": column((one.start_s * 10**6 for one in records), pl.Int64).cast(TIME),
            "end": column((one.end_s * 10**6 for one in records), pl.Int64).cast(TIME),
            "src_ip": column((to_number(one.sender[0]) for one in records), ADDRESS),
            "dst_ip": column((to_number(one.receiver[0]) for one in records), ADDRESS),
            "src_port": column((one.sender[1] for one in records), pl.UInt16),
            "dst_port": column((one.receiver[1] for one in records), pl.UInt16),
            "protocol": column((one.protocol for one in records), pl.UInt8),
            "packets": column((one.packets for one in records), pl.Int64),
            "bytes": column((one.bytes for one in records), pl.Int64),
            "interface_id": column((one.interface for one in records), pl.Categorical),
            "blocked": column((one.blocked for one in records), pl.Boolean),
            "continues": column((one.continues for one in records), pl.Boolean),
        }
    )


def paired(records, batch_rows):
    pairing = Pairing(IngestStats())
    for batch in as_frame(records).iter_slices(batch_rows):
        pairing.add(batch)
    found = []
    for flow in pl.concat(pairing.flows().map(with_text_addresses)).iter_rows(named=True):
        ends = [tuple(flow[f"{side}_{name}"] for name in ("ip", "port", "packets", "bytes")) for side in ("src", "dst")]
        times_s = (round(flow[name].timestamp()) for name in ("start", "end"))
        found.append(Conversation(*times_s, flow["protocol"], tuple(sorted(ends))))
    return sorted(found)


@pytest.mark.parametrize("tells_continuations", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_pairing_agrees_with_the_reference_in_any_order_and_batches(seed, tells_continuations):
    chance = random.Random(seed)
    records = random_records(chance, tells_continuations)
    chance.shuffle(records)
    assert paired(records, chance.choice([20, 1000])) == conversations(records)
