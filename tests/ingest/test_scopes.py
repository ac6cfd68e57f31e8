"""The same private addresses in several scopes."""

import polars as pl
import pytest

from tests.ingest.records import CLIENT, OUTSIDER, SERVER, as_frame, exchange, flows_of, listed, pairer_of, record


def logged(scope, own, client=CLIENT, server=SERVER, states_own=True):
    """One exchange. The interface's other peers show which address is its own."""
    where = {"scope": scope, "interface": f"eni-{own[0]}-{scope}", "own": own if states_own else None}
    others = [record(0, own, (f"10.9.0.{number}", 443), **where) for number in range(3)]
    return exchange(0, client, server, **where) + others


def scopes_of(flows):
    return [(flow.get("src_scope"), flow.get("dst_scope"), flow["src_bytes"]) for flow in flows if flow["dst_bytes"]]


@pytest.mark.parametrize("states_own", [True, False])
@pytest.mark.parametrize(
    ("loggers", "expected"),
    [
        ([("a", CLIENT)], ["aa"]),
        ([("a", CLIENT), ("b", CLIENT)], ["aa", "bb"]),
        ([("a", CLIENT), ("a", SERVER), ("b", CLIENT), ("b", SERVER)], ["aa", "bb"]),
        ([("a", CLIENT), ("b", SERVER)], ["ab"]),
        ([("b", CLIENT), ("a", SERVER)], ["ba"]),
    ],
)
def test_two_scopes_have_one_flow_only_if_each_is_home_to_one_end(loggers, expected, states_own):
    records = [one for scope, own in loggers for one in logged(scope, own, states_own=states_own)]
    assert sorted(scopes_of(flows_of(records))) == [(*scopes, 5000) for scopes in expected]


def test_peered_scopes_that_log_on_either_side_of_an_edge_have_one_flow():
    records = exchange(-1, scope="b", own=CLIENT) + exchange(1, scope="a", own=SERVER)
    assert scopes_of(flows_of(records)) == [("b", "a", 5000)]


def test_public_addresses_have_no_scope_and_are_the_same_in_all():
    inbound = [one for scope in "ab" for one in logged(scope, SERVER, client=OUTSIDER)]
    assert sorted(scopes_of(flows_of(inbound))) == [(None, "a", 5000), (None, "b", 5000)]
    public = [one for scope in "ab" for one in exchange(0, OUTSIDER, ("2001:db8::1", 22), scope=scope)]
    assert scopes_of(flows_of(public)) == [(None, None, 5000)]


@pytest.mark.parametrize(
    ("loggers", "expected"), [([], "hh"), ([("a", CLIENT)], "aa"), ([("a", CLIENT), ("b", SERVER)], "ab")]
)
def test_a_gateways_records_are_copies_of_those_at_the_ends(loggers, expected):
    pairer = pairer_of([one for scope, own in loggers for one in logged(scope, own)])
    gateway = as_frame(exchange(0)).drop("interface_id", "vpc_id", "own_ip")
    pairer.push(gateway.with_columns(observer=pl.lit("tgw-attach-1"), account_id=pl.lit("h")))
    assert scopes_of(listed(pairer.flows())) == [(*expected, 5000)]


def test_a_service_in_one_scope_says_nothing_of_the_same_address_in_another():
    odd_service = (SERVER[0], 50000)
    served = [one for port in (2000, 2001, 2002) for one in exchange(0, (CLIENT[0], port), odd_service, scope="a")]
    flows = flows_of([*served, *exchange(0, odd_service, ("10.0.0.3", 443), scope="b")])
    assert sorted((flow["src_scope"], flow["dst_port"]) for flow in flows) == [*[("a", 50000)] * 3, ("b", 443)]
