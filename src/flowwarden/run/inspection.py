"""What an input is, and what can be found in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl

from flowwarden.model.coverage import limits_of, support
from flowwarden.model.finding import iso_time
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.model.wording import duration
from flowwarden.outputs.ingest_summary import ingest_summary
from flowwarden.run.analysis import Analysis
from flowwarden.run.batch import ConfigInput, Inputs, with_local


@dataclass(frozen=True)
class Inspection:
    stats: IngestStats
    first_seen: datetime | None
    last_seen: datetime | None
    local_networks: str
    supported: list[str]
    unsupported: list[str]

    def to_json(self) -> dict[str, Any]:
        counts = {name: value for name, value in vars(self.stats).items() if name != "lacking"}
        times = {"first_seen": iso_time(self.first_seen), "last_seen": iso_time(self.last_seen)}
        detectors = {
            "supported": self.supported,
            "unsupported": self.unsupported,
            "limits": limits_of(self.stats.lacking),
        }
        return {**counts, **times, "local_networks": self.local_networks, **detectors}

    def lines(self) -> list[str]:
        span = "the input has no times"
        if self.first_seen and self.last_seen:
            lasted = duration((self.last_seen - self.first_seen).total_seconds())
            span = f"{iso_time(self.first_seen)} to {iso_time(self.last_seen)} ({lasted})"
        return [
            *ingest_summary(self.stats),
            f"Time span: {span}.",
            f"Local networks: {self.local_networks}.",
            f"Can support: {', '.join(self.supported) or 'no behaviour'}.",
            *([f"Cannot support: {', '.join(self.unsupported)}."] if self.unsupported else []),
            *(f"Limit: {limit}." for limit in limits_of(self.stats.lacking)),
        ]


def inspect(inputs: Inputs, *, local: Sequence[str] | None = None, config: ConfigInput = None) -> Inspection:
    analysis = Analysis(with_local(config, local))
    reader, intake = analysis.reader(inputs), analysis.new_intake()
    times: list[datetime | None] = []
    for batch in reader:
        intake.add(batch)
        times += batch.frame.select(pl.min("start"), pl.max("end")).row(0)
    known = [time for time in times if time]
    can_find = support(reader.stats.lacking | (set() if known else {"addresses"}))
    return Inspection(
        reader.stats,
        min(known, default=None),
        max(known, default=None),
        analysis.local_networks(analysis.sites(intake)).description,
        [name for name in can_find if can_find[name]],
        [name for name in can_find if not can_find[name]],
    )
