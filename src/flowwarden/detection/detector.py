"""What a detector is: its thresholds as fields, and a judgement of contacts."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from flowwarden.detection.census import Census
from flowwarden.detection.contacts import failed
from flowwarden.model.finding import Finding
from flowwarden.tables.keys import hash_of, reaching
from flowwarden.tables.parts import Parts


@dataclass(frozen=True)
class Detector:
    __pydantic_config__: ClassVar = {"extra": "forbid"}
    # Its table in the configuration.
    name: ClassVar[str]

    enabled: bool = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) in (int, float) and not 0 < value < math.inf:
                raise ValueError(f"{name} must be above 0; to turn the detector off, set enabled = false")
            if name.endswith("_share") and value > 1:
                raise ValueError(f"{name} must be at most 1")

    def prepare(self) -> None:
        """Do what can fail on a user's mistake, before the input is read."""

    def censuses(self) -> list[Census]:
        """The marks that it needs on the contacts."""
        return []

    def judge(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        """`contacts` are all those of some sources, merged, as `Roles.mark` gives them."""
        return iter(())

    def shortlist(self, contacts: pl.DataFrame) -> pl.DataFrame:
        """The few of the same contacts that must be judged together with other sources'."""
        return contacts.clear()

    def judge_targets(self, shortlisted: pl.DataFrame) -> Iterator[Finding]:
        """`shortlisted` are all those of some targets."""
        return iter(())


def findings_in(parts: Parts, judge: Callable[[pl.DataFrame], Iterable[Finding]]) -> list[Finding]:
    return [finding for found in parts.map(lambda part: list(judge(part))) for finding in found]


# A health check knocks for ever, and a scanner once or twice.
_MOST_KNOCKS_OF_A_PROBE = 3


def with_probes(contacts: pl.DataFrame) -> pl.DataFrame:
    """Sets `is_probe` on contacts that failed, or that found a port open and left without a word."""
    wordless = failed + pl.col("empty") + pl.col("unknown") == pl.col("connections")
    is_knock = wordless & (pl.col("connections") > 0)
    if contacts.select((is_knock & (failed == 0)).any()).item():
        key = hash_of(["src_ip", "dst_ip", "dst_port"])
        knocks = contacts.lazy().filter(is_knock).select("connections", "refused", "silent", key=key).collect()
        opened = knocks.filter(pl.col("key").is_in(pl.col("key").filter(failed == 0).implode()))
        habitual = reaching(opened, pl.col("key"), pl.col("connections"), _MOST_KNOCKS_OF_A_PROBE + 1)["key"]
        is_knock &= (failed > 0) | ~key.is_in(habitual.implode())
    return contacts.with_columns(is_probe=is_knock)
