"""The kernels say what the rules for columns say."""

from itertools import product

import polars as pl

from flowwarden.model.addresses import network_range, parse_network, to_text
from flowwarden.model.locality import PRIVATE, PRIVATE_NETWORKS
from flowwarden.model.outcome import outcome_from_counts
from tests.ingest.records import pairer_of, record


def test_outcomes_from_counts_agree():
    sizes = [40, 41, 60, 61, 64, 65, 80, 81, 84, 85, 100, 101]
    cases = product([("10.0.0.1", "10.0.0.2"), ("fd00::1", "fd00::2")], [6, 17, 47], [22, 40000], sizes, [0, *sizes])
    records = []
    for number, (hosts, protocol, port, sent, received) in enumerate(cases):
        ends = (hosts[0], port), (hosts[1], 2000 + number)
        records.append(record(0, *ends, protocol=protocol, packets=2, bytes=2 * sent))
        records += [record(1, *ends[::-1], protocol=protocol, packets=1, bytes=received)] if received else []
    (batch,) = pairer_of(records).flows()
    assert batch.frame.select(outcome_from_counts()).to_series().to_list() == batch.frame["outcome"].to_list()


def test_private_addresses_agree():
    bounds = [network_range(parse_network(text)) for text in PRIVATE_NETWORKS]
    addresses = [to_text(address) for first, last in bounds for address in (first - 1, first, last, last + 1)]
    (batch,) = pairer_of([record(0, (address, 40000)) for address in addresses]).flows()
    assert batch.frame.select(PRIVATE.holds(pl.col("src_ip")) == pl.col("src_scope").is_not_null()).to_series().all()
