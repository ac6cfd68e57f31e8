import random

import polars as pl

from flowwarden.model.addresses import ADDRESS, to_number
from flowwarden.model.hosts import Hosts


def test_each_scope_and_address_has_one_number_and_its_name_comes_back():
    chance, hosts = random.Random(0), Hosts()
    addresses = [chance.getrandbits(chance.choice([8, 48, 128])) for _ in range(4000)]
    pairs = [(chance.choice([None, "vpc-a", "vpc-b"]), chance.choice(addresses)) for _ in range(20_000)]
    named = pl.DataFrame(pairs, {"src_scope": pl.Categorical, "src_ip": ADDRESS}, orient="row")
    numbered = pl.concat(map(hosts.numbered, named.iter_slices(3000)))
    assert len(hosts) == numbered["src_host"].n_unique() == len(set(pairs))
    assert hosts.named(numbered).rows() == pairs


def test_buckets_are_those_that_stored_histories_have():
    hosts = Hosts()
    hosts.numbers(pl.Series(map(to_number, ["10.0.0.1", "203.0.113.7", "2001:db8::7"]), dtype=ADDRESS))
    assert hosts.listed["bucket"].to_list() == [38, 2, 16]
