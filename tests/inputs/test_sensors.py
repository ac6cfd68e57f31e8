"""Zeek's, Suricata's and Argus's logs, beyond one row for each connection."""

import json
from dataclasses import replace

import pytest

from flowwarden.errors import FlowwardenError
from flowwarden.inputs.conversion import Conversion
from flowwarden.inputs.format import ReadOptions
from flowwarden.inputs.formats.registry import FORMATS
from flowwarden.inputs.recognise import Recogniser
from flowwarden.inputs.sources import opened
from flowwarden.model.ingest_stats import IngestStats
from tests.support import traffic
from tests.support.renderers import lines, suricata, suricata_netflow, zeek, zeek_json
from tests.support.tables import read, source
from tests.support.traffic import CLIENT, NOON_S, OUTSIDER, SERVER, Connection

FLOWS = traffic.browsing(flows=20)
UPLOAD = Connection(0, CLIENT, OUTSIDER, 443, sent=400_000, received=2000, duration_s=3400)
REPORTS = [replace(UPLOAD, sent=100 * seconds, duration_s=seconds) for seconds in (600, 1800, 1800, 3000)]
ENDS = {"id.orig_h": CLIENT, "id.orig_p": 50000, "id.resp_h": SERVER, "id.resp_p": 443}
OTHER_LOGS = {
    "quic": {"ts": NOON_S, "uid": "C1", **ENDS, "server_name": "example.org", "history": "ISishIH"},
    "ssh": {"ts": NOON_S, "uid": "C1", **ENDS, "version": 2, "auth_success": False, "auth_attempts": 3},
    "dns": {"ts": NOON_S, "uid": "C1", **ENDS, "proto": "udp", "query": "example.org"},
    "smb_mapping": {"ts": NOON_S, "uid": "C1", **ENDS, "path": "share", "share_type": "DISK"},
    "files": {"ts": NOON_S, "fuid": "F1", "duration": 0.1, "local_orig": True},
}


def as_table(name, record):
    return lines([f"#path\t{name}", "\t".join(["#fields", *record]), "\t".join(map(str, record.values()))])


def with_path(content, name):
    return lines(json.dumps({"_path": name} | json.loads(line)) for line in content.splitlines())


@pytest.mark.parametrize("name", [name for name in OTHER_LOGS if name != "ssh"])
def test_zeeks_other_logs_are_passed_over(name, tmp_path):
    (tmp_path / "conn.log").write_bytes(zeek(FLOWS))
    (tmp_path / f"{name}.log").write_bytes(as_table(name, OTHER_LOGS[name]))
    (tmp_path / f"{name}.json").write_text(json.dumps({"_path": name} | OTHER_LOGS[name]))
    flows, stats = read(tmp_path)
    assert len(flows) == len(FLOWS) and len(stats.unrelated) == 2 and not stats.incomplete


OTHERS = lines(json.dumps(record) for record in OTHER_LOGS.values())
NAMED_OTHERS = lines(json.dumps({"_path": name} | record) for name, record in OTHER_LOGS.items())
OTHER_TABLES = b"".join(as_table(*log) for log in OTHER_LOGS.items())
STREAMS = {
    "named": (with_path(zeek_json(FLOWS), "conn") + NAMED_OTHERS, 5),
    "unnamed": (OTHERS + zeek_json(FLOWS), 5),
    "conn rows come late": (OTHERS * 600 + zeek_json(FLOWS), 3000),
    # The ssh table has a header of its own, so its outcomes are taken.
    "tables": (zeek(FLOWS[:5]) + OTHER_TABLES + zeek(FLOWS[5:]), 4),
}


@pytest.mark.parametrize("name", STREAMS)
def test_only_conn_rows_of_a_mixed_stream_are_flows(name):
    content, others = STREAMS[name]
    flows, stats = read(content)
    assert flows.equals(read(zeek_json(FLOWS) if name != "tables" else zeek(FLOWS))[0]) and not stats.incomplete
    assert stats.skipped["rows of Zeek logs other than conn"] == others


def test_a_later_piece_of_a_mixed_stream_may_have_no_conn_row():
    piece = replace(source(with_path(lines([json.dumps(OTHER_LOGS["dns"])]), "dns")), lines_left_out=50)
    flows, stats = read(piece)
    assert flows.is_empty() and stats.skipped.total() == 1 and not stats.incomplete


INTERIM_LOGS = {
    "a.log": zeek(REPORTS).replace(b"#path\tconn", b"#path\tconn_long"),
    "z.json": with_path(zeek_json(REPORTS), "conn_long"),
    "open_conn.12:00:00-13:00:00.log": zeek_json(REPORTS),
    "json_streaming_conn_long.log": zeek_json(REPORTS),
}


@pytest.mark.parametrize("name", INTERIM_LOGS)
def test_interim_reports_do_not_add_to_the_final_record(name, tmp_path):
    (tmp_path / "conn.log").write_bytes(zeek([UPLOAD]))
    (tmp_path / name).write_bytes(INTERIM_LOGS[name])
    flows, stats = read(tmp_path)
    assert flows["src_payload_bytes"].to_list() == [UPLOAD.sent] and stats.skipped.total() == len(REPORTS)


def test_the_latest_report_stands_for_a_connection_that_never_ended():
    stats, still_open = IngestStats(), [replace(one, src_port=40000) for one in REPORTS[::-1]]
    conversion = Conversion(["stream"], ReadOptions(), stats, keep_bad_rows=False)
    stream = source(with_path(zeek_json(REPORTS + still_open), "conn_long") + with_path(zeek_json([UPLOAD]), "conn"))
    with opened(stream) as (file, content):
        (rows,) = Recogniser(FORMATS, stats).rows(stream, file, content)[1]
    rows = rows.in_file(0)
    assert len(conversion.account(conversion.convert(rows), rows)) == 1
    assert conversion.still_open().select("src_port", "src_payload_bytes").rows() == [(40000, REPORTS[-1].sent)]


@pytest.mark.parametrize(
    ("history", "outcome", "handshake"),
    [
        ("Hr", "refused", False),
        ("HTr", "refused", False),
        ("SDr", "refused", False),
        ("SD", "unanswered", False),
        ("H", "midstream", False),
        ("SADF", "answered", False),
        ("ShR", "answered", False),
        ("ShAD", "answered", False),
        ("ShAFf", "answered", True),
        ("ShDadfAF", "answered", True),
    ],
)
def test_what_a_history_shows(history, outcome, handshake):
    content = json.dumps({"ts": NOON_S, **ENDS, "proto": "tcp", "history": history}).encode()
    assert read(content)[0].select("outcome", "handshake").row(0) == (outcome, handshake)


def event(kind, **more):
    return lines(
        [json.dumps({"timestamp": "2026-01-01T12:00:00.000000+0000", "flow_id": 1, "event_type": kind} | more)]
    )


def test_suricatas_netflow_events_are_found_behind_other_events():
    alert = event("alert", flow={"pkts_toserver": 1, "start": "2026-01-01T12:00:00.000000+0000"})
    flows, stats = read((event("dns") + alert) * 2000 + suricata_netflow(FLOWS), format="suricata")
    assert sorted(flows["src_bytes"]) == sorted(one.side(True)[1] for one in FLOWS) and not stats.incomplete


def test_netflow_events_beside_flow_events_count_nothing_twice():
    both = b"".join(suricata_netflow([one]) + suricata([one]) for one in traffic.browsing(flows=110))
    assert len(read(both)[0]) == 110


def argus_rows(reports, label):
    header = "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,SrcPkts,DstPkts,SrcBytes,DstBytes"
    rows = [f"{NOON_S + 6 * n},0.1,tcp,{OUTSIDER},40000,   ->,{SERVER},22,{report}" for n, report in enumerate(reports)]
    return lines([header + ",Label" * label, *(row + ",Normal" * label for row in rows)])


WORDS = ["CON,2,1,140,74", *["CON,12,9,2200,2900"] * 20, "FIN,3,2,374,714"]
FLAGS = ["SA_SA,2,1,140,74", *["PA_PA,12,9,2200,2900"] * 20, "FPA_FPA,3,2,374,714"]


@pytest.mark.parametrize("reports", [WORDS, FLAGS])
def test_arguss_status_records_are_one_flow(reports):
    flows, _ = read(argus_rows(reports, label=False))
    assert flows.select("src_ip", "src_packets", "dst_packets", "outcome").rows() == [(OUTSIDER, 245, 183, "answered")]


def test_a_labelled_argus_table_keeps_its_rows_and_marks_those_that_continue():
    assert read(argus_rows(WORDS, label=True))[0]["first"].to_list() == [True] + [False] * 21


@pytest.mark.parametrize("label", [False, True])
def test_a_half_open_connection_in_words_has_no_payload(label):
    flows, _ = read(argus_rows(["ACC,1,1,74,74"], label))
    assert flows.select("src_payload_bytes", "dst_payload_bytes").row(0) == (0, 0)


def test_another_programs_events_are_not_suricatas():
    with pytest.raises(FlowwardenError, match="no flow fields"):
        read(b'{"timestamp": "2026-01-01T12:00:00Z", "event_type": "login", "user": "ann"}\n')


@pytest.mark.parametrize(("written", "port"), [('"40,000"', 40000), ("a-local-name", None)])
def test_an_argus_port_is_read_or_counted_as_unknown(written, port):
    flows, stats = read(argus_rows(WORDS[-1:], label=False).replace(b"40000", written.encode()))
    assert (flows["src_port"].item(), stats.repaired.total()) == (port, 0 if port else 1)
