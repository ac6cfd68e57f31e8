"""Flow batches in, findings out. Files, live traffic and Spark all go through here."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import polars as pl

from flowwarden.config import Config
from flowwarden.context.site import SiteSurvey
from flowwarden.detection import contacts
from flowwarden.detection.detector import Detector, findings_in
from flowwarden.detection.roles import Roles
from flowwarden.detection.windows import Windows
from flowwarden.model.addresses import AddressSet
from flowwarden.model.finding import Finding
from flowwarden.model.flow import FlowBatch
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.model.locality import LocalNetworks
from flowwarden.run.models import NO_MODELS, Models
from flowwarden.tables.parts import Parts
from flowwarden.triage.ranking import rank
from flowwarden.triage.suppression import Suppressions

if TYPE_CHECKING:
    from flowwarden.detection.baseline.model import Baseline
    from flowwarden.detection.classified import Classification


@dataclass
class Detection(Sequence[Finding]):
    """The findings, worst first, and what they rest on."""

    findings: list[Finding]
    local: LocalNetworks
    hidden: list[Finding] = field(default_factory=list)
    stats: IngestStats = field(default_factory=IngestStats)
    # A line for each destination that has alerts waiting.
    unsent: list[str] = field(default_factory=list)

    @property
    def suppressed(self) -> int:
        return len(self.hidden)

    def without(self, rules: Suppressions) -> "Detection":
        shown: list[Finding] = []
        hidden = list(self.hidden)
        for finding in self.findings:
            (hidden if rules.hides(finding) else shown).append(finding)
        return replace(self, findings=shown, hidden=hidden)

    def __len__(self) -> int:
        return len(self.findings)

    def __getitem__(self, at: Any) -> Any:
        return self.findings[at]


class Analysis:
    """Add batches, then ask for the result. The summaries in between can be merged with those of other runs."""

    def __init__(
        self, config: Config, models: Models = NO_MODELS, new_windows: Callable[[], Windows] = Windows
    ) -> None:
        self._config = config
        self._trusted_tunnels = AddressSet.of(config.tunnel_sources)
        # A mistake should stop the run before the reading, not after it.
        AddressSet.of(config.local)
        for detector in config.enabled_detectors():
            detector.prepare()
        self.windows = new_windows()
        self.site = SiteSurvey()
        self.baselines = models.baselines
        self.classifications: list[Classification] = []
        if models.classifiers:
            from flowwarden.detection import classified

            self.classifications = [
                classified.Classification(model, self._trusted_tunnels, new_windows) for model in models.classifiers
            ]

    def add(self, batch: FlowBatch) -> None:
        self.windows.add(contacts.summarise(batch.frame, self._trusted_tunnels))
        self.site.merge(self.site.hosts_in(batch.frame))
        for classification in self.classifications:
            classification.add(batch)

    def add_logins(self, logins: pl.DataFrame) -> None:
        self.windows.add(contacts.summarise_logins(logins))

    def find_roles(self, by_source: Parts) -> Roles:
        learned = [network for baseline in self.baselines for network in baseline.local]
        local = self.site.local_networks(self._config.local or learned, by_source)
        censuses = [census for detector in self._config.enabled_detectors() for census in detector.censuses()]
        return Roles.find(local, by_source, censuses)

    @cached_property
    def roles(self) -> Roles:
        return self.find_roles(self.windows.unmerged())

    def marked(self) -> Parts:
        return self.windows.by_source().then(self.roles.mark)

    def classified(self, by_source: Parts) -> Iterator[Finding]:
        for one in self.classifications:
            yield from one.findings(by_source, self.roles.local)

    def finish(self) -> Detection:
        findings = judge(self.marked(), self._config.enabled_detectors(), self.baselines)
        findings += self.classified(self.windows.unmerged())
        add_resources(findings, self.site)
        return Detection(rank(findings), self.roles.local).without(Suppressions(self._config.suppress, time.time()))

    def learn_baseline(self, alerts_a_host_day: float) -> "Baseline":
        from flowwarden.detection.baseline.learn import learn_baseline

        findings = judge(self.marked(), self._config.enabled_detectors(), [])
        return learn_baseline(self.marked(), findings, self._config.local, alerts_a_host_day)


def judge(marked: Parts, detectors: Sequence[Detector], baselines: Sequence["Baseline"]) -> list[Finding]:
    """`marked` are contacts as `Roles.mark` gives them, in parts that hold whole sources."""

    def judge_and_shortlist(contacts: pl.DataFrame) -> tuple[list[Finding], pl.DataFrame]:
        lists = [
            rows.with_columns(detector=number)
            for number, one in enumerate(detectors)
            if len(rows := one.shortlist(contacts))
        ]
        return judge_sources(contacts, detectors), pl.concat(lists or [pl.DataFrame()], how="diagonal")

    def judge_targets(shortlisted: pl.DataFrame) -> Iterator[Finding]:
        for (number,), rows in shortlisted.partition_by("detector", as_dict=True).items():
            yield from detectors[number].judge_targets(rows.select(column for column in rows if not column.has_nulls()))

    found, shortlisted = marked.sifted(judge_and_shortlist)
    findings = [*chain(*found), *findings_in(shortlisted.regrouped(pl.col("dst_ip")), judge_targets)]
    for baseline in baselines:
        from flowwarden.detection.baseline.judge import BaselineJudge

        findings = BaselineJudge(baseline).judge(marked, findings)
    return findings


def judge_sources(contacts: pl.DataFrame, detectors: Sequence[Detector]) -> list[Finding]:
    return [finding for detector in detectors for finding in detector.judge(contacts)]


def add_resources(findings: Sequence[Finding], site: SiteSurvey) -> None:
    resources = site.resources() if findings else {}
    for finding in findings:
        if resource := resources.get(finding.source or "") or resources.get(finding.target or ""):
            finding.evidence["resource"] = resource
