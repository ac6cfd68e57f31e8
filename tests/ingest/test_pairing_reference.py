"""Pairing against its plain-Python reference, and its promises, on records that collide as often as they can."""

import pickle
import random
from functools import partial

import polars as pl
import pytest

from flowwarden.ingest import pairing, periods
from flowwarden.ingest.batches import as_batch
from flowwarden.ingest.pairing import PERIOD_S, Survey, pair_hash
from flowwarden.ingest.summarising import Summariser
from flowwarden.model.addresses import AddressSet
from flowwarden.model.hosts import BUCKETS, Hosts
from flowwarden.tables import row_buffer
from tests.ingest.records import EDGE_S, as_conversation, as_frame, flows_of, listed, pairer_of
from tests.references.pairing import Record, conversations, seen_by
from tests.support.kernels import check_bounds

HOSTS = [["10.0.0.1", "10.0.0.2", "198.51.100.7"], ["fd00::1", "2001:db8::7"]]
# At and beside each gap that pairing knows.
STEPS_S = [0, 0, 0, 1, 60, 120, 121, 500, 3600, 3601]
# At and beside each moment near an edge that it knows.
LEADS_S = [0, 1, 60, 121, 1800, 1801, 3600, 3601, 7000]


def random_records(chance, tells_continuations=False, interfaces=("eni-1", "eni-1", "eni-2"), scopes=("vpc-1",)):
    records = []
    for _ in range(80):
        ends = [(address, chance.choice([22, 443, 40000, 40001])) for address in chance.sample(chance.choice(HOSTS), 2)]
        protocol, time_s = chance.choice([6, 6, 17]), EDGE_S + chance.randrange(3) * PERIOD_S - chance.choice(LEADS_S)
        owns = {scope: chance.choice(ends) for scope in scopes}
        for _ in range(chance.randint(1, 8)):
            time_s += chance.choice(STEPS_S)
            packets, scope = chance.choice([1, 2, 3, 4, 20]), chance.choice(scopes)
            record = Record(
                time_s,
                time_s + chance.choice([0, 0, 59, 599]),
                *chance.sample(ends, 2),
                protocol,
                packets,
                packets * chance.choice([40, 64, 65, 85, 900]),
                f"{chance.choice(interfaces)} of {scope}",
                chance.random() < 0.2,
                chance.random() < 0.5 if tells_continuations else None,
                scope,
                owns[scope],
            )
            records += [record] * chance.choice([1, 1, 1, 2])
    chance.shuffle(records)
    return records


def inferred_records(chance):
    """In two scopes, and silent on which end is their own."""
    return [one._replace(own=None) for one in random_records(chance, chance.random() < 0.5, scopes=("vpc-1", "vpc-2"))]


@pytest.mark.parametrize("by_period", [False, True])
@pytest.mark.parametrize("scopes", [("vpc-1",), ("vpc-1", "vpc-2")], ids=len)
@pytest.mark.parametrize("seed", range(12))
def test_pairing_agrees_with_the_reference_in_any_order_and_batches(seed, scopes, by_period):
    chance = random.Random(seed)
    records = random_records(chance, tells_continuations=seed % 2, scopes=scopes)
    flows = listed(pairer_of(records, by_period, batch_rows=chance.choice([50, 1000])).flows())
    assert sorted(map(as_conversation, flows), key=repr) == sorted(conversations(records, by_period), key=repr)


@pytest.mark.parametrize("seed", range(12))
def test_a_period_depends_only_on_the_set_of_records_that_it_sees(seed):
    chance = random.Random(seed)
    records, alone = inferred_records(chance), []
    for period in sorted({record.start_s // PERIOD_S for record in records}):
        flows = listed(pairer_of(list(dict.fromkeys(seen_by(period, records[::-1])))).flows([period]))
        assert all(flow["start"] // PERIOD_S == period for flow in flows)
        assert listed(pairer_of(records).flows([period])) == flows
        alone += flows
    assert flows_of(records) == alone


@pytest.mark.parametrize("seed", range(12))
def test_every_byte_appears_once_and_increments_stay_within_totals(seed):
    records = random_records(random.Random(seed), tells_continuations=seed % 2, interfaces=["eni-1"])
    flows = flows_of(records)
    assert sum(flow["src_bytes"] + flow["dst_bytes"] for flow in flows) == sum(one.bytes for one in set(records))
    assert all(sum(one[2] for one in flow["increments"]) <= flow["src_bytes"] for flow in flows)
    assert all(sum(one[3] for one in flow["increments"]) <= flow["dst_bytes"] for flow in flows)
    assert not any(flow["first"] for flow in flows if "opened" in flow)


@pytest.mark.parametrize("seed", range(4))
def test_pairers_that_share_a_survey_give_what_one_would(seed):
    records = as_frame(inferred_records(random.Random(seed)))
    shares = pl.Series(pair_hash(records) % 3)
    pairers = [pairer_of(records.filter(shares == share)) for share in range(3)]
    survey = Survey.merged([pickle.loads(pickle.dumps(pairer.survey())) for pairer in pairers])
    assert listed(batch for pairer in pairers for batch in pairer.flows(stated=survey.conclusions())) == flows_of(
        records
    )


def test_small_parts_and_spilling_change_nothing(monkeypatch):
    records = inferred_records(random.Random(0))
    expected = flows_of(records)
    monkeypatch.setattr(row_buffer, "MEMORY_BUDGET_BYTES", 5000)
    monkeypatch.setattr(periods, "PART_ROWS", 20)
    monkeypatch.setattr(pairing, "MAX_KEPT_BYTES", 5000)
    assert listed(pairer_of(records, batch_rows=50).flows()) == expected


def test_the_kernels_stay_in_bounds(monkeypatch):
    frames = [as_frame(inferred_records(random.Random(seed))) for seed in range(6)]
    frames += [frames[0].head(1), frames[1].with_columns(payload_bytes="bytes", label=pl.lit("scan"))]
    expected = [(flows_of(frame), pair_hash(frame).tolist()) for frame in frames]
    check_bounds(monkeypatch.setattr)
    assert [(flows_of(frame), pair_hash(frame).tolist()) for frame in frames] == expected


@pytest.mark.parametrize(
    "change",
    [
        lambda records: records,
        lambda records: records.drop("vpc_id", "interface_id", "own_ip"),
        lambda records: records.with_columns(payload_bytes=pl.col("bytes") // 4, packets=pl.lit(None, pl.Int64)),
        lambda records: records.with_columns(
            pl.when("blocked").then(pl.col("src_port", "protocol", "vpc_id")).name.keep()
        ),
    ],
    ids=["whole", "without ids", "payload alone", "with gaps"],
)
@pytest.mark.parametrize("seed", range(3))
def test_paired_flows_are_summarised_as_their_batches_are(seed, change):
    records = change(as_frame(inferred_records(random.Random(seed))))

    def summarised(add):
        summariser = Summariser(hosts := Hosts(), AddressSet([]))
        pairer_of(records).drain(partial(add, summariser))
        days = summariser.row_counts()
        return [
            (hosts.named(summariser.contacts(day, range(BUCKETS))).rows(), summariser.site(day).rows()) for day in days
        ]

    directly = summarised(Summariser.add_paired)
    assert directly
    assert directly == summarised(lambda summariser, paired: summariser.add(as_batch(paired)))
