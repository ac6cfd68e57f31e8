"""Which records are one connection, and which flows begin one."""

import random
from dataclasses import replace

import pytest

from tests.support.renderers import AWS_FIELDS, aws, aws_lines, aws_records, lines
from tests.support.tables import read
from tests.support.traffic import NOON_S, OUTSIDER, SERVER, Connection

LOGIN = Connection(0, OUTSIDER, SERVER, 22, sent=6000, received=30_000, src_port=51514)


def exchange(time_s, sent, received, **more):
    """The two records of `LOGIN`'s ports in a later window. Each size is packets and bytes."""
    times = {"start": NOON_S + time_s, "end": NOON_S + time_s + 30}
    return [
        record | times | {"packets": size[0], "bytes": size[1]} | more
        for record, size in zip(aws_records([LOGIN]), (sent, received), strict=True)
    ]


def flows_of(records, fields=AWS_FIELDS):
    return read(lines([" ".join(fields), *aws_lines(records, fields)]))[0]


@pytest.mark.parametrize(
    ("sent", "received"),
    [((2, 140), (1, 120)), ((1, 52), (1, 52)), ((25, 2200), (15, 2500))],
    ids=["SSH keep-alives", "TCP keep-alives", "a command now and then"],
)
def test_an_idle_session_is_one_flow_without_flags(sent, received):
    later = [record for number in range(1, 20) for record in exchange(300 * number, sent, received)]
    flows = flows_of([*aws_records([LOGIN]), *later])
    assert flows.select("src_packets", "first").rows() == [(LOGIN.side(True)[0] + 19 * sent[0], True)]


def test_a_keep_alive_alone_begins_no_connection():
    assert flows_of(exchange(0, (2, 140), (1, 120)))["first"].to_list() == [False]


def test_a_session_with_no_syn_begins_no_connection_but_a_fin_probe_does():
    fields = [*AWS_FIELDS, "tcp-flags"]
    session = exchange(0, (14, 2000), (13, 2700), **{"tcp-flags": 0})
    probe = exchange(0, (1, 40), (1, 40), **{"tcp-flags": 1})
    assert [flows_of(records, fields)["first"].item() for records in (session, probe)] == [False, True]


def test_guesses_that_happen_to_share_a_port_stay_apart():
    chance = random.Random(0)
    guess = replace(LOGIN, sent=1200, received=1700)
    guesses = [replace(guess, time_s=n * 130, src_port=chance.randrange(40000, 40100)) for n in range(100)]
    assert len({one.src_port for one in guesses}) < 80 and len(read(aws(guesses))[0]) == 100


def test_probes_from_a_fixed_port_stay_apart():
    probes = [Connection(n * 300, OUTSIDER, SERVER, 23, "REJ", src_port=61000) for n in range(5)]
    assert read(aws(probes))[0]["outcome"].to_list() == ["refused"] * 5


@pytest.mark.parametrize("action", ["REJECT", "ACCEPT"])
def test_a_late_datagram_answers_the_request_before_it(action):
    query = Connection(0, SERVER, OUTSIDER, 27015, sent=60, received=90, protocol=17)
    request, reply = aws_records([query])
    late = reply | {"start": NOON_S + 200, "end": NOON_S + 220, "action": action}
    assert flows_of([request, late]).select("src_ip", "outcome").rows() == [(SERVER, "answered")]


def test_unanswered_datagrams_on_a_timer_stay_apart():
    calls = [Connection(n * 300, SERVER, OUTSIDER, 9999, sent=60, protocol=17, src_port=9999) for n in range(5)]
    assert len(read(aws(calls))[0]) == 5
