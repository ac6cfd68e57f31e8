"""Where a run's flows wait as contacts: until they are judged, or until they are written to the history."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING

import polars as pl

from flowwarden.detection.share import Flag, Share, share_ranges
from flowwarden.history.tables import Table
from flowwarden.ingest.batches import as_batch
from flowwarden.ingest.paired import Paired
from flowwarden.ingest.summarising import Summariser
from flowwarden.model.addresses import ADDRESS, AddressSet
from flowwarden.model.contact import DAY_US, SCHEMA
from flowwarden.model.flow import FlowBatch
from flowwarden.model.hosts import Hosts
from flowwarden.model.labels import BENIGN
from flowwarden.tables.parts import LocalParts

if TYPE_CHECKING:
    from flowwarden.methods.model import Classifier

# A flagged flow without addresses or a start has no `day` or `src_ip`.
SCORES = pl.Schema(
    {"day": pl.Int64, "model": pl.String, "family": pl.String, "src_ip": ADDRESS}
    | {"score": pl.Float64, "flags": pl.Int64, "features": pl.List(pl.Float32)}
)


class Intake:
    """Any thread may add."""

    def __init__(
        self, trusted_tunnels: AddressSet, classifiers: Sequence["Classifier"], hosts: Hosts | None = None
    ) -> None:
        self.hosts = Hosts() if hosts is None else hosts
        self._new_summariser = partial(Summariser, self.hosts, trusted_tunnels)
        self._classifiers, self._lock = classifiers, Lock()
        self.all = self._new_summariser()
        self.flagged: dict[Flag, Summariser] = {}
        # The worst flagged flow of each source and day, and how many there were.
        self.scores = SCORES.to_frame()
        # By model: the flows that it saw and that are in no contact.
        self.unaddressed: Counter[str] = Counter()

    def add(self, batch: FlowBatch) -> None:
        self.all.add(batch)
        if self._classifiers and "final" in batch.frame.columns:
            batch = batch.where(batch.frame["final"].fill_null(False))
        for model in self._classifiers:
            self._classify(model, batch)

    def add_paired(self, paired: Paired) -> None:
        if self._classifiers:
            self.add(as_batch(paired))
        else:
            self.all.add_paired(paired)

    def _classify(self, model: "Classifier", batch: FlowBatch) -> None:
        from flowwarden.detection.classified import name_of, worst_first

        name, rows = name_of(model), model.space.matrix(batch)
        is_placed = pl.all_horizontal(pl.col("start", "src_ip", "dst_ip").is_not_null())
        verdicts = batch.frame.with_columns(model.classify(rows)).select(
            "score",
            family=pl.col("predicted").cast(pl.String),
            day=pl.when(is_placed).then(pl.col("start").dt.epoch("us") // DAY_US),
            src_ip=pl.when(is_placed).then("src_ip"),
        )
        is_flagged = (verdicts["family"] != BENIGN).fill_null(False)
        scores = verdicts.filter(is_flagged).with_columns(
            model=pl.lit(name), flags=1, features=pl.Series(rows[is_flagged.to_numpy()])
        )
        with self._lock:
            self.unaddressed[name] += verdicts["day"].null_count()
            if scores.is_empty():
                return
            both = pl.concat([self.scores, scores.select(SCORES.names()).cast(SCORES)])
            worst = worst_first(both).group_by("day", "model", "family", "src_ip")
            self.scores = worst.agg(pl.first("score"), pl.sum("flags"), pl.first("features"))
            flags = [Flag(name, family) for family in scores["family"].unique()]
            self.flagged |= {flag: self._new_summariser() for flag in flags if flag not in self.flagged}
        for flag in flags:
            self.flagged[flag].add(batch.where((verdicts["family"] == flag.family).fill_null(False)))

    def days(self) -> list[int]:
        return sorted(self.all.row_counts())

    def site_hosts(self, day: int) -> pl.DataFrame:
        return self.all.site(day)

    def shares(self, days: Iterable[int]) -> LocalParts[Share]:
        counts = self.all.row_counts()
        return LocalParts.of(_BufferedShare(self, buckets) for buckets in share_ranges([counts[day] for day in days]))

    def tables(self) -> Iterator[tuple[Table, int, Iterable[pl.DataFrame]]]:
        """What it holds as the history does: by table and day, in frames that are made when they are asked for."""
        for day, counts in self.all.row_counts().items():
            yield Table.CONTACTS, day, self._named(self.all, day, share_ranges([counts]))
            if len(site := self.site_hosts(day)):
                yield Table.SITE, day, [site]
        for flag, summariser in self.flagged.items():
            marks = [pl.lit(value).alias(name) for name, value in flag._asdict().items()]
            for day, counts in summariser.row_counts().items():
                yield Table.FLAGGED, day, self._named(summariser, day, share_ranges([counts]), *marks)
        for (day,), scores in self.scores.drop_nulls("day").partition_by("day", as_dict=True).items():
            sources = self.hosts.numbers(scores["src_ip"])
            yield Table.SCORES, day, [scores.with_columns(bucket=self.hosts.listed["bucket"].gather(sources))]

    def _named(self, summariser: Summariser, day: int, ranges: list[range], *marks: pl.Expr) -> Iterator[pl.DataFrame]:
        for buckets in ranges:
            yield with_names(self.hosts, summariser.contacts(day, buckets)).with_columns(marks)


def with_names(hosts: Hosts, contacts: pl.DataFrame) -> pl.DataFrame:
    """Contacts as files hold them."""
    return hosts.named(contacts).with_columns(bucket=hosts.listed["bucket"].gather(contacts["src_host"]))


@dataclass(frozen=True)
class _BufferedShare:
    intake: Intake
    buckets: range

    @property
    def hosts(self) -> Hosts:
        return self.intake.hosts

    def contacts(self, day: int) -> pl.DataFrame:
        return self.intake.all.contacts(day, self.buckets)

    def flagged(self, day: int, flag: Flag) -> pl.DataFrame:
        summariser = self.intake.flagged.get(flag)
        return summariser.contacts(day, self.buckets) if summariser else pl.DataFrame(schema=SCHEMA)

    def scores(self, day: int) -> pl.DataFrame:
        return self.intake.scores.filter(day=day)
