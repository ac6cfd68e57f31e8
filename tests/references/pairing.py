"""Pairing in plain Python, one record at a time. It leaves out who opened a conversation, which is inference."""

from collections import Counter, defaultdict
from typing import NamedTuple

TCP = 6
STITCH_GAP_S, CONTINUATION_GAP_S = 120, 3600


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

    @property
    def has_payload(self):
        return self.bytes > self.packets * (84 if ":" in self.sender[0] else 64)


class Conversation(NamedTuple):
    start_s: int
    end_s: int
    protocol: int
    # For each end, in order: its address and port, and the packets and bytes that it sent.
    ends: tuple


def conversations(records):
    by_key = defaultdict(list)
    for record in set(records):
        by_key[frozenset([record.sender, record.receiver]), record.protocol].append(record)
    keys_of_hosts = Counter(_hosts(ends) for ends, _ in by_key)
    return sorted(
        _summed(joined, sorted(ends))
        for (ends, _), members in by_key.items()
        for joined in _rejoined(_spells(members), keys_of_hosts[_hosts(ends)])
    )


def _hosts(ends):
    return frozenset(address for address, _ in ends)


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


def _rejoined(spells, keys_of_hosts):
    """A spell joins the one before if it cannot be a new connection."""
    runs, joined = [run for _, run in spells], []
    sizes = [max(record.bytes for record in run) for run in runs]
    talks = [any(record.has_payload for record in run) for run in runs]
    is_held = keys_of_hosts <= 300 and sum(talks) >= 3 and max(sizes) > 2 * min(sizes)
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


def _summed(records, ends):
    def most_seen(end, size):
        """Every interface on the path logs the same packets."""
        totals = Counter()
        for record in records:
            if record.sender == end:
                totals[record.interface] += getattr(record, size)
        return max(totals.values(), default=0)

    return Conversation(
        min(record.start_s for record in records),
        max(record.end_s for record in records),
        records[0].protocol,
        tuple((*end, most_seen(end, "packets"), most_seen(end, "bytes")) for end in ends),
    )
