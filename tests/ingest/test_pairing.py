import random

import pytest

from flowwarden.ingest import pairing, periods
from flowwarden.tables import row_buffer
from tests.support import traffic
from tests.support.renderers import AWS_FIELDS, aws, aws_lines, aws_records, lines, zeek
from tests.support.tables import COMPARED, read
from tests.support.traffic import OUTSIDER, SERVER, Connection

DAY = traffic.browsing() + traffic.scan() + traffic.guessing()


def essentials(content):
    return sorted(read(content)[0].select(COMPARED).rows())


@pytest.mark.parametrize("fields", [AWS_FIELDS, [*AWS_FIELDS, "tcp-flags"]])
def test_both_directions_become_the_flow_that_zeek_saw(fields):
    assert essentials(aws(DAY, fields)) == essentials(zeek(DAY))


def test_order_files_copies_and_spilling_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(row_buffer, "MEMORY_BUDGET_BYTES", 20_000)
    monkeypatch.setattr(periods, "PART_ROWS", 200)
    monkeypatch.setattr(pairing, "MAX_KEPT_BYTES", 20_000)
    records = aws_lines([*aws_records(DAY), *aws_records(DAY, "eni-0bb22222"), *aws_records(DAY[:50])])
    random.Random(0).shuffle(records)
    for number in range(5):
        (tmp_path / f"{number}.log").write_bytes(lines(records[number::5]))
    assert essentials(tmp_path) == essentials(zeek(DAY))


def test_consecutive_records_are_stitched_until_a_silence():
    pieces = [
        Connection(at, OUTSIDER, SERVER, 22, sent=500, received=500, duration_s=59, src_port=40000)
        for at in (0, 60, 120, 900)
    ]
    flows, _ = read(aws(pieces))
    assert sorted(flows["src_packets"]) == [5, 15]


def test_a_scanner_on_a_low_port_is_still_the_opener():
    probes = [Connection(n, OUTSIDER, SERVER, 50000 + n, "REJ", src_port=1500) for n in range(5)]
    assert set(read(aws(probes))[0].select("src_ip", "outcome").rows()) == {(OUTSIDER, "refused")}


def test_a_rejected_request_is_blocked_but_a_rejected_late_reply_is_no_attempt():
    request, reply = ({**record, "action": "REJECT"} for record in aws_records(traffic.browsing(flows=1)))
    assert [read(lines(aws_lines([record])))[0]["outcome"].item() for record in (request, reply)] == [
        "blocked",
        "midstream",
    ]


def test_a_reset_does_not_open_a_flow_even_if_the_syn_is_full_of_options():
    ends = [("198.51.100.9 10.0.0.5 40015 59078", 240), ("10.0.0.5 198.51.100.9 59078 40015", 120)]
    records = [f"2 012345678901 eni-0aa11111 {way} 6 3 {size} 1767268800 1767268859 ACCEPT OK" for way, size in ends]
    assert read(lines(records))[0].select("src_ip", "outcome").rows() == [("198.51.100.9", "refused")]
