"""A signal is one rule's account of one episode on one UTC day. Signals merge into findings, without the contacts.

An episode that goes on into the judged day gives a second signal for its part in the day before: its *lead-in*.
That counts only if the day before, judged on its own, gave none.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.detection.distinct import Scratch, number_distinct
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.view import PEER_SHIFT, PORT_SHIFT, By, Values
from flowwarden.kernels import Array, kernel, step
from flowwarden.model.contact import failed

TOTALS = "flows connections refused unanswered no_payload working handshakes sent_bytes received_bytes".split()
SAMPLE_FLOWS, TIMELINE_STEPS = 3, 24
# Enough that a few wrongly dated records do not hide the real ones from the blocking policy.
HANDSHAKE_TIMES = 10
NO_SIGNALS = pl.DataFrame()
_PEER, _PORT, _PROTOCOL = (np.uint64(part) for part in (By.PEER, By.PORT, By.PROTOCOL))
_connections = pl.col("connections")
_outcome = (
    pl.when(_connections == 0)
    .then(pl.lit("midstream"))
    .when(pl.col("refused") == _connections)
    .then(pl.lit("refused"))
    .when(failed == _connections)
    .then(pl.lit("unanswered"))
    .when(pl.col("unknown") < _connections)
    .then(pl.lit("answered"))
)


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


def signals_of(episodes: Episodes, key: Sequence[str | pl.Expr], totals: Mapping[str, Values] = {}) -> pl.DataFrame:
    """`key` names the behaviour among the rule's others: from `src_ip`, `dst_ip`, `dst_port`, `protocol` and facts.

    `totals` are summed over each signal's contacts, like `TOTALS`. The ends stay as `src_host` and `dst_host` too.
    """
    view = episodes.view
    if len(episodes):
        episodes = episodes.keep(view.array("first_us")[episodes.last_rows] >= view.start_us)
    if not len(episodes):
        return NO_SIGNALS
    days, numbers = _by_day(episodes)
    firsts = view.contacts.select("src_host", "dst_host", "dst_port", "protocol", "src_local", "dst_local", "first_us")
    signals = view.hosts.named(firsts := firsts[days.first_rows]).with_columns(
        firsts["src_host"],
        firsts["dst_host"],
        *(episodes.facts[numbers] if episodes.facts.width else ()),
        *(days.total(name).alias(name) for name in TOTALS),
        *(days.total(values).alias(name) for name, values in totals.items()),
        *(days.highest(name).alias(name) for name in ("last_us", "end_us")),
        *_samples(days),
        bucket=view.hosts.listed["bucket"].gather(firsts[f"{view.subject}_host"]),
    )
    columns = [pl.col(part) if isinstance(part, str) else part for part in key]
    ends = [view.subject, *([view.peer] if By.PEER in episodes.by else [])]
    return (
        signals.with_columns(_described(days))
        .with_columns(
            key=pl.concat_str([column.cast(pl.String).fill_null("") for column in columns], separator=" "),
            key_scopes=pl.concat_str(
                [pl.col(f"{end}_scope").cast(pl.String) for end in ends], separator=" ", ignore_nulls=True
            ),
            subject=f"{view.subject}_ip",
            day=pl.lit(view.day, pl.Int32),
            is_lead_in=pl.col("first_us") < view.start_us,
            protocol=pl.when("has_one_protocol").then("protocol"),
        )
        .drop("has_one_protocol")
    )


def stacked(signals: Sequence[pl.DataFrame]) -> pl.DataFrame:
    filled = [frame for frame in signals if len(frame)]
    return pl.concat(filled, how="diagonal_relaxed") if filled else NO_SIGNALS


def _by_day(episodes: Episodes) -> tuple[Episodes, Array]:
    """The episodes cut at the start of the judged day, and for each piece the episode that it is of."""
    earlier = episodes.total(episodes.view.array("first_us") < episodes.view.start_us).to_numpy()
    # The episodes all reach into the judged day, so no cut falls on a bound.
    bounds = np.sort(np.append(episodes.bounds, (episodes.bounds[:-1] + earlier)[earlier > 0]))
    return replace(episodes, bounds=bounds), np.searchsorted(episodes.bounds, bounds[:-1], side="right") - 1


def _listed(frame: pl.DataFrame, sizes: Array) -> list[pl.Series]:
    """Each column cut into lists of these sizes, none of which is zero."""
    if len(frame) == len(sizes):
        return [column.reshape((-1, 1)).arr.to_list() for column in frame]
    numbers = pl.Series("list", np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)).set_sorted()
    lists = frame.with_columns(numbers).lazy().group_by("list", maintain_order=True).all()
    return lists.collect(engine="in-memory").drop("list").get_columns()


def _samples(days: Episodes) -> list[pl.Series]:
    places = days.bounds[:-1, None] + np.arange(SAMPLE_FLOWS)
    rows = days.rows[places[places < days.bounds[1:, None]]]
    needed = "first_us src_host first_src_port dst_host dst_port protocol connections refused unanswered unknown"
    addresses = pl.lit(days.view.hosts.listed["ip"])
    samples = days.view.contacts.select(needed.split())[rows].select(
        sample_start_us="first_us",
        sample_src_ip=addresses.gather("src_host"),
        sample_src_port="first_src_port",
        sample_dst_ip=addresses.gather("dst_host"),
        sample_dst_port="dst_port",
        sample_protocol="protocol",
        sample_outcome=_outcome,
    )
    return _listed(samples, days.sizes.clip(max=SAMPLE_FLOWS))


def _described(days: Episodes) -> list[pl.Series]:
    view, count = days.view, len(days)
    steps = np.zeros((3, count, TIMELINE_STEPS), np.uint32)
    described = _Described(*steps, np.zeros((count, HANDSHAKE_TIMES), np.int64), np.empty(count, bool))
    contacts = _Contacts(*map(view.array, ("first_us", "last_us", "flows", "handshakes")), view.edges)
    peers, ports = np.empty((2, len(days.rows)), np.uint64)
    peer_count, port_count = _describe(contacts, days.rows, days.bounds, view.scratch, described, peers, ports)
    addresses = view.hosts.listed["ip"]
    names = {"src": "sources", "dst": "targets"}
    subjects = addresses.gather(view.array(f"{view.subject}_host")[days.first_rows])
    lists = [
        (names[view.subject], subjects, np.ones(count, np.int64)),
        (names[view.peer], addresses.gather(peers[:peer_count] >> PEER_SHIFT), described.new_peers.sum(axis=1)),
        ("ports", pl.Series((ports[:port_count] >> PORT_SHIFT).astype(np.uint16)), described.new_ports.sum(axis=1)),
    ]
    return [
        *(pl.Series(name, values) for name, values in described._asdict().items()),
        *(_listed(values.to_frame(name), sizes.astype(np.int64))[0] for name, values, sizes in lists),
        *(pl.Series(f"{name.removesuffix('s')}_count", sizes.astype(np.uint32)) for name, _, sizes in lists),
    ]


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
