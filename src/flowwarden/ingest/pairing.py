"""One-way records to two-way flows, across files and interfaces.

Records have the common address, port and time columns, `packets` and `bytes`. Where the source knows them:

- `blocked`, `flags` (TCP), `label` and the cloud resource columns;
- `observer`, which tells two sensors' copies apart where `interface_id` does not;
- `cached`, if a record sums up an entry of a cache, so that an equal one of the same second is a second metering;
- `own_ip`, the address of the logged side;
- `opens`, if the sender opened the flow, and `continues`, if the record cannot be a flow's first;
- `payload_bytes`; `outcome`, if the source has judged the record; `sampled`, if it covers only some of the packets;
- `reverse_packets`, `reverse_bytes` and `reverse_payload_bytes`, if the record covers the way back too.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import partial
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import polars as pl

from flowwarden.ingest.batches import as_batch
from flowwarden.ingest.conversations import Conversations, summed
from flowwarden.ingest.host_pairs import host_pairs
from flowwarden.ingest.ordering import in_order
from flowwarden.ingest.origins import OriginTable
from flowwarden.ingest.paired import Paired, paired
from flowwarden.ingest.periods import MARGIN_S, PERIOD_S, Part, rounds
from flowwarden.ingest.records import MAX_PACKETS, RecordStore, pair_hash
from flowwarden.ingest.scopes import across_scopes
from flowwarden.ingest.stitching import hand_over, stitch
from flowwarden.ingest.survey import Conclusions, Survey
from flowwarden.ingest.words import vacant_slots
from flowwarden.kernels import Array
from flowwarden.model.flow import FlowBatch
from flowwarden.model.hosts import Hosts
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.threads import in_threads

__all__ = ["MARGIN_S", "PERIOD_S", "Pairer", "Survey", "pair_hash"]

Result = TypeVar("Result")
# Conversations wait in memory for the survey to end. Those beyond this are made again.
MAX_KEPT_BYTES = 256 * 2**20


class _Draft(NamedTuple):
    conversations: Conversations
    halves: Array
    repeats: int
    # Whether it would be another if other addresses were known as their interfaces' own.
    needs_own: bool


class Pairer:
    """Takes records in any order, and gives flows once all have arrived.

    The flows of a period start in it, and depend only on the set of records that start in it or its margins.
    Without `by_period` there is one endless period, number 0.
    """

    def __init__(self, hosts: Hosts, stats: IngestStats, by_period: bool = True) -> None:
        self._hosts, self._stats, self._by_period = hosts, stats, by_period
        self._store = RecordStore(hosts, by_period)
        self._kept: dict[Part, _Draft] = {}
        self._lock = Lock()

    def push(self, records: pl.DataFrame, is_earlier: bool = False) -> None:
        """Any thread may. Records that an earlier run had pair like the others, but are not counted again."""
        if records.is_empty():
            return
        self._store.add(records, is_earlier)
        oversized = 0 if is_earlier else int((records["packets"] > MAX_PACKETS).sum())
        with self._lock:
            self._kept.clear()
            if oversized:
                self._stats.repaired[f"records of more than {MAX_PACKETS:,} packets, counted as that many"] += oversized

    def survey(self) -> Survey:
        """Only needed where several pairers share the input."""
        origins = self._store.origins.table()
        return Survey.merged([self._survey(parts, origins) for parts in rounds(self._store.counts(), None)])

    def flows(
        self,
        periods: Collection[int] | None = None,
        stated: Conclusions | None = None,
        then: Callable[[FlowBatch], Any] = lambda batch: batch,
    ) -> Iterator[Any]:
        """What `then` makes of each batch, in a worker thread. The pairer is empty afterwards."""
        origins = self._store.origins.table()
        try:
            for parts in rounds(self._store.counts(), periods):
                yield from self._round(parts, origins, stated, lambda flows: then(as_batch(flows)))
                self._store.drop_before(parts[0].periods.stop)
        finally:
            self._empty()

    def drain(self, take: Callable[[Paired], None], periods: Collection[int] | None = None) -> None:
        """Like `flows`, but in no order, so that several periods can be under way."""
        origins = self._store.origins.table()

        def whole_round(parts: list[Part]) -> int:
            deque(self._round(parts, origins, None, take), maxlen=0)
            return parts[0].periods.stop

        try:
            for period in in_threads(partial(whole_round, parts) for parts in rounds(self._store.counts(), periods)):
                self._store.drop_before(period)
        finally:
            self._empty()

    def _empty(self) -> None:
        self._store, self._kept = RecordStore(self._hosts, self._by_period), {}

    def _round(
        self, parts: list[Part], origins: OriginTable, stated: Conclusions | None, then: Callable[[Paired], Result]
    ) -> Iterator[Result]:
        known = stated or self._survey(parts, origins).conclusions()
        for results, stats in in_threads(partial(self._finish, origins, known, then, part) for part in parts):
            self._count(stats)
            yield from results

    def _survey(self, parts: list[Part], origins: OriginTable) -> Survey:
        def surveyed(part: Part) -> tuple[Survey, _Draft]:
            draft = self._draft(part, origins, own=vacant_slots(0))
            return Survey.of(draft.conversations), draft

        surveys = []
        for part, (survey, draft) in zip(parts, in_threads(partial(surveyed, part) for part in parts), strict=True):
            surveys.append(survey)
            if not draft.needs_own and sum(map(_size_bytes, [draft, *self._kept.values()])) <= MAX_KEPT_BYTES:
                self._kept[part] = draft
        return Survey.merged(surveys)

    def _draft(self, part: Part, origins: OriginTable, own: Array) -> _Draft:
        ordered, repeats = in_order(self._store.take(part, origins.rows), part.periods, self._by_period)
        if self._by_period:
            hand_over(ordered)
        pairs, needs_own = host_pairs(ordered, origins.scope_hashes), False
        if origins.has_several_scopes:
            ordered, needs_own = across_scopes(ordered, pairs, own)
            if len(ordered.keys) < len(pairs.numbers):
                pairs = host_pairs(ordered, origins.scope_hashes)
        count = stitch(ordered, pairs, self._by_period)
        return _Draft(summed(ordered, pairs, origins, count), pairs.halves, repeats, needs_own)

    def _finish(
        self, origins: OriginTable, known: Conclusions, then: Callable[[Paired], Result], part: Part
    ) -> tuple[list[Result], IngestStats]:
        draft = self._kept.pop(part, None) or self._draft(part, origins, known.own)
        stats = IngestStats()
        stats.skip("records delivered twice", draft.repeats)
        if not len(draft.conversations.rows):
            return [], stats
        flows = paired(draft.conversations, draft.halves, origins, known, self._store.has_payload)
        stats.flows, stats.lacking = flows.new_flows, {"some sizes"} if flows.lacks_sizes else set()
        return [then(flows)], stats

    def _count(self, stats: IngestStats) -> None:
        with self._lock:
            self._stats.merge(stats)


def _size_bytes(draft: _Draft) -> int:
    return sum(array.nbytes for array in draft.conversations)
