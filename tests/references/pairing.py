"""Pairing in plain Python, one record at a time. It leaves out who opened a conversation, which is inference."""

from collections import Counter, defaultdict
from ipaddress import ip_address
from typing import NamedTuple

TCP = 6
STITCH_GAP_S, CONTINUATION_GAP_S = 120, 3600
PERIOD_S, MARGIN_S = 6 * 3600, 3600


class Record(NamedTuple):
    start_s: int
    end_s: int
    # Each is an address and a port.
    sender: tuple[str, int]
    receiver: tuple[str, int]
    protocol: int
    packets: int
    bytes: int
    interface: str
    blocked: bool
    # None if the source does not say.
    continues: bool | None
    scope: str
    # The end at which it was logged.
    own: tuple[str, int]

    @property
    def has_payload(self):
        return self.bytes > self.packets * (84 if ":" in self.sender[0] else 64)


class End(NamedTuple):
    address: str
    port: int
    scope: str | None
    # What it sent.
    packets: int
    bytes: int
    # The start and the bytes of each record that came long after the first.
    increments: list


class Conversation(NamedTuple):
    start_s: int
    end_s: int
    opened_s: int
    protocol: int
    ends: tuple[End, End]


def conversations(records, by_period=False):
    records = set(records)
    if not by_period:
        return sorted(_of_period(records, None))
    periods = {record.start_s // PERIOD_S for record in records}
    return sorted(one for period in periods for one in _of_period(seen_by(period, records), period))


def seen_by(period, records):
    return [one for one in records if period * PERIOD_S - MARGIN_S <= one.start_s < (period + 1) * PERIOD_S + MARGIN_S]


def _of_period(records, period):
    by_key = defaultdict(list)
    for record in records:
        by_key[frozenset([record.sender, record.receiver]), record.protocol, record.scope].append(record)
    owned, by_traffic = set(), defaultdict(dict)
    for (ends, protocol, scope), members in by_key.items():
        owned |= {record for record in members if period is None or _owner(record, members) == period}
        by_traffic[ends, protocol][scope] = members
    if period is not None:
        wanted = {
            (frozenset([one.sender, one.receiver]), one.protocol)
            for one in records
            if one.start_s // PERIOD_S == period
        }
        by_traffic = {traffic: by_traffic[traffic] for traffic in wanted}
    keys = [
        (ends, *key) for (ends, _), by_scope in by_traffic.items() for key in _across_scopes(sorted(ends), by_scope)
    ]
    keys_of_hosts = Counter(_hosts(ends, scopes) for ends, scopes, _ in keys)
    for ends, scopes, members in keys:
        for joined in _rejoined(_spells(members), keys_of_hosts[_hosts(ends, scopes)], period is not None):
            if owned.intersection(joined):
                found = _summed(joined, [record for record in joined if record in owned], scopes)
                if found.opened_s == found.start_s or any(end.packets for end in found.ends):
                    yield found


def _owner(record, members):
    """A spell that begins in the last half hour of a period keeps its records in the margin."""
    period = record.start_s // PERIOD_S
    edge_s = period * PERIOD_S
    for _, spell in _spells(one for one in members if edge_s - MARGIN_S <= one.start_s < edge_s + MARGIN_S):
        if record in spell and edge_s - MARGIN_S / 2 <= spell[0].start_s < edge_s:
            return period - 1
    return period


def _across_scopes(ends, by_scope):
    """The scope of each end, and the records, of each flow that these endpoints stand for."""
    homes = [{scope for scope, members in by_scope.items() if any(one.own == end for one in members)} for end in ends]
    if len(by_scope) == 2 and sorted(map(list, homes)) == sorted([scope] for scope in by_scope):
        scopes = {end: min(home) for end, home in zip(ends, homes, strict=True)}
        return [(scopes, [record for members in by_scope.values() for record in members])]
    return [(dict.fromkeys(ends, scope), members) for scope, members in by_scope.items()]


def _hosts(ends, scopes):
    return frozenset((scopes[end], end[0]) for end in ends)


def _spells(records):
    """Runs of records with no silence in them, each with the silence before it."""
    spells, latest_s = [], None
    # Of records that begin together, one that opens a connection decides.
    for record in sorted(records, key=lambda one: (one.start_s, bool(one.continues))):
        silence_s = float("inf") if latest_s is None else record.start_s - latest_s
        if silence_s > (CONTINUATION_GAP_S if record.continues else STITCH_GAP_S):
            spells.append((silence_s, []))
        spells[-1][1].append(record)
        latest_s = max(record.end_s, latest_s or 0)
    return spells


def _rejoined(spells, keys_of_hosts, by_period):
    """A spell joins the one before if it cannot be a new connection."""
    runs, joined = [run for _, run in spells], []
    sizes = [max(record.bytes for record in run) for run in runs]
    talks = [any(record.has_payload for record in run) for run in runs]
    lasting = [max(record.end_s for record in run) - run[0].start_s >= STITCH_GAP_S for run in runs]
    is_steady = by_period and sum(lasting) > len(runs) / 2
    is_held = keys_of_hosts <= 300 and sum(talks) >= 3 and (is_steady or max(sizes) > 2 * min(sizes))
    for at, (silence_s, run) in enumerate(spells):
        may_be_open = all(record.protocol == TCP and record.continues is None for record in run)
        largest = [max(one.packets for one in run if one.sender == end) for end in {one.sender for one in run}]
        is_fragment = sum(largest) < 7 and any(talks[: at + 1])
        if silence_s <= CONTINUATION_GAP_S and (
            _is_late_reply(run, runs[:at]) or (may_be_open and (is_fragment or is_held))
        ):
            joined[-1] += run
        else:
            joined.append(list(run))
    return joined


def _is_late_reply(run, earlier):
    if len({record.sender for record in run}) > 1:
        return False
    replier = run[0].sender

    def has_request(records):
        return any(record.sender != replier and not record.blocked for record in records)

    if all(record.blocked for record in run):
        return any(map(has_request, earlier))
    return has_request(earlier[-1]) and all(record.sender != replier for record in earlier[-1])


def _summed(records, owned, scopes):
    start_s = min(record.start_s for record in owned)

    def believed(end, size):
        """Every interface on the path logs the same packets. Of two that saw as much, the earlier counts."""
        totals = Counter()
        for record in sorted(records, key=_order):
            totals[record.interface] += getattr(record, size) if record.sender == end else 0
        interface = max(totals, key=totals.get)
        return [record for record in owned if record.sender == end and record.interface == interface]

    def summed(end):
        return End(
            *end,
            scopes[end] if end[0].startswith(("10.", "fd")) else None,
            sum(record.packets for record in believed(end, "packets" if owned == records else "bytes")),
            sum(record.bytes for record in believed(end, "bytes")),
            sorted((one.start_s, one.bytes) for one in believed(end, "bytes") if one.start_s > start_s + STITCH_GAP_S),
        )

    end_s, opened_s = max(record.end_s for record in owned), min(record.start_s for record in records)
    return Conversation(start_s, end_s, opened_s, records[0].protocol, tuple(summed(end) for end in sorted(scopes)))


def _order(record):
    """Within a second any fixed order would do. This is the product's."""
    lower = min(record.sender, record.receiver, key=lambda end: ip_address(end[0]))
    signs = record.blocked, record.own == record.receiver, record.sender != lower
    return record.start_s, bool(record.continues), signs, record.scope, record.interface
