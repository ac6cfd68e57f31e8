"""What a detector is: its thresholds as fields, and a judgement of contacts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from flowwarden.detectors.contacts import failed
from flowwarden.findings.finding import Finding


@dataclass(frozen=True)
class Detector:
    __pydantic_config__: ClassVar = {"extra": "forbid"}
    # Its table in the configuration.
    name: ClassVar[str]
    # It sees all the contacts of one source, or of one target, together.
    partition: ClassVar[str] = "src_ip"

    enabled: bool = True

    def prepare(self) -> None:
        """Do what can fail on a user's mistake, before the input is read."""

    def judge(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        """`contacts` are merged summaries, as `Roles.mark` gives them."""
        raise NotImplementedError


# A health check knocks for ever, and a scanner once or twice.
_MOST_KNOCKS_OF_A_PROBE = 3


def probes(contacts: pl.DataFrame) -> pl.DataFrame:
    """Contacts that failed, or that found a port open and left without a word."""
    wordless = failed + pl.col("empty") + pl.col("unknown") == pl.col("connections")
    knocks = contacts.filter(wordless, pl.col("connections") > 0)
    rare = pl.col("connections").sum().over("src_ip", "dst_ip", "dst_port") <= _MOST_KNOCKS_OF_A_PROBE
    return knocks.filter((failed > 0) | rare)
