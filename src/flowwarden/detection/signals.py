"""A signal is one rule's account of one episode on one UTC day. Signals merge into findings, without the contacts.

An episode that goes on into the judged day gives a second signal for its part in the day before: its *lead-in*.
That counts only if the day before, judged on its own, gave none.

A *note* is a signal that makes no finding, such as of a login. It is seen with the signals of the following days.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.detection.distinct import Scratch, number_distinct
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.view import PEER_SHIFT, PORT_SHIFT, By
from flowwarden.kernels import Array, kernel, step

TOTALS = "flows connections refused unanswered no_payload working handshakes sent_bytes received_bytes".split()
NOTE_DAYS = 30
SAMPLE_FLOWS, TIMELINE_STEPS = 3, 24
# Enough that a few wrongly dated records do not hide the real ones from the blocking policy.
HANDSHAKE_TIMES = 10
NO_SIGNALS = pl.DataFrame()
_PEER, _PORT, _PROTOCOL = (np.uint64(part) for part in (By.PEER, By.PORT, By.PROTOCOL))
SAMPLE_OUTCOMES = ["midstream", "refused", "unanswered", "answered", None]


class _Contacts(NamedTuple):
    first_us: Array
    last_us: Array
    flows: Array
    handshakes: Array
    edges: Array


class _Described(NamedTuple):
    """Each has a row for each signal."""

    # In each equal step of its time: the flows, and the peers and ports that were new.
    timeline: Array
    new_peers: Array
    new_ports: Array
    # The latest times of handshakes, and zeros.
    handshakes_us: Array
    has_one_protocol: Array


def signals_of(episodes: Episodes, key: Sequence[str | pl.Expr], totals: Mapping[str, Array] = {}) -> pl.DataFrame:
    """`key` names the behaviour among the rule's others: from `src_ip`, `dst_ip`, `dst_port`, `protocol` and facts.

    `totals` are summed over each signal's contacts, like `TOTALS`. The source stays as `src_host` too.
    """
    view, contacts = episodes.view, episodes.view.contacts
    if not len(episodes) or not (goes_on := contacts.first_us[episodes.last_rows] >= view.start_us).any():
        return NO_SIGNALS
    days, numbers = _by_day(episodes := episodes.keep(goes_on))
    firsts = view.take(days.first_rows)
    columns = {
        **{name: values[numbers] for name, values in episodes.facts.items()},
        **{name: days.total(contacts[name]) for name in TOTALS},
        **{name: days.total(values) for name, values in totals.items()},
        **{name: days.highest(contacts[name]) for name in ("last_us", "end_us")},
        **_samples(days),
        **_described(days),
        "src_host": firsts.contacts.src_host,
        "subject": firsts.addresses(view.subject),
        "bucket": view.hosts.table["bucket"][firsts.subjects],
        "day": np.full(len(days), view.day, np.int32),
        "is_note": np.zeros(len(days), bool),
        "is_lead_in": firsts.contacts.first_us < view.start_us,
    }
    named = firsts.named("src_host", "dst_host", "dst_port", "protocol", "src_local", "dst_local", "first_us")
    parts = [pl.col(part) if isinstance(part, str) else part for part in key]
    scopes = [f"{view.subject}_scope", *([f"{view.peer}_scope"] if By.PEER in episodes.by else [])]
    return named.hstack([pl.Series(name, values) for name, values in columns.items()]).with_columns(
        key=pl.concat_str([part.cast(pl.String).fill_null("") for part in parts], separator=" "),
        key_scopes=pl.concat_str(scopes, separator=" ", ignore_nulls=True),
    )


def notes_of(episodes: Episodes, key: Sequence[str]) -> pl.DataFrame:
    return notes.with_columns(is_note=True) if len(notes := signals_of(episodes, key)) else notes


def noted_before(signals: pl.DataFrame, name: str) -> pl.DataFrame:
    """Without the notes. A new column says whether a signal's key has one from before its view, up to `NOTE_DAYS` ago."""
    others = signals.filter(~pl.col("is_note")).with_row_index("place")
    notes, days_ago = (
        signals.filter("is_note").select("key", "key_scopes", noted_day="day"),
        pl.col("day") - pl.col("noted_day"),
    )
    pairs = others.select("place", "key", "key_scopes", "day").join(notes, on=["key", "key_scopes"])
    noted = pairs.filter(days_ago.is_between(2, NOTE_DAYS))["place"]
    return others.with_columns(pl.col("place").is_in(noted.implode()).alias(name)).drop("place")


def stacked(signals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    filled = [frame for frame in signals if len(frame)]
    return pl.concat(filled, how="diagonal_relaxed") if filled else NO_SIGNALS


def _by_day(episodes: Episodes) -> tuple[Episodes, Array]:
    """The episodes cut at the start of the judged day, and for each piece the episode that it is of."""
    earlier = episodes.total(episodes.view.contacts.first_us < episodes.view.start_us)
    # The episodes all reach into the judged day, so no cut falls on a bound.
    bounds = np.sort(np.append(episodes.bounds, (episodes.bounds[:-1] + earlier)[earlier > 0]))
    return replace(episodes, bounds=bounds), np.searchsorted(episodes.bounds, bounds[:-1], side="right") - 1


def _listed(values: pl.Series, sizes: Array) -> pl.Series:
    """The values cut into lists of these sizes, none of which is zero."""
    if (sizes == sizes[0]).all():
        return values.reshape((len(sizes), -1)).cast(pl.List(values.dtype))
    numbers = pl.Series("list", np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)).set_sorted()
    lists = pl.LazyFrame([numbers, values.alias("value")]).group_by("list", maintain_order=True).all()
    return lists.collect(engine="in-memory")["value"]


def _samples(days: Episodes) -> dict[str, Array | pl.Series]:
    """The first contacts. Where there are too few, the last is repeated."""
    places = np.minimum(days.bounds[:-1, None] + np.arange(SAMPLE_FLOWS), days.bounds[1:, None] - 1)
    samples = days.view.take(days.rows[places.ravel()])
    c, sizes = samples.contacts, np.full(len(days), SAMPLE_FLOWS)
    cases = [c.connections == 0, c.refused == c.connections, c.failed == c.connections, c.unknown < c.connections]
    outcomes = np.select(cases, range(len(cases)), len(cases)).astype(np.uint8)
    numbers = {
        "start_us": c.first_us,
        "src_port": c.first_src_port,
        "dst_port": c.dst_port,
        "protocol": c.protocol,
        "outcome": outcomes,
    }
    return {
        "sample_count": days.sizes.clip(max=SAMPLE_FLOWS).astype(np.uint8),
        **{f"sample_{name}": values.reshape(-1, SAMPLE_FLOWS) for name, values in numbers.items()},
        **{f"sample_{end}_ip": _listed(samples.addresses(end), sizes) for end in ("src", "dst")},
    }


def _described(days: Episodes) -> dict[str, Array | pl.Series]:
    view, count = days.view, len(days)
    steps = np.zeros((3, count, TIMELINE_STEPS), np.uint32)
    described = _Described(*steps, np.zeros((count, HANDSHAKE_TIMES), np.int64), np.empty(count, bool))
    contacts = _Contacts(*(view.contacts[name] for name in ("first_us", "last_us", "flows", "handshakes")), view.edges)
    peers, ports = np.empty((2, len(days.rows)), np.uint64)
    peer_count, port_count = _describe(contacts, days.rows, days.bounds, view.scratch, described, peers, ports)
    addresses, names = view.hosts.listed["ip"], {"src": "source", "dst": "target"}
    lists = [
        (names[view.subject], addresses.gather(view.subjects[days.first_rows]), np.ones(count, np.int64)),
        (
            names[view.peer],
            addresses.gather(peers[:peer_count] >> PEER_SHIFT),
            described.new_peers.sum(axis=1, dtype=np.int64),
        ),
        (
            "port",
            pl.Series((ports[:port_count] >> PORT_SHIFT).astype(np.uint16)),
            described.new_ports.sum(axis=1, dtype=np.int64),
        ),
    ]
    return {
        **described._asdict(),
        **{f"{name}s": _listed(values, sizes) for name, values, sizes in lists},
        **{f"{name}_count": sizes for name, _, sizes in lists},
    }


@kernel
def _describe(
    contacts: _Contacts, rows: Array, bounds: Array, scratch: Scratch, described: _Described, peers: Array, ports: Array
) -> tuple[int, int]:
    """Also lists each signal's peers and ports, in the order that they came, and returns how many those are in all."""
    peer_count = port_count = 0
    for signal in range(len(bounds) - 1):
        members = rows[bounds[signal] : bounds[signal + 1]]
        begin_us, first_edge = contacts.first_us[members[0]], contacts.edges[members[0]]
        steps_per_us = TIMELINE_STEPS / (contacts.first_us[members[-1]] - begin_us + 1)
        steps, differences = scratch.counts, np.uint64(0)
        for place in range(len(members)):
            row = np.uint64(members[place])
            steps[place] = np.uint32((contacts.first_us[row] - begin_us) * steps_per_us)
            described.timeline[signal, steps[place]] += contacts.flows[row]
            differences |= contacts.edges[row] ^ first_edge
        described.has_one_protocol[signal] = differences & _PROTOCOL == 0
        new_peers, new_ports = described.new_peers[signal], described.new_ports[signal]
        peer_count += _list_new(contacts.edges, _PEER, members, differences, scratch, new_peers, peers[peer_count:])
        port_count += _list_new(contacts.edges, _PORT, members, differences, scratch, new_ports, ports[port_count:])
        place, room = len(members), HANDSHAKE_TIMES
        while place and room:
            place -= 1
            if contacts.handshakes[np.uint64(members[place])]:
                room -= 1
                described.handshakes_us[signal, room] = contacts.last_us[members[place]]
    return peer_count, port_count


@step
def _list_new(
    edges: Array, what: np.uint64, members: Array, differences: np.uint64, scratch: Scratch, new: Array, listed: Array
) -> int:
    """`scratch.counts` holds each row's step."""
    if differences & what == 0:
        members = members[:1]
    number_distinct(edges, what, members, scratch)
    count = 0
    for place in range(len(members)):
        if scratch.numbers[place] == count:
            new[scratch.counts[place]] += 1
            listed[count] = scratch.values[count]
            count += 1
    return count
