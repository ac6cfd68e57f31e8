"""Findings are made and ranked on the executors, and reach the driver's disk one by one."""

import math
import pickle
import sqlite3
import time
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from flowwarden.detection.judging import Judge, Sites, by_rule
from flowwarden.model.finding import Finding
from flowwarden.run.analysis import Analysis, Detection
from flowwarden.run.cluster.cluster import RDD, REPORT, Items, SparkParts, shuffled
from flowwarden.run.cluster.contacts import ClusterContacts
from flowwarden.triage.ranking import campaign_sources, corroborate, name_campaigns, order, shared_campaigns
from flowwarden.triage.suppression import Suppressions

_FINDINGS, _CAMPAIGNS = "findings", "campaigns"
# The driver's Java holds one partition at a time.
_PARTITION_FINDINGS = 10_000
# The driver holds the rules' surveys of the days that are judged together. But each stretch also needs the day before.
_MIN_STRETCH_DAYS, _MIN_STRETCH_ROWS = 3, 2**21


class FindingFile(Sequence[Finding]):
    """In a temporary file. Each access gives a new copy."""

    def __init__(self) -> None:
        # Without a name, SQLite keeps the database on disk for as long as it is open.
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.execute("CREATE TABLE findings (place INTEGER PRIMARY KEY, pickled BLOB)")
        self._count = 0

    def append_pickled(self, pickled: bytes) -> None:
        self._database.execute("INSERT INTO findings VALUES (?, ?)", (self._count, pickled))
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Finding]:
        for (pickled,) in self._database.execute("SELECT pickled FROM findings ORDER BY place"):
            yield pickle.loads(pickled)

    def __getitem__(self, at: Any) -> Any:
        places = range(self._count)[at]
        if isinstance(places, range):
            return [self[place] for place in places]
        (pickled,) = self._database.execute("SELECT pickled FROM findings WHERE place = ?", (places,)).fetchone()
        return pickle.loads(pickled)


def detection(analysis: Analysis, store: ClusterContacts, sites: Sites) -> Detection:
    shown, hidden = FindingFile(), FindingFile()
    for is_hidden, pickled in ranked(analysis, store, sites).toLocalIterator():
        (hidden if is_hidden else shown).append_pickled(pickled)
    return Detection(shown, analysis.local_networks(sites), hidden, store.stats)


def ranked(analysis: Analysis, store: ClusterContacts, sites: Sites) -> RDD:
    """Worst first: whether each finding is suppressed, and its pickle."""
    cluster, findings = store.cluster, _unranked(analysis, store, sites)
    # A target's finding can have one source, and must then meet that source's own findings.
    task_count = findings.getNumPartitions()
    by_source = shuffled(findings, lambda one: [(_task_of(one.source or one.id, task_count), one)], task_count)
    stage = cluster.run(by_source, _corroborated)

    sources = shuffled(stage.kept(_CAMPAIGNS), partial(_by_campaign, cluster.cores), cluster.cores)
    shared = set(sources.mapPartitions(lambda known: shared_campaigns(set(known))).collect())
    rules = Suppressions(analysis.config.suppress, time.time())
    finished = cluster.persist(stage.kept(_FINDINGS).map(partial(_finished, shared, rules)))
    return finished.sortByKey(numPartitions=max(math.ceil(sum(stage.reported(int)) / _PARTITION_FINDINGS), 1)).values()


def _unranked(analysis: Analysis, store: ClusterContacts, sites: Sites) -> RDD:
    judge, cluster = analysis.judge, store.cluster
    findings = cluster.spread(analysis.without_addresses(store.scores, store.unaddressed))
    if not (stretches := [_signals(judge, store, sites, days) for days in _stretches(store)]):
        return findings
    signals = cluster.context.union(stretches).partitionBy(stretches[0].getNumPartitions(), int).values()
    return findings.union(signals.mapPartitions(lambda tables: judge.findings(by_rule(tables))))


def _stretches(store: ClusterContacts) -> Iterator[list[int]]:
    days: list[int] = []
    rows = 0
    for day in store.days():
        days.append(day)
        rows += store.row_count(day)
        if len(days) >= _MIN_STRETCH_DAYS and rows >= _MIN_STRETCH_ROWS:
            yield days
            days, rows = [], 0
    if days:
        yield days


def _signals(judge: Judge, store: ClusterContacts, sites: Sites, days: list[int]) -> RDD:
    """By the number of their share. Those of the targets come last."""
    needed = {day: sites[day] for day in (days[0] - 1, *days) if day in sites}
    drafts, finish, of_targets, _ = judge.signals(store.shares(needed), days, needed)
    of_sources = drafts.transform(finish)
    assert isinstance(of_sources, SparkParts)
    parts = of_sources.rdd.union(store.cluster.spread([of_targets]))
    numbered = parts.mapPartitionsWithIndex(lambda number, every: ((number, tables) for tables in every))
    # Past a shuffle, the driver no longer holds the function that has the surveys.
    return numbered.partitionBy(parts.getNumPartitions(), int)


def _task_of(key: str, task_count: int) -> int:
    return zlib.crc32(key.encode()) % task_count


def _corroborated(task: int, of_sources: Iterable[Finding]) -> Items:
    corroborate(findings := list(of_sources))
    yield from ((_FINDINGS, finding) for finding in findings)
    yield _CAMPAIGNS, campaign_sources(findings)
    yield REPORT, len(findings)


def _by_campaign(task_count: int, sources: set[tuple[str, str | None]]) -> Iterator[tuple[int, Any]]:
    return ((_task_of(campaign, task_count), (campaign, source)) for campaign, source in sources)


def _finished(shared: set[str], rules: Suppressions, finding: Finding) -> tuple[Any, tuple[bool, bytes]]:
    name_campaigns([finding], shared)
    return order(finding), (rules.hides(finding), pickle.dumps(finding))
