"""Flow batches in, findings out. Files, live traffic and Spark all go through here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from flowwarden.config import Config
from flowwarden.detectors import contacts
from flowwarden.detectors.site import SiteSurvey
from flowwarden.detectors.windows import Windows
from flowwarden.findings.finding import Finding
from flowwarden.findings.ranking import rank
from flowwarden.flows.addresses import AddressSet
from flowwarden.flows.locality import NOT_HOSTS, LocalNetworks
from flowwarden.flows.schema import FlowBatch
from flowwarden.flows.tally import Tally


@dataclass
class Detection(Sequence[Finding]):
    """The findings, worst first, and what they rest on."""

    findings: list[Finding]
    local: LocalNetworks
    suppressed: int = 0
    tally: Tally = field(default_factory=Tally)

    def __len__(self) -> int:
        return len(self.findings)

    def __getitem__(self, at: Any) -> Any:
        return self.findings[at]


class Analysis:
    def __init__(self, config: Config, models: Sequence[Any] = ()) -> None:
        self._config = config
        self._trusted_tunnels = AddressSet.of(config.tunnel_sources)
        AddressSet.of(config.local)  # a mistyped network should stop the run before the reading, not after
        self.windows = Windows()
        self.site = SiteSurvey()
        self.classifications = []
        for model in models:
            from flowwarden.detectors.classified import Classification

            self.classifications.append(Classification(model, self._trusted_tunnels))

    def add(self, batch: FlowBatch) -> None:
        for classification in self.classifications:
            classification.add(batch)
        self.windows.add(contacts.summarise(batch.frame, self._trusted_tunnels))
        self.site.add(batch.frame)

    def local_networks(self) -> LocalNetworks:
        return self.site.local_networks(self._config.local, self.windows.parts("src_ip"))

    def finish(self) -> Detection:
        local = self.local_networks()
        findings = list(self._behaviours(local))
        for classification in self.classifications:
            findings += classification.findings(self.windows, local)
        resources = self.site.resources() if findings else {}
        for finding in findings:
            if resource := resources.get(finding.source or "") or resources.get(finding.target or ""):
                finding.evidence["resource"] = resource
        ranked, suppressed = rank(findings, self._config.suppress)
        return Detection(ranked, local, suppressed)

    def _behaviours(self, local: LocalNetworks) -> Iterator[Finding]:
        for key in ("src_ip", "dst_ip"):
            detectors = [detector for detector in self._config.enabled_detectors() if detector.partition == key]
            for part in self.windows.parts(key) if detectors else ():
                sided = between_hosts(part, local)
                for detector in detectors:
                    yield from detector.judge(sided)


def between_hosts(part: pl.DataFrame, local: LocalNetworks) -> pl.DataFrame:
    return part.filter(~NOT_HOSTS.holds(pl.col("dst_ip"))).with_columns(
        src_local=local.holds("src_ip"), dst_local=local.holds("dst_ip")
    )
