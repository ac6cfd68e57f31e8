"""The contacts that a rule sees: those of one UTC day, and those that the same sources made the day before."""

from dataclasses import dataclass, replace
from enum import IntFlag
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from flowwarden.detection.contacts import Contacts
from flowwarden.detection.distinct import Scratch, scratch_for
from flowwarden.kernels import Array, kernel
from flowwarden.model.contact import DAY_US
from flowwarden.model.hosts import Hosts

PEER_SHIFT, PORT_SHIFT = 24, 8
_RUN_BITS = 31


class By(IntFlag):
    """What tells a subject's contacts apart. Each is its bits in `View.edges`."""

    SUBJECT_ALONE = 0
    PEER = (2**32 - 1) << PEER_SHIFT
    PORT = (2**16 - 1) << PORT_SHIFT
    PROTOCOL = 2**8 - 1
    SERVICE = PEER | PORT
    EDGE = PEER | PORT | PROTOCOL


@dataclass(frozen=True, eq=False)
class View:
    """The *subject* is the end whose contacts are all here, each subject's in order of time. The other is its *peer*."""

    day: int
    contacts: Contacts
    hosts: Hosts
    subject: Literal["src", "dst"] = "src"

    @classmethod
    def of_named(cls, day: int, contacts: pl.DataFrame, subject: Literal["src", "dst"]) -> "View":
        """From contacts that were gathered from many shares, in any order."""
        hosts = Hosts()
        ordered = contacts.sort("first_us", "src_ip", "dst_ip", "dst_port", "protocol", "src_scope", "dst_scope")
        return cls(day, Contacts.of(hosts.numbered(ordered)), hosts, subject)

    def __len__(self) -> int:
        return len(self.contacts)

    @property
    def peer(self) -> Literal["src", "dst"]:
        return "dst" if self.subject == "src" else "src"

    @property
    def start_us(self) -> int:
        return self.day * DAY_US

    @property
    def subjects(self) -> Array:
        return self.contacts[f"{self.subject}_host"]

    def after(self, earlier: "View | None") -> "View":
        """With what its subjects did in an earlier view, if that is of the day before."""
        if earlier is None or earlier.day != self.day - 1:
            return self
        same = earlier.where(earlier.is_among(self.subjects))
        return replace(self, contacts=same.contacts.then(self.contacts)) if len(same) else self

    def where(self, is_kept: Array) -> "View":
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))

    def take(self, rows: Array) -> "View":
        return replace(self, contacts=self.contacts.take(rows))

    def with_columns(self, **columns: Array) -> "View":
        """The columns must not change the order or the ends."""
        changed = replace(self, contacts=self.contacts.with_columns(**columns))
        vars(changed).update({name: vars(self)[name] for name in ("order", "edges", "scratch") if name in vars(self)})
        return changed

    def addresses(self, end: str) -> pl.Series:
        return self.hosts.listed["ip"][pl.Series(self.contacts[f"{end}_host"])]

    def named(self, *names: str) -> pl.DataFrame:
        """These columns or all, with the scope and the address of each end that is among them."""
        return self.hosts.named(self.contacts.frame(*names))

    def pairs(self) -> pl.DataFrame:
        """The distinct sources and targets, by name."""
        ends = np.stack([self.contacts.src_host, self.contacts.dst_host], axis=1)
        # Both numbers are sorted as one.
        sources, targets = np.unique(ends.view(np.uint64)).view(np.uint32).reshape(-1, 2).T
        return self.hosts.named(pl.DataFrame({"src_host": sources, "dst_host": targets}))

    def is_among(self, subjects: Array) -> Array:
        """For each row, whether its subject is one of these hosts."""
        is_listed = np.zeros(len(self.hosts), bool)
        is_listed[subjects] = True
        return is_listed.take(self.subjects)

    def subject_totals(self, values: Array) -> Array:
        """For each row, the sum over all the rows of its subject."""
        totals = np.empty(len(self), np.int64)
        _total_by_subject(self.order, self.subjects, values.astype(np.int64, copy=False), totals)
        return totals

    @cached_property
    def order(self) -> Array:
        """The rows, with each subject's together."""
        subjects = self.subjects
        # Contacts come in runs of one subject, which are far fewer to sort.
        begins = np.flatnonzero(np.append(True, subjects[1:] != subjects[:-1]))
        # NumPy sorts plain numbers far quicker than it finds their order.
        runs = np.sort(subjects[begins].astype(np.int64) << _RUN_BITS | np.arange(len(begins))) & 2**_RUN_BITS - 1
        _unroll(begins[runs], np.append(begins[1:], len(self))[runs], order := np.empty(len(self), np.int64))
        return order

    @cached_property
    def edges(self) -> Array:
        """Each row's peer, port and protocol in one number, from which `By` picks."""
        contacts, edges = self.contacts, np.empty(len(self), np.uint64)
        _join_edges(contacts[f"{self.peer}_host"], contacts.dst_port, contacts.protocol, edges)
        return edges

    @cached_property
    def scratch(self) -> Scratch:
        return scratch_for(len(self))


@kernel
def _unroll(begins: Array, ends: Array, rows: Array) -> None:
    filled = 0
    for run in range(len(begins)):
        for row in range(begins[run], ends[run]):
            rows[np.uint64(filled)] = row
            filled += 1


@kernel
def _total_by_subject(order: Array, subjects: Array, values: Array, totals: Array) -> None:
    begin = total = 0
    for end in range(1, len(order) + 1):
        row = np.uint64(order[end - 1])
        total += values[row]
        if end == len(order) or subjects[np.uint64(order[end])] != subjects[row]:
            for earlier in order[begin:end]:
                totals[np.uint64(earlier)] = total
            begin, total = end, 0


@kernel
def _join_edges(peers: Array, ports: Array, protocols: Array, edges: Array) -> None:
    for row in range(len(edges)):
        edges[row] = np.int64(peers[row]) << PEER_SHIFT | np.int64(ports[row]) << PORT_SHIFT | protocols[row]
