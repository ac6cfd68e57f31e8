"""Flow batches in, findings out. Files, live traffic and Spark all go through here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from flowwarden.config import Config
from flowwarden.detectors import contacts
from flowwarden.detectors.detector import Detector
from flowwarden.detectors.profiles import host_profiles
from flowwarden.detectors.roles import Roles
from flowwarden.detectors.site import SiteSurvey
from flowwarden.detectors.windows import Windows
from flowwarden.findings.finding import Finding
from flowwarden.findings.ranking import rank
from flowwarden.flows.addresses import AddressSet
from flowwarden.flows.locality import LocalNetworks
from flowwarden.flows.schema import FlowBatch
from flowwarden.flows.tally import Tally

if TYPE_CHECKING:
    from flowwarden.baseline.model import Baseline


@dataclass
class Detection(Sequence[Finding]):
    """The findings, worst first, and what they rest on."""

    findings: list[Finding]
    local: LocalNetworks
    suppressed: int = 0
    tally: Tally = field(default_factory=Tally)
    # Gives the local hosts' profiles, which only the console and the report need.
    hosts: Callable[[], dict[str, dict[str, Any]]] = field(default=dict, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.findings)

    def __getitem__(self, at: Any) -> Any:
        return self.findings[at]


class Analysis:
    """Add batches, then ask for the result. The summaries in between can be merged with those of other runs."""

    def __init__(
        self, config: Config, models: Sequence[Any] = (), new_windows: Callable[[], Windows] = Windows
    ) -> None:
        self._config = config
        self._trusted_tunnels = AddressSet.of(config.tunnel_sources)
        # A mistake should stop the run before the reading, not after it.
        AddressSet.of(config.local)
        for detector in config.enabled_detectors():
            detector.prepare()
        self.windows = new_windows()
        self.site = SiteSurvey()
        self.baselines = [model for model in models if not hasattr(model, "classify")]
        self.classifications = []
        for model in models:
            if hasattr(model, "classify"):
                from flowwarden.detectors.classified import Classification

                self.classifications.append(Classification(model, self._trusted_tunnels, new_windows))

    def add(self, batch: FlowBatch) -> None:
        for classification in self.classifications:
            classification.add(batch)
        self.windows.add(contacts.summarise(batch.frame, self._trusted_tunnels))
        self.site.add(batch.frame)

    def local_networks(self, parts_by_source: Iterable[pl.DataFrame]) -> LocalNetworks:
        learned = [network for baseline in self.baselines for network in baseline.local]
        return self.site.local_networks(self._config.local or learned, parts_by_source)

    @cached_property
    def roles(self) -> Roles:
        return Roles.find(self.local_networks(self.windows.parts("src_ip")), self.windows.parts("src_ip"))

    def parts(self, key: str) -> Iterator[pl.DataFrame]:
        return map(self.roles.mark, self.windows.parts(key))

    def finish(self) -> Detection:
        findings = judge(self.parts, self._config.enabled_detectors(), self.baselines)
        for classification in self.classifications:
            findings += classification.findings(self.windows, self.roles.local)
        add_resources(findings, self.site)
        ranked, suppressed = rank(findings, self._config.suppress)
        return Detection(ranked, self.roles.local, suppressed, hosts=lambda: host_profiles(self.parts("src_ip")))

    def learn_baseline(self, alerts_a_host_day: float) -> "Baseline":
        from flowwarden.baseline.learn import learn_baseline

        findings = judge(self.parts, self._config.enabled_detectors(), [])
        return learn_baseline(lambda: self.parts("src_ip"), findings, self._config.local, alerts_a_host_day)


def judge(
    parts: Callable[[str], Iterable[pl.DataFrame]], detectors: Sequence[Detector], baselines: Sequence["Baseline"]
) -> list[Finding]:
    """`parts` gives marked contacts, in parts that hold whole sources or whole targets."""
    findings: list[Finding] = []
    for key in ("src_ip", "dst_ip"):
        for part in parts(key):
            findings += [finding for one in detectors if one.partition == key for finding in one.judge(part)]
    for baseline in baselines:
        from flowwarden.baseline.judge import BaselineJudge

        findings = BaselineJudge(baseline).judge(parts, findings)
    return findings


def add_resources(findings: Sequence[Finding], site: SiteSurvey) -> None:
    resources = site.resources() if findings else {}
    for finding in findings:
        if resource := resources.get(finding.source or "") or resources.get(finding.target or ""):
            finding.evidence["resource"] = resource
