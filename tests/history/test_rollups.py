from collections import Counter, defaultdict

import polars as pl

from flowwarden.history import history as history_module
from flowwarden.history import rollups
from flowwarden.history.history import History
from flowwarden.history.profiles import host_profiles
from flowwarden.history.tables import Table
from flowwarden.ingest.summarising import Summariser
from flowwarden.inputs.format import ReadOptions
from flowwarden.inputs.reader import FlowReader
from flowwarden.model.addresses import AddressSet
from flowwarden.model.finding import moment_of
from flowwarden.model.hosts import BUCKETS, Hosts
from flowwarden.model.locality import PRIVATE
from tests.history.samples import DAY, addresses, commit, contacts
from tests.support import renderers, traffic
from tests.support.tables import source


def test_rollups_equal_plain_sums(history, monkeypatch):
    monkeypatch.setattr(history_module, "FILE_ROWS", 100)
    rows = contacts(1500, hosts=8)
    for piece in rows.iter_slices(500):
        history.append(Table.CONTACTS, DAY, piece)
    history.roll_up()
    edges, minutes, hours = defaultdict(Counter), defaultdict(list), defaultdict(Counter)
    for row in rows.iter_rows(named=True):
        edge, hour = tuple(row[name] for name in rollups.EDGE), moment_of(row["minute"] // 60 * 3600 * 10**6)
        flows, sent, received = row["flows"], row["sent_bytes"], row["received_bytes"]
        edges[edge].update(flows=flows, connections=row["connections"], failed=row["refused"] + row["unanswered"])
        edges[edge].update(sent=sent, received=received)
        minutes[edge].append(moment_of(row["minute"] * 60 * 10**6))
        hours[row["src_scope"], row["src_ip"], hour].update(flows=flows, made=flows, sent=sent, received=received)
        hours[row["dst_scope"], row["dst_ip"], hour].update(flows=flows, made=0, sent=received, received=sent)
    edge_days, host_hours = (history.rollup(table).collect() for table in (Table.EDGE_DAYS, Table.HOST_HOURS))
    assert (edge_days.schema, host_hours.schema) == (pl.Schema(rollups.EDGE_DAYS), pl.Schema(rollups.HOST_HOURS))
    expected = [(*edge, *sums.values(), min(minutes[edge]), max(minutes[edge])) for edge, sums in edges.items()]
    assert Counter(edge_days.drop("bucket").rows()) == Counter(expected)
    assert Counter(host_hours.rows()) == Counter((*key, *sums.values()) for key, sums in hours.items())


def test_a_public_address_that_only_called_on_one_host_has_no_hours(history):
    sources = addresses("203.0.113.1", "203.0.113.2", "203.0.113.2", "10.0.0.1", "203.0.113.3")
    targets = addresses("10.0.0.5", "10.0.0.5", "10.0.0.6", "203.0.113.3", "10.0.0.5")
    rows = contacts(5).with_columns(
        pl.col("src_scope", "dst_scope").filter(False).first(), src_ip=sources, dst_ip=targets
    )
    history.append(Table.CONTACTS, DAY, rows)
    history.roll_up()
    assert {*sources, *targets} - set(history.rollup(Table.HOST_HOURS).collect()["ip"]) == {sources[0]}


def test_only_changed_days_are_rolled_up_even_by_a_later_run(state, history):
    assert history.first_seen().collect().is_empty()
    first = contacts(1)
    second = first.with_columns(pl.col("minute") + 1440, pl.col("first_us", "last_us", "end_us") + 86400 * 10**6)
    history.append(Table.CONTACTS, DAY, first)
    history.roll_up()
    before = history.entries(Table.EDGE_DAYS, DAY)
    history.append(Table.CONTACTS, DAY + 1, second)
    commit(state, history)
    (history := History(state)).roll_up()
    assert history.entries(Table.EDGE_DAYS, DAY) == before
    times = [moment_of(rows["minute"][0] * 60 * 10**6) for rows in (first, second)]
    assert history.first_seen().collect()["first_seen", "last_seen", "days"].rows() == [(*times, 2)]
    history.replace(Table.CONTACTS, DAY, [])
    history.roll_up()
    assert history.days(Table.EDGE_DAYS) == history.days(Table.HOST_HOURS) == [DAY + 1]


def test_profiles_need_no_store():
    connections = traffic.guessing(sessions=40) + traffic.guessing(traffic.CLIENT, sessions=5) + traffic.scan(ports=9)
    summariser = Summariser(hosts := Hosts(), AddressSet([]))
    for batch in FlowReader(source(renderers.zeek(connections)), ReadOptions()):
        summariser.add(batch)
    day = rollups.DayRollups(hosts)
    edges = day.add(summariser.contacts(traffic.NOON_S // 86400, range(BUCKETS)))
    profiles = host_profiles([edges.lazy()], day.host_hours().lazy(), PRIVATE.holds)
    server, client = profiles.pop(traffic.SERVER), profiles.pop(traffic.CLIENT)
    assert not profiles and client["services"] == []
    assert server["hours"] == [{"hour": traffic.NOON_S // 3600, "flows": 54, "made": 0}]
    assert server["services"] == [{"protocol": 6, "port": 22, "flows": 45, "clients": 2, "outside_clients": 1}]
    peers = [("203.0.113.8", 40, 0), (traffic.OUTSIDER, 9, 0), (traffic.CLIENT, 5, 0)]
    assert [(peer["peer"], peer["flows"], peer["made"]) for peer in server["peers"]] == peers
    (seen_by_client,) = client["peers"]
    assert seen_by_client["made"] == 5 and seen_by_client["sent_bytes"] == server["peers"][2]["received_bytes"] > 0
