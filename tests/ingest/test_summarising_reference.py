import random
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from flowwarden.ingest.summarising import Summariser, merged
from flowwarden.model.addresses import AddressSet
from flowwarden.model.contact import COUNTS, DAY_US, SCHEMA
from flowwarden.model.hosts import BUCKETS, Hosts
from flowwarden.tables import row_buffer
from tests.references import contacts as reference
from tests.support.kernels import check_bounds
from tests.support.random_flows import MIDNIGHT_US, TUNNEL, as_batch, random_flows, with_increments

SENSOR = [
    "src_payload_bytes",
    "dst_payload_bytes",
    "service",
    "handshake",
    "opened",
    "first",
    "ongoing",
    "tunnel_src_ip",
]
CLOUD = ["vpc_id", "account_id", "interface_id", "src_local", "dst_local", "resolution_s", "first"]
SCOPED = [*CLOUD, "src_scope", "dst_scope"]
DAYS = [MIDNIGHT_US // DAY_US - 1, MIDNIGHT_US // DAY_US]


def summarised(hosts, flows, batch_size):
    summariser = Summariser(hosts, AddressSet([(TUNNEL, TUNNEL)]))
    batches = [as_batch(flows[at : at + batch_size]) for at in range(0, len(flows), batch_size)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(summariser.add, batches))
    return summariser


def pieces(summariser):
    return [summariser.contacts(day, range(BUCKETS)) for day in summariser.row_counts()]


def assert_agrees(flows, batch_size):
    hosts = Hosts()
    summariser, expected = summarised(hosts, flows, batch_size), reference.contacts(flows, [TUNNEL])
    for day in DAYS:
        found = summariser.contacts(day, range(BUCKETS))
        assert found.schema == pl.Schema(SCHEMA)
        assert set(found.n_chunks("all")) == {1}
        assert hosts.named(found).to_dicts() == [one for one in expected if one["first_us"] // DAY_US == day]
        site = summariser.site(day).rows()
        assert len(site) == len(set(site))
        assert set(site) == reference.site(flows, day)
    assert hosts.named(merged(hosts, pieces(summariser))).to_dicts() == expected
    return expected


@pytest.mark.parametrize("optional", [[], SENSOR, CLOUD, SCOPED], ids=["plain", "sensor", "cloud", "scoped"])
@pytest.mark.parametrize(("batch_size", "null_share"), [(4000, 0), (170, 0.05)])
def test_contacts_and_site_agree_with_the_reference(optional, batch_size, null_share):
    expected = assert_agrees(random_flows(len(optional), 4000, optional, null_share), batch_size)
    unseen = {name for name in COUNTS if not any(contact[name] for contact in expected)}
    assert unseen <= {"logged_refusals", "logged_logins", *([] if null_share else ["unknown"])}


@pytest.mark.parametrize("batch_size", [1, 50, 300])
def test_increments_agree_with_the_reference_when_rows_spill(batch_size, monkeypatch):
    monkeypatch.setattr(row_buffer, "MEMORY_BUDGET_BYTES", 5000)
    assert_agrees(with_increments(random_flows(1, 300, CLOUD), 1), batch_size)


def test_kernels_stay_within_their_arrays(monkeypatch):
    check_bounds(monkeypatch.setattr)
    flows = random_flows(2, 600, SENSOR + CLOUD)
    assert_agrees(flows, 600)
    assert_agrees(with_increments(flows, 2), 600)


def test_thousands_of_targets_in_one_microsecond_come_out_in_order():
    chance, flow = random.Random(3), random_flows(3, 1, null_share=0)[0]
    instant = {**flow, "start": MIDNIGHT_US, "end": MIDNIGHT_US}
    assert_agrees([{**instant, "dst_ip": chance.randrange(5000) << 60} for _ in range(6000)], 2500)


@pytest.mark.parametrize("seed", range(3))
def test_any_division_merges_to_the_same_contacts(seed):
    flows, hosts = random_flows(seed, 1500, SENSOR + SCOPED, span_s=60), Hosts()
    whole = merged(hosts, pieces(summarised(hosts, flows, len(flows))))
    chance = random.Random(seed)
    chance.shuffle(flows)
    stored = []
    for share in (flows[:5], flows[5:700], flows[700:]):
        other_hosts = Hosts()
        piece = pl.concat(pieces(summarised(other_hosts, share, 333)))
        stored.append(hosts.numbered(other_hosts.named(piece)).sample(fraction=1, shuffle=True, seed=seed))
    assert merged(hosts, stored).equals(whole)
    assert merged(hosts, [stored[2], merged(hosts, stored[:2])]).equals(whole)
    assert merged(hosts, [whole]).equals(whole)
