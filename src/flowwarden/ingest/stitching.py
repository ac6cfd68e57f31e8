"""Which of a key's records belong to one conversation, and which period has those that cross an edge."""

import numpy as np

from flowwarden.ingest.host_pairs import HostPairs
from flowwarden.ingest.ordering import Ordered
from flowwarden.ingest.periods import MARGIN_US, PERIOD_US, SECOND_US
from flowwarden.ingest.records import (
    CONTINUES,
    IS_BLOCKED,
    TELLS_CONTINUATION,
    UNKNOWN,
    A,
    B,
    has,
    packets_of,
    sender,
)
from flowwarden.ingest.sizes import carries_payload
from flowwarden.kernels import Array, Record, kernel, step
from flowwarden.model.flow import TCP

# A longer silence ends a flow. Record times may be a minute late, and windows a minute apart.
STITCH_GAP_S = 120
# Unless what follows the silence cannot be a new connection.
CONTINUATION_GAP_S = 3600
# A handshake, a request, a reply and a close.
_PACKETS_OF_A_WHOLE_CONNECTION = 7
# A client picks one of 14,000 ports or more. With this few connections, it does not pick one three times by chance.
_FEW_CONNECTIONS, _RETURNS_BEYOND_CHANCE = 300, 3
# The same exchange, made again from a fixed port, varies in size by less than this factor.
_SIZE_SPREAD_OF_A_REPEAT = 2
# What began longer than this before an edge has shown its outcome and its size by then.
_YOUNG_US = MARGIN_US // 2
_NEVER_S = -(2**62)
# A stretch of a key's records with no silence in it. Its largest record stands for a side, since several interfaces
# may log the same packets.
_SPELL = np.dtype(
    [
        *((name, "i8") for name in ("begin", "silence_s", "start_us", "end_us", "bytes")),
        # For each end. `sent` and `passed` count records.
        *((name, "i8", (2,)) for name in ("packets", "sent", "passed")),
        *((name, "?") for name in ("has_payload", "may_be_open")),
    ],
    align=True,
)


def stitch(ordered: Ordered, pairs: HostPairs, by_period: bool) -> int:
    """Mark each entry that `begins` a conversation. Returns how many do."""
    spells = np.empty((ordered.keys["end"] - ordered.keys["begin"]).max(initial=0), _SPELL)
    return _stitch(ordered, pairs.numbers, pairs.ends, np.bincount(pairs.numbers), by_period, spells)


@step
def _ends_spell(row: Record, silence_s: int) -> bool:
    return silence_s > (CONTINUATION_GAP_S if has(row, CONTINUES) else STITCH_GAP_S)


@kernel
def hand_over(ordered: Ordered) -> None:
    """A spell that begins shortly before an edge keeps its records in the margin after it.

    Both periods must agree, so this looks at nothing but the records within a margin of the edge.
    """
    rows, entries = ordered.records.rows, ordered.entries
    for key in ordered.keys:
        period = np.int64(entries[key.begin].period)
        for next_period in (period, period + 1):
            edge_us = next_period * PERIOD_US
            if not rows[entries[key.begin].row].start_us < edge_us <= rows[entries[key.end - 1].row].start_us:
                continue
            latest_s, is_young = _NEVER_S, False
            for at in range(key.begin, key.end):
                row = rows[entries[at].row]
                if not edge_us - MARGIN_US <= row.start_us < edge_us + MARGIN_US:
                    continue
                if _ends_spell(row, row.start_us // SECOND_US - latest_s):
                    is_young = edge_us - _YOUNG_US <= row.start_us < edge_us
                if is_young and row.start_us >= edge_us:
                    entries[at].is_owned = next_period != period
                latest_s = max(latest_s, row.end_us // SECOND_US)


@kernel
def _stitch(
    ordered: Ordered, key_pairs: Array, ends: Array, keys_of_pairs: Array, by_period: bool, spells: Array
) -> int:
    count = 0
    for number in range(len(ordered.keys)):
        key, pair = ordered.keys[number], key_pairs[number]
        latest_s, spell_count, is_doubtful = _NEVER_S, 0, False
        for at in range(key.begin, key.end):
            entry = ordered.entries[at]
            row = ordered.records.rows[entry.row]
            silence_s = row.start_us // SECOND_US - latest_s
            entry.begins = _ends_spell(row, silence_s)
            if entry.begins:
                spells[spell_count].begin, spells[spell_count].silence_s = at, silence_s
                spell_count += 1
                is_doubtful |= silence_s <= CONTINUATION_GAP_S
            latest_s = max(latest_s, row.end_us // SECOND_US)
        count += spell_count
        if is_doubtful:
            _describe(ordered, key, ends[pair, A].ip_header_bytes, spells)
            is_held = keys_of_pairs[pair] <= _FEW_CONNECTIONS and _is_held(spells, spell_count, by_period)
            count -= _resume(ordered.entries, spells, spell_count, is_held)
    return count


@step
def _describe(ordered: Ordered, key: Record, ip_header_bytes: int, spells: Array) -> None:
    number = -1
    for at in range(key.begin, key.end):
        row = ordered.records.rows[ordered.entries[at].row]
        if ordered.entries[at].begins:
            number += 1
            new = spells[number]
            new.start_us, new.end_us = row.start_us, row.end_us
            new.bytes, new.has_payload, new.may_be_open = UNKNOWN, False, row.protocol == TCP
            for end in (A, B):
                new.packets[end], new.sent[end], new.passed[end] = UNKNOWN, 0, 0
        spell, side, packets = spells[number], sender(row), packets_of(row)
        spell.bytes, spell.packets[side] = max(spell.bytes, row.bytes), max(spell.packets[side], packets)
        spell.end_us = max(spell.end_us, row.end_us)
        spell.sent[side] += 1
        spell.passed[side] += 0 if has(row, IS_BLOCKED) else 1
        spell.has_payload |= carries_payload(packets, row.bytes, ip_header_bytes)
        # Where the source says which records continue a flow, nothing is inferred.
        spell.may_be_open &= not has(row, TELLS_CONTINUATION)


@step
def _resume(entries: Array, spells: Array, count: int, is_held: bool) -> int:
    """Join each spell to the one before if it cannot be a new connection. Returns how many were joined."""
    resumed, had_payload, a_passed, b_passed = 0, False, False, False
    for number in range(count):
        spell = spells[number]
        had_payload |= spell.has_payload
        if spell.silence_s <= CONTINUATION_GAP_S:
            # An idle session sends keep-alives, and its last packets may come long after its data.
            is_open = spell.may_be_open and (is_held or (had_payload and _is_fragment(spell)))
            if is_open or _is_late_reply(spell, spells[number - 1], (a_passed, b_passed)):
                entries[spell.begin].begins = False
                resumed += 1
        a_passed |= spell.passed[A] > 0
        b_passed |= spell.passed[B] > 0
    return resumed


@step
def _is_held(spells: Array, count: int, by_period: bool) -> bool:
    """Whether the key keeps coming back with payload, and not for the same short exchange."""
    with_payload, lasting, min_bytes, max_bytes = 0, 0, np.inf, 0.0
    for number in range(count):
        spell = spells[number]
        with_payload += 1 if spell.has_payload else 0
        lasting += 1 if spell.end_us - spell.start_us >= STITCH_GAP_S * SECOND_US else 0
        if spell.bytes != UNKNOWN:
            min_bytes, max_bytes = min(min_bytes, spell.bytes), max(max_bytes, spell.bytes)
    # A steady session may differ in size only as it opens or closes, and a period need not see either.
    is_steady = by_period and lasting > count / 2
    return with_payload >= _RETURNS_BEYOND_CHANCE and (is_steady or max_bytes > _SIZE_SPREAD_OF_A_REPEAT * min_bytes)


@step
def _is_fragment(spell: Record) -> bool:
    is_counted = max(spell.packets[A], spell.packets[B]) != UNKNOWN
    return is_counted and max(spell.packets[A], 0) + max(spell.packets[B], 0) < _PACKETS_OF_A_WHOLE_CONNECTION


@step
def _is_late_reply(spell: Record, previous: Record, ever_passed: tuple[bool, bool]) -> bool:
    if spell.sent[A] and spell.sent[B]:
        return False
    replier, asker = (A, B) if spell.sent[A] else (B, A)
    if spell.passed[replier]:
        return previous.passed[asker] > 0 and previous.sent[replier] == 0
    # A firewall forgets a request after a while, and then rejects the reply.
    return ever_passed[asker]
