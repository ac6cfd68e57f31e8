"""Azure's and Google's flow logs."""

import json
from dataclasses import replace

import pytest

import flowwarden
from tests.support import traffic
from tests.support.renderers import azure_vnet, gcp, lines
from tests.support.tables import detect, kinds_and_sources, read, source
from tests.support.traffic import CLIENT, NOON_S, OUTSIDER, SERVER, Connection


def nsg(tuples):
    return json.dumps({"records": [{"properties": {"flows": [{"flows": [{"flowTuples": tuples}]}]}}]}).encode()


def begun_and_ended(ends, time_s, counters):
    return [f"{NOON_S + time_s},{ends},A,B,,,,", f"{NOON_S + time_s + 1},{ends},A,E,{counters}"]


def test_azures_lone_syns_are_a_sweep():
    probes = [begun_and_ended(f"{CLIENT},10.0.7.{n},{40000 + n},445,T,O", n, "1,74,0,0") for n in range(1, 60)]
    content = nsg([entry for probe in probes for entry in probe])
    assert set(read(content)[0].select("src_bytes", "outcome").rows()) == {(60, "unanswered")}
    assert kinds_and_sources(flowwarden.detect(source(content)).findings) == {("host_sweep", CLIENT)}


def test_azures_half_open_connections_prove_no_address():
    halves = [begun_and_ended(f"{OUTSIDER},{SERVER},{40000 + n},22,T,I", 9 * n, "1,74,1,74") for n in range(60)]
    content = nsg([entry for half in halves for entry in half])
    assert set(read(content)[0].select("src_bytes", "dst_bytes").rows()) == {(60, 60)}
    assert not any(finding.evidence["handshakes"] for finding in flowwarden.detect(source(content)).findings)


def test_flows_that_azure_never_ends_have_unknown_sizes_and_the_run_says_so(command, tmp_path):
    content = nsg([f"{NOON_S + n},{OUTSIDER},{SERVER},{40000 + n},22,T,I,A,B,,,," for n in range(5)])
    assert read(content)[0].select("src_packets", "dst_bytes", "outcome", "first").rows() == [(None,) * 3 + (True,)] * 5
    (tmp_path / "PT1H.json").write_bytes(content)
    assert "without sizes" in command("inspect", tmp_path).out


def test_ended_and_denied_flows_lack_no_sizes():
    denied = nsg([f"{NOON_S},{OUTSIDER},{SERVER},40000,22,T,I,D,B,,,,"])
    assert [read(content)[1].lacking for content in (denied, azure_vnet(traffic.scan()))] == [{"flags"}] * 2


def test_a_flow_that_began_before_azures_log_is_no_new_connection():
    assert not read(nsg([f"{NOON_S},{OUTSIDER},{SERVER},40000,22,T,I,A,C,14,2200,13,2900"]))[0]["first"].item()


def transfer(sent, received):
    """GCP's records of a visitor's connection, each side having sent many packets."""
    visit = Connection(0, OUTSIDER, SERVER, 443, sent=1, received=1, src_port=50123)
    entries = [json.loads(line) for line in gcp([visit]).splitlines()]
    for entry, size in zip(entries, (sent, received), strict=True):
        entry["jsonPayload"] |= {"bytes_sent": str(size), "packets_sent": "40000" if size else "24000"}
    return lines(map(json.dumps, entries))


@pytest.mark.parametrize(("sent", "received"), [(0, 56_000_000), (56_000_000, 0)], ids=["download", "upload"])
def test_gcps_bare_acknowledgements_are_no_resets(sent, received):
    flows, _ = read(transfer(sent, received))
    assert flows.select("src_ip", "outcome").rows() == [(OUTSIDER, "answered")]
    assert flows.select("src_payload_bytes", "dst_payload_bytes").row(0) == (sent, received)
    assert not flowwarden.detect(source(transfer(sent, received))).findings


def test_gcps_payload_reaches_the_flow_exactly():
    guess = traffic.guessing()[0]
    small = replace(guess, sent=20, received=30)
    assert read(gcp([small]))[0].select("src_payload_bytes", "dst_payload_bytes").row(0) == (20, 30)
    assert not detect([small], gcp)


def test_gcps_networks_of_one_name_are_apart_by_project():
    entry = json.loads(gcp(traffic.guessing()[:1]).splitlines()[0])["jsonPayload"]
    networks = [{"vpc_name": "default", "project_id": project} for project in ("shop", "billing")]
    lines = [json.dumps({"jsonPayload": entry | {"src_vpc": network, "dest_vpc": network}}) for network in networks]
    assert set(read("\n".join(lines).encode())[0]["dst_scope"]) == {"shop/default", "billing/default"}
