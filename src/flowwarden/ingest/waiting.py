"""One-way records in a stream, where the rest of a conversation may still come."""

import polars as pl

from flowwarden.ingest.pairing import Pairing
from flowwarden.model.flow import FlowBatch
from flowwarden.model.ingest_stats import IngestStats

# AWS delivers a ten-minute window about five minutes after it closes.
SETTLED_AFTER_S, LONGEST_WAIT_S = 900, 3600
MOST_RECORDS = 300_000
_ARRIVED, _CONVERSATION, _SENDER = "arrived_s", "_conversation", "_sender"
_arrived = pl.col(_ARRIVED)


class WaitingRecords:
    """They are judged as they stand, and paired for good only once no more is expected."""

    def __init__(self, lateness_s: float) -> None:
        self._lateness_s = lateness_s
        self._frames: list[pl.DataFrame] = []
        self.count = 0

    def add(self, records: pl.DataFrame, now_s: float) -> None:
        self._frames.append(records if _ARRIVED in records.columns else records.with_columns(arrived_s=float(now_s)))
        self.count += len(records)

    def records(self) -> pl.DataFrame:
        self._frames = [pl.concat(self._frames, how="diagonal_relaxed")] if self.count else []
        return self._frames[0] if self.count else pl.DataFrame()

    def next_change_s(self, now_s: float) -> float:
        """When time alone next changes what is settled or overdue."""
        arrivals: list[float] = self.records()[_ARRIVED].unique().to_list() if self.count else []
        waits = (self._lateness_s, SETTLED_AFTER_S, LONGEST_WAIT_S)
        return min((at + wait for at in arrivals for wait in waits if at + wait > now_s), default=float("inf"))

    def take_settled(self, now_s: float, stats: IngestStats, everything: bool = False) -> list[FlowBatch]:
        if not self.count:
            return []
        latest, earliest = _arrived.max().over(_CONVERSATION), _arrived.min().over(_CONVERSATION)
        is_settled = (latest <= now_s - SETTLED_AFTER_S) | (earliest <= now_s - LONGEST_WAIT_S) | everything
        if self.count > MOST_RECORDS:
            is_settled |= pl.int_range(pl.len()).max().over(_CONVERSATION) < self.count - MOST_RECORDS // 3
            is_settled |= pl.len().over(_CONVERSATION) > MOST_RECORDS // 10
        records, settled = self.records(), self._keyed().select(is_settled).to_series()
        self._frames, self.count = [records.filter(~settled)], int((~settled).sum())
        return _paired(records.filter(settled), stats)

    def so_far(self, now_s: float) -> list[FlowBatch]:
        """The waiting conversations, apart from those whose reply could still be on its way."""
        if not self.count:
            return []
        records = self.records()
        signs = [pl.col(_SENDER).min() != pl.col(_SENDER).max(), _arrived.min() <= now_s - self._lateness_s]
        signs += [pl.col("blocked").any()] if "blocked" in records.columns else []
        signs += [pl.col("reverse_bytes").is_not_null().any()] if "reverse_bytes" in records.columns else []
        is_known = self._keyed().select(pl.any_horizontal(signs).over(_CONVERSATION)).to_series()
        return _paired(records.filter(is_known), IngestStats())

    def _keyed(self) -> pl.DataFrame:
        sender, receiver = (pl.struct(ip=f"{end}_ip", port=f"{end}_port").hash() for end in ("src", "dst"))
        return self.records().with_columns(sender.alias(_SENDER), (sender + receiver).alias(_CONVERSATION))


def _paired(records: pl.DataFrame, stats: IngestStats) -> list[FlowBatch]:
    if records.is_empty():
        return []
    pairing = Pairing(stats)
    pairing.add(records.drop(_ARRIVED))
    return list(pairing.flows().map(FlowBatch))
