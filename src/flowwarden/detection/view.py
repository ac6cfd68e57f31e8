"""The contacts that a rule sees: those of one UTC day, and those that the same sources made the day before."""

from dataclasses import dataclass, field, replace
from enum import IntFlag
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from flowwarden.detection.distinct import Scratch, scratch_for
from flowwarden.kernels import Array, kernel
from flowwarden.model.addresses import ADDRESS
from flowwarden.model.contact import DAY_US
from flowwarden.model.hosts import Hosts

PEER_SHIFT, PORT_SHIFT = 24, 8
# One for each row of a view: a column, an expression on the columns, or the values themselves.
Values = str | pl.Expr | Array

_NO_PAIRS = pl.DataFrame(
    schema={"src_scope": pl.Categorical, "src_ip": ADDRESS, "dst_scope": pl.Categorical, "dst_ip": ADDRESS}
)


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
    contacts: pl.DataFrame
    hosts: Hosts
    subject: Literal["src", "dst"] = "src"
    _arrays: dict[str, Array] = field(default_factory=dict, init=False)

    @classmethod
    def of_named(cls, day: int, contacts: pl.DataFrame, subject: Literal["src", "dst"]) -> "View":
        """From contacts that were gathered from many shares, in any order."""
        hosts = Hosts()
        ordered = contacts.sort("first_us", "src_ip", "dst_ip", "dst_port", "protocol", "src_scope", "dst_scope")
        return cls(day, hosts.numbered(ordered), hosts, subject)

    def __len__(self) -> int:
        return len(self.contacts)

    @property
    def peer(self) -> Literal["src", "dst"]:
        return "dst" if self.subject == "src" else "src"

    @property
    def start_us(self) -> int:
        return self.day * DAY_US

    def after(self, earlier: "View | None") -> "View":
        """With what its subjects did in an earlier view, if that is of the day before."""
        if earlier is None or earlier.day != self.day - 1:
            return self
        same = earlier.contacts.filter(earlier.is_among(self.contacts[f"{self.subject}_host"]))
        return self.changed(pl.concat([same, self.contacts], rechunk=True)) if len(same) else self

    def where(self, condition: Values) -> "View":
        return self.changed(self.contacts.filter(self.array(condition)))

    def changed(self, contacts: pl.DataFrame) -> "View":
        return replace(self, contacts=contacts)

    def with_columns(self, **columns: pl.Expr | pl.Series) -> "View":
        """The columns must not change the order or the ends."""
        changed = replace(self, contacts=self.contacts.with_columns(**columns))
        vars(changed).update({name: vars(self)[name] for name in ("order", "edges", "scratch") if name in vars(self)})
        return changed

    def array(self, values: Values) -> Array:
        if isinstance(values, np.ndarray):
            return values
        if not isinstance(values, str):
            return self.contacts.select(values).to_series().to_numpy()
        if values not in self._arrays:
            self._arrays[values] = self.contacts[values].to_numpy()
        return self._arrays[values]

    def addresses(self, end: str) -> pl.Series:
        return self.hosts.listed["ip"].gather(self.contacts[f"{end}_host"])

    def pairs(self, chosen: Array, condition: pl.Expr) -> pl.DataFrame:
        """The distinct sources and targets of the chosen contacts that meet the condition, by name."""
        if not len(rows := np.flatnonzero(chosen)):
            return _NO_PAIRS
        ends = ["src_host", "dst_host"]
        needed = self.contacts[list({*ends, *condition.meta.root_names()})]
        return self.hosts.named(needed[rows].filter(condition)[ends].unique())

    def is_among(self, subjects: pl.Series) -> Array:
        """For each row, whether its subject is one of these hosts."""
        is_listed = np.zeros(len(self.hosts), bool)
        is_listed[subjects.to_numpy()] = True
        return is_listed.take(self.array(f"{self.subject}_host"))

    @cached_property
    def order(self) -> Array:
        """The rows, with each subject's together."""
        subjects = self.array(f"{self.subject}_host")
        # Contacts come in runs of one subject, which are far fewer to sort.
        begins = np.flatnonzero(np.append(True, subjects[1:] != subjects[:-1]))
        runs = np.argsort(subjects[begins], kind="stable")
        _unroll(begins[runs], np.append(begins[1:], len(self))[runs], order := np.empty(len(self), np.int64))
        return order

    @cached_property
    def edges(self) -> Array:
        """Each row's peer, port and protocol in one number, from which `By` picks."""
        edges = np.empty(len(self), np.uint64)
        _join_edges(self.array(f"{self.peer}_host"), self.array("dst_port"), self.array("protocol"), edges)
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
def _join_edges(peers: Array, ports: Array, protocols: Array, edges: Array) -> None:
    for row in range(len(edges)):
        edges[row] = np.int64(peers[row]) << PEER_SHIFT | np.int64(ports[row]) << PORT_SHIFT | protocols[row]
