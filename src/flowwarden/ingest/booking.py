"""Flows to rows: one for a flow's start, and more for the bytes that a long one sent later."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flowwarden.ingest.address_halves import is_ipv4
from flowwarden.ingest.contact_rows import ROW, Amounts, Rows, put_amounts
from flowwarden.ingest.flow_counts import UNKNOWN, Flows, counts_of, optional_at, session_of, unwanted_packets
from flowwarden.kernels import Array, kernel, step
from flowwarden.model.contact import DAY_US, HOUR_US, MINUTE_US
from flowwarden.model.flow import Increments
from flowwarden.model.hosts import BUCKETS, Hosts

# A briefer flow is booked whole to its start. So is a longer one, whose end is more likely wrong than true.
_MIN_SPREAD_US, _MAX_SPREAD_US = 2 * MINUTE_US, 366 * DAY_US
# Any flow may have a row for each hour of a day, and a large one for each of a month. Past that a row holds several
# hours, so that a log of small flows with wrong ends does not fill the disk.
_MIN_STEP_LIMIT, _MAX_STEP_LIMIT, _BYTES_A_STEP = 25, 24 * 31 + 1, 10_000
_MAX_HELD_S = 2**31 - 1


class _Increments(NamedTuple):
    """In order of flow. Those of flow `n` begin at `bounds[n]`, which is empty if the source tells none."""

    bounds: Array
    start_us: Array
    end_us: Array
    src_bytes: Array
    dst_bytes: Array


_NO_INCREMENTS = _Increments(*(np.empty(0, np.int64) for _ in _Increments._fields))


class _Senders(NamedTuple):
    """The source of each flow."""

    host: Array
    bucket: Array
    is_ipv4: Array


class _Span(NamedTuple):
    """Some bytes of a flow, and when they were sent."""

    start_us: int
    end_us: int
    sent_bytes: int
    received_bytes: int


def booked(
    flows: Flows, sources: Array, targets: Array, hosts: Hosts, increments: Increments | None
) -> Iterator[tuple[Array, Array]]:
    """Arrays of `ROW`, and their keys: the day times `BUCKETS`, plus the source's bucket."""
    count, done = len(flows.start_us), 0
    later = _NO_INCREMENTS if increments is None else _by_flow(increments, count)
    # Enough for a usual batch at once, and for any one flow, were all its rows wide.
    room = count + count // 4 + 2 * (_MAX_STEP_LIMIT + len(later.start_us) + 1)
    senders = _Senders(sources, np.empty(count, np.uint8), np.empty(count, np.bool_))
    _look_up(hosts.table, senders)
    while done < count:
        rows, keys = np.empty(room, ROW), np.empty(room, np.int64)
        done, filled = _book(flows, senders, targets, later, done, Rows.of(rows), keys)
        yield rows[:filled], keys[:filled]


def _by_flow(increments: Increments, flow_count: int) -> _Increments:
    flow, *columns = increments.take(increments.flow.argsort(kind="stable"))
    return _Increments(np.append(0, np.bincount(flow, minlength=flow_count).cumsum()), *columns)


@kernel
def _look_up(hosts: Array, senders: _Senders) -> None:
    """In a loop of its own, where the processor can wait for many hosts at once."""
    for flow in range(len(senders.host)):
        host = hosts[senders.host[flow]]
        senders.bucket[flow] = host.bucket
        senders.is_ipv4[flow] = is_ipv4((host.high, host.low))


@kernel
def _book(
    flows: Flows, senders: _Senders, targets: Array, later: _Increments, done: int, rows: Rows, keys: Array
) -> tuple[int, int]:
    """Goes on until the rows are full. Returns the flows done, and the rows filled."""
    at = 0
    for flow in range(np.uint64(done), np.uint64(len(targets))):
        whole = _Span(
            flows.start_us[flow],
            max(flows.start_us[flow], flows.end_us[flow]),
            max(_bytes(flows.src_bytes, flows.src_payload_bytes, flow), 0),
            max(_bytes(flows.dst_bytes, flows.dst_payload_bytes, flow), 0),
        )
        resolution_s = max(optional_at(flows.resolution_s, flow), 0)
        if len(later.bounds):
            step_us, span_count = 0, 1 + later.bounds[flow + np.uint64(1)] - later.bounds[flow]
        else:
            step_us, span_count = _steps(whole, resolution_s)
        if at + 2 * span_count > len(keys):
            return np.int64(flow), at

        opened_us = optional_at(flows.opened_us, flow)
        # Each bound of a window may be a whole window away from the packet.
        held_since_us = (whole.start_us if opened_us == UNKNOWN else opened_us) + 2 * resolution_s * 10**6
        session = session_of(flows, flow, senders.is_ipv4[flow], _held_s(held_since_us, whole.end_us))
        counts, largest_reply_bytes = counts_of(flows, flow, session), whole.received_bytes
        one_way_packets, packet_rate = unwanted_packets(flows, flow, session)

        for number in range(span_count):
            span = whole
            if span_count > 1:
                span = _even_span(whole, step_us, number) if step_us else _stated_span(whole, later, flow, number)
            row = rows.narrow[np.uint64(at)]
            row.first_us, row.src_host, row.dst_host = span.start_us, senders.host[flow], targets[flow]
            row.src_port, row.dst_port, row.protocol = flows.src_port[flow], flows.dst_port[flow], flows.protocol[flow]
            row.held_s, row.resolution_s = _held_s(held_since_us, span.end_us), resolution_s
            row.counts, row.is_ssh = counts, session.seen_as_ssh
            # The second is for the other half of a wide row.
            keys[at] = keys[at + 1] = span.start_us // DAY_US * BUCKETS + senders.bucket[flow]
            duration_us = span.end_us - span.start_us
            amounts = Amounts(
                duration_us, span.sent_bytes, span.received_bytes, largest_reply_bytes, one_way_packets, packet_rate
            )
            at = put_amounts(rows, at, amounts)
            counts = largest_reply_bytes = one_way_packets = packet_rate = 0
    return len(targets), at


@step
def _bytes(ip_bytes: Array, payload_bytes: Array, flow: int) -> int:
    return optional_at(payload_bytes, flow) if ip_bytes[flow] == UNKNOWN else ip_bytes[flow]


@step
def _held_s(since_us: int, end_us: int) -> int:
    return min(max(end_us - since_us, 0) // 10**6, _MAX_HELD_S)


@step
def _steps(whole: _Span, resolution_s: int) -> tuple[int, int]:
    """The length of the steps over which a flow is spread, and how many it touches from the start of its first hour."""
    duration_us = whole.end_us - whole.start_us
    if duration_us - 2 * resolution_s * 10**6 <= _MIN_SPREAD_US or duration_us > _MAX_SPREAD_US:
        return 0, 1
    hours = (whole.end_us - 1) // HOUR_US - whole.start_us // HOUR_US + 1
    limit = min(max(max(whole.sent_bytes, whole.received_bytes) // _BYTES_A_STEP, _MIN_STEP_LIMIT), _MAX_STEP_LIMIT)
    step_hours = (hours + limit - 1) // limit
    return step_hours * HOUR_US, (hours + step_hours - 1) // step_hours


@step
def _even_span(whole: _Span, step_us: int, number: int) -> _Span:
    step_start_us = whole.start_us // HOUR_US * HOUR_US + number * step_us
    start_us, end_us = max(step_start_us, whole.start_us), min(step_start_us + step_us, whole.end_us)
    # Differences of running totals lose nothing to rounding.
    sent = _bytes_by(whole, whole.sent_bytes, end_us) - _bytes_by(whole, whole.sent_bytes, start_us)
    received = _bytes_by(whole, whole.received_bytes, end_us) - _bytes_by(whole, whole.received_bytes, start_us)
    return _Span(start_us, end_us, sent, received)


@step
def _bytes_by(whole: _Span, total: int, time_us: int) -> int:
    if time_us == whole.end_us:
        return total
    return int(total * ((time_us - whole.start_us) / (whole.end_us - whole.start_us)))


@step
def _stated_span(whole: _Span, later: _Increments, flow: int, number: int) -> _Span:
    """The first span is what the increments leave, and ends where they begin."""
    begin, end = later.bounds[flow], later.bounds[flow + np.uint64(1)]
    if number:
        at = begin + number - 1
        return _Span(later.start_us[at], later.end_us[at], later.src_bytes[at], later.dst_bytes[at])
    end_us, sent, received = whole.end_us, whole.sent_bytes, whole.received_bytes
    for at in range(begin, end):
        end_us = min(end_us, later.start_us[at])
        sent, received = sent - later.src_bytes[at], received - later.dst_bytes[at]
    return _Span(whole.start_us, max(end_us, whole.start_us), max(sent, 0), max(received, 0))
