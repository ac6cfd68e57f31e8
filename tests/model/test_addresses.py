import ipaddress
import random

import polars as pl

from flowwarden.model.addresses import AddressSet, format_addresses, parse_addresses, to_number, to_text


def test_parsing_and_formatting_agree_with_the_standard_library():
    chance = random.Random(0)
    groups = [[chance.choice([0, 0, 1, 0xAB0, 0xFFFF]) for _ in range(8)] for _ in range(2000)]
    addresses = [ipaddress.ip_address(":".join(f"{group:x}" for group in eight)) for eight in groups]
    addresses += [ipaddress.ip_address(chance.getrandbits(32)) for _ in range(500)]
    texts = [chance.choice([str(address), address.exploded.upper()]) for address in addresses]
    numbers = parse_addresses(pl.Series(texts))
    assert numbers.to_list() == [to_number(text) for text in texts]
    assert format_addresses(numbers).to_list() == [to_text(number) for number in numbers]


def test_what_is_no_address_is_null():
    texts = [
        "",
        "1.2.3",
        "1.2.3.256",
        "1.2.3.4.5",
        "1::2::3",
        "1:2:3:4:5:6:7",
        "00:11:22:33:44:55",
        "g::1",
        "7",
        None,
    ]
    assert parse_addresses(pl.Series(texts)).null_count() == len(texts)


def test_a_mapped_address_is_the_ipv4_one():
    assert parse_addresses(pl.Series(["::ffff:10.0.0.1", "10.0.0.1"])).n_unique() == 1


def test_small_and_large_sets_hold_the_same_addresses():
    addresses = parse_addresses(pl.Series("ip", ["10.0.0.255", "10.0.1.0", "2001:db8::5", "9.255.255.255"])).to_frame()
    for filler in ([], [f"172.16.{2 * n}.0/24" for n in range(50)]):
        held = AddressSet.of(["10.0.0.0/24", "10.0.0.7", "2001:db8::/32", *filler]).holds(pl.col("ip"))
        assert addresses.select(held).to_series().to_list() == [True, False, True, False]
