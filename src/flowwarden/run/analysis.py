"""What a run's settings and models make of a store of contacts."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from flowwarden.config import Config
from flowwarden.context.site import Site
from flowwarden.detection.judging import Judge, Sites, Tables, by_rule, sites_of
from flowwarden.detection.share import ContactStore
from flowwarden.inputs.reader import FlowReader, Input
from flowwarden.model.addresses import AddressSet
from flowwarden.model.finding import Finding
from flowwarden.model.hosts import Hosts
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.model.locality import LocalNetworks
from flowwarden.run.intake import Intake
from flowwarden.run.models import NO_MODELS, Models
from flowwarden.threads import core_count, in_threads
from flowwarden.triage.ranking import rank
from flowwarden.triage.suppression import Suppressions

if TYPE_CHECKING:
    from flowwarden.detection.baseline.model import Baseline
    from flowwarden.detection.baseline.weighing import Weighing

Inputs = Input | Sequence[Input]
# Each stretch of days reads the day before it too.
_MIN_STRETCH_DAYS = 8


@dataclass
class Detection(Sequence[Finding]):
    """The findings, worst first, and what they rest on."""

    findings: Sequence[Finding]
    local: LocalNetworks
    hidden: Sequence[Finding] = ()
    stats: IngestStats = field(default_factory=IngestStats)
    # A line for each destination that has alerts waiting.
    unsent: list[str] = field(default_factory=list)

    @property
    def suppressed(self) -> int:
        return len(self.hidden)

    def without(self, rules: Suppressions) -> "Detection":
        if not rules:
            return self
        shown: list[Finding] = []
        hidden = list(self.hidden)
        for finding in self.findings:
            (hidden if rules.hides(finding) else shown).append(finding)
        return replace(self, findings=shown, hidden=hidden)

    def __len__(self) -> int:
        return len(self.findings)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __getitem__(self, at: Any) -> Any:
        return self.findings[at]


class Analysis:
    """It holds no traffic, and can be sent to another process."""

    def __init__(self, config: Config, models: Models = NO_MODELS) -> None:
        """A user's mistake stops the run here, before the reading."""
        self.config, self.models = config, models
        self._trusted_tunnels = AddressSet.of(config.tunnel_sources)
        networks = config.local or [network for baseline in models.baselines for network in baseline.local]
        self.stated = LocalNetworks.stated(networks) if networks else None
        for detector in config.enabled_detectors():
            detector.prepare()
        self.judge = self.judge_with()

    def judge_with(self, *learned: "Weighing") -> Judge:
        weighings, flagged = list(learned), []
        if self.models.baselines:
            from flowwarden.detection.baseline.weighing import Weighing

            weighings += map(Weighing, self.models.baselines)
        if self.models.classifiers:
            from flowwarden.detection.classified import rules_of

            flagged = [rule for model in self.models.classifiers for rule in rules_of(model)]
        departures = [rule for number, weighing in enumerate(weighings) for rule in weighing.rules(number)]
        return Judge([*self.config.enabled_detectors(), *departures], flagged, weighings)

    def reader(self, inputs: Inputs) -> FlowReader:
        return FlowReader(inputs, self.config.input, statistics=self.models.need_statistics)

    def new_intake(self, hosts: Hosts | None = None) -> Intake:
        return Intake(self._trusted_tunnels, self.models.classifiers, hosts)

    def sites(self, store: ContactStore, days: Iterable[int] | None = None) -> dict[int, Site]:
        days = store.days() if days is None else list(days)
        return sites_of(store.shares(days), days, store.site_hosts, self.stated)

    def local_networks(self, sites: Sites) -> LocalNetworks:
        return self.stated or LocalNetworks.joined([site.local for site in sites.values()])

    def signals(self, store: ContactStore, sites: Sites) -> dict[str, pl.DataFrame]:
        """Of all the days of `sites`, by rule."""

        def of_stretch(days: list[int]) -> list[Tables]:
            needed = {day: sites[day] for day in (days[0] - 1, *days) if day in sites}
            return self.judge.signals(store.shares(needed), days, needed).gathered()

        return by_rule(chain.from_iterable(in_threads(partial(of_stretch, days) for days in _stretches(sorted(sites)))))

    def without_addresses(self, scores: pl.DataFrame, flows: Counter[str]) -> list[Finding]:
        """The findings of classifiers in rows that are in no contact. The arguments are as an `Intake` has them."""
        rows = scores.filter(pl.col("day").is_null())
        return [one for rule in self.judge.flagged for one in rule.without_addresses(rows, flows[rule.flag.model])]

    def detection(self, findings: Iterable[Finding], local: LocalNetworks, stats: IngestStats) -> Detection:
        return Detection(rank(findings), local, stats=stats).without(Suppressions(self.config.suppress, time.time()))

    def learn_baseline(self, store: ContactStore, sites: Sites, alerts_a_host_day: float) -> "Baseline":
        from flowwarden.detection.baseline.learn import learn_baseline

        # In one stretch, since a cluster's store is not for several threads.
        findings = self.judge.findings(by_rule(self.judge.signals(store.shares(sites), sites.keys(), sites).gathered()))
        return learn_baseline(store.shares(sites), sites, findings, self.config.local, alerts_a_host_day)


def _stretches(days: list[int]) -> list[list[int]]:
    """One for each core, if there are enough days. Dividing each day among the cores costs more."""
    count = core_count() if len(days) >= _MIN_STRETCH_DAYS * core_count() else 1
    return [stretch.tolist() for stretch in np.array_split(days, count) if len(stretch)]
