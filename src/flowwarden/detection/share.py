"""A share is the contacts of some sources, whole. Whatever store holds them, judging sees only this."""

from typing import NamedTuple, Protocol

import polars as pl

from flowwarden.model.hosts import Hosts


class Flag(NamedTuple):
    """A classifier, and the family of attack that it took flows for."""

    model: str
    family: str


class Share(Protocol):
    @property
    def hosts(self) -> Hosts: ...

    def contacts(self, day: int) -> pl.DataFrame:
        """Merged, with each source's in order of time."""

    def flagged(self, day: int, flag: Flag) -> pl.DataFrame:
        """The same, of the flagged flows alone."""

    def scores(self, day: int) -> pl.DataFrame:
        """`model`, `family` and `src_ip`, with the `score` and `features` of flagged flows. The worst are among them."""
