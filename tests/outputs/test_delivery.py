import logging
import time
from email.utils import formatdate
from threading import Event

import pytest

from flowwarden.model.finding import Finding, Severity
from flowwarden.outputs import delivery
from flowwarden.outputs.destinations.file import File
from flowwarden.outputs.destinations.webhook import Webhook
from flowwarden.state import outbox
from flowwarden.state.findings import Alert
from flowwarden.state.health import problems_of

DAY_S = 86400


class Clock(Event):
    """The wall clock, and a `stopping` that is never set, whose waits take no real time."""

    now_s = 1_700_000_000.0

    def wait(self, seconds):
        self.now_s += seconds


@pytest.fixture(autouse=True)
def clock(monkeypatch, caplog):
    clock = Clock()
    monkeypatch.setattr(time, "time", lambda: clock.now_s)
    monkeypatch.setattr(logging.getLogger("flowwarden"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("flowwarden"), "propagate", False)
    caplog.set_level(logging.INFO, "flowwarden")
    return clock


@pytest.fixture
def hook(receiver):
    return Webhook(url=receiver.url)


def post(state, destination, numbers):
    findings = [Finding(str(n), "port_scan", Severity.HIGH, "192.0.2.1", None, 22, None, None, 3, "") for n in numbers]
    with state.transaction():
        delivery.enqueue_alerts(state, [destination], [Alert(one, time.time(), time.time()) for one in findings])


def watch_for(seconds, state, destination, clock):
    for _ in range(seconds):
        delivery.deliver(state, destination, clock.now_s + 5)
        clock.wait(1)


def taken(receiver):
    return [int(body["id"]) for body in receiver.bodies]


def problems(state):
    return problems_of(state, time.time())


@pytest.mark.parametrize("status", [302, 401, 403, 404, 410, 429, 500, 503])
def test_a_failing_receiver_gets_few_requests_is_told_of_once_and_loses_nothing(
    state, receiver, hook, clock, caplog, status
):
    receiver.answer = lambda body: (status, {"Location": "/elsewhere"})
    for minute in range(3):
        post(state, hook, range(10 * minute, 10 * minute + 10))
        watch_for(60, state, hook, clock)
    assert receiver.requests < 10 and problems(state) == [f"webhook: 30 waiting: HTTP {status}"]
    assert caplog.messages == [f"Problem: cannot send to webhook: HTTP {status}"]
    receiver.answer = lambda body: (200, {})
    watch_for(61, state, hook, clock)
    assert sorted(taken(receiver)) == list(range(30)) and not problems(state)


@pytest.mark.parametrize(
    ("status", "headers", "wait_s"),
    [
        (429, {"Retry-After": "20"}, 20),
        (503, {"Retry-After": "20"}, 20),
        (429, {"Retry-After": formatdate(Clock.now_s + 20, usegmt=True)}, 20),
        (429, {"Retry-After": formatdate(1e9 + 20, usegmt=True), "Date": formatdate(1e9, usegmt=True)}, 20),
        (429, {"Retry-After": "9" * 400}, 900),
        (429, {"Retry-After": "Fri, 31 Dec 99999 23:59:59 GMT"}, 1),
        (429, {"Retry-After": formatdate(1e9, usegmt=True)}, 1),
        (429, {"Retry-After": "soon"}, 1),
    ],
)
def test_retry_after_is_honoured_within_bounds(state, receiver, hook, clock, status, headers, wait_s):
    receiver.answer = lambda body: (status, headers) if receiver.requests == 1 else (200, {})
    post(state, hook, range(3))
    watch_for(wait_s, state, hook, clock)
    assert receiver.requests == 1
    watch_for(1, state, hook, clock)
    assert taken(receiver) == [0, 1, 2]


@pytest.mark.parametrize("status", [400, 413, 422, 500])
def test_an_alert_that_the_receiver_cannot_take_does_not_hold_up_the_rest(state, receiver, hook, clock, status):
    receiver.answer = lambda body: (status if body["id"] == "0" else 200, {})
    post(state, hook, range(5))
    (line,) = delivery.finish_delivery(state, [hook], stopping=clock)
    assert taken(receiver) == [1, 2, 3, 4] and line.startswith(f"1 alert not sent to webhook: HTTP {status}.")
    assert problems(state) == [f"webhook: 1 waiting: HTTP {status}"]


def test_a_receiver_that_refuses_every_alert_gets_one_retry_a_minute_and_each_has_its_turn(
    state, receiver, hook, clock
):
    receiver.answer = lambda body: (400, {})
    post(state, hook, range(20))
    watch_for(200, state, hook, clock)
    assert receiver.requests == 23
    receiver.answer = lambda body: (400 if body["id"] == "0" else 200, {})
    watch_for(120, state, hook, clock)
    assert sorted(taken(receiver)) == list(range(1, 20))


@pytest.mark.parametrize(("others", "is_kept"), [(200, False), (400, True)])
def test_an_alert_is_given_up_openly_and_only_if_the_receiver_takes_others(
    state, receiver, hook, clock, caplog, others, is_kept
):
    receiver.answer = lambda body: (400 if body["id"] == "0" else others, {})
    post(state, hook, range(2))
    for _ in range(12):
        clock.wait(DAY_S / 4)
        watch_for(1, state, hook, clock)
    assert bool(problems(state)) == is_kept
    assert [entry["detail"] for entry in state.audit_log()] == ([] if is_kept else ["finding 0: HTTP 400"])
    assert ("Gave up sending finding 0" in caplog.text) != is_kept


def test_a_run_waits_out_a_rate_limit_and_sends_everything_in_order(state, receiver, hook, clock, caplog):
    receiver.answer = lambda body: (200, {}) if receiver.requests % 2 else (429, {"Retry-After": "2"})
    post(state, hook, range(60))
    assert delivery.finish_delivery(state, [hook], stopping=clock) == []
    assert taken(receiver) == list(range(60)) and caplog.text.count("HTTP 429") == 1 and not problems(state)


@pytest.mark.parametrize(
    ("status", "headers", "most_s"), [(404, {}, 3), (429, {"Retry-After": "600"}, 0), (429, {}, 75)]
)
def test_a_run_says_what_it_left_unsent_and_does_not_wait_in_vain(
    state, receiver, hook, clock, tmp_path, status, headers, most_s
):
    receiver.answer, file = lambda body: (status, headers), File(path=str(tmp_path / "events"))
    for destination in (hook, file):
        post(state, destination, range(9))
    (line,) = delivery.finish_delivery(state, [hook, file], stopping=clock)
    assert line.startswith(f"9 alerts not sent to webhook: HTTP {status}.") and "s3cret" not in line
    assert clock.now_s - Clock.now_s <= most_s and receiver.requests < 9


@pytest.mark.parametrize(
    ("status", "headers", "sent"), [(404, {}, [0]), (400, {}, [0]), (429, {"Retry-After": "600"}, [])]
)
def test_the_next_run_tries_at_once_unless_it_was_asked_to_wait(state, receiver, hook, clock, status, headers, sent):
    receiver.answer = lambda body: (status, headers)
    post(state, hook, [0])
    watch_for(100, state, hook, clock)
    receiver.answer = lambda body: (200, {})
    delivery.start_delivery(state, [hook])
    watch_for(1, state, hook, clock)
    assert taken(receiver) == sent


def test_alerts_that_nothing_is_sending_show_in_health_within_a_minute(state, hook, clock):
    delivery.start_delivery(state, [hook])
    clock.wait(DAY_S)
    post(state, hook, [0])
    assert not problems(state)
    clock.wait(59)
    assert "nothing has gone out" in problems(state)[0]


def test_a_run_without_the_destination_keeps_its_alerts_says_so_and_is_healthy(state, receiver, hook, clock, caplog):
    receiver.answer = lambda body: (404, {})
    post(state, hook, range(3))
    watch_for(1, state, hook, clock)
    delivery.start_delivery(state, [])
    assert delivery.finish_delivery(state, []) == [] and not problems(state)
    assert "Keeping 3 unsent alerts" in caplog.text
    receiver.answer = lambda body: (200, {})
    delivery.start_delivery(state, [hook])
    assert delivery.finish_delivery(state, [hook]) == [] and taken(receiver) == [0, 1, 2]


def test_a_removed_destinations_alerts_are_dropped_after_a_month_and_that_is_recorded(state, hook, clock, caplog):
    post(state, hook, range(3))
    for days, waiting in [(99, 3), (29, 3), (2, 0)]:
        clock.wait(days * DAY_S)
        delivery.start_delivery(state, [])
        assert outbox.waiting(state, "webhook") == waiting
    assert "Dropped 3 unsent alerts" in caplog.text and state.audit_log()[0]["subject"] == "webhook"
