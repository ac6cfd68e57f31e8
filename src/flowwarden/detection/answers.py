"""What a scan found open. Where a scanner finds a service it often talks to it, and that contact is no probe."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from flowwarden.detection.contacts import failed
from flowwarden.detection.incidents import INCIDENT

# It may do so only after its last probe.
_FOLLOW_UP_MINUTES = 5


@dataclass(frozen=True)
class Answers:
    # The ports or addresses that answered, in order.
    values: list[int] = field(default_factory=list)
    handshakes: int = 0


def answers_to(probes: pl.DataFrame, contacts: pl.DataFrame, shared: Sequence[str], varied: str) -> dict[int, Answers]:
    """By incident: the `varied` column of the contacts that were answered while it lasted, and have its `shared` ones."""
    minute = pl.col("minute")
    spans = probes.group_by(INCIDENT).agg(begin=minute.min(), end=minute.max() + _FOLLOW_UP_MINUTES)
    aims = probes.select(INCIDENT, *shared).unique().join(spans, on=INCIDENT)
    was_answered = pl.col("connections") > failed + pl.col("unknown")
    found = (
        contacts.lazy()
        .filter(was_answered)
        .select("minute", "handshakes", varied, *shared)
        .join(aims.lazy(), on=shared)
        .filter(minute.is_between("begin", "end"))
        .group_by(INCIDENT)
        .agg(pl.col(varied).unique().sort(), pl.sum("handshakes"))
    )
    return {incident: Answers(values, handshakes) for incident, values, handshakes in found.collect().iter_rows()}
