"""Findings from the flows that a trained classifier flags."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

from flowwarden.detection import contacts
from flowwarden.detection.detector import findings_in
from flowwarden.detection.incidents import describe, numbered
from flowwarden.detection.windows import Windows
from flowwarden.methods.model import Classifier
from flowwarden.model.addresses import AddressSet, format_addresses
from flowwarden.model.finding import Finding, Severity, stable_id
from flowwarden.model.flow import FlowBatch
from flowwarden.model.labels import BENIGN
from flowwarden.model.locality import LocalNetworks
from flowwarden.model.wording import counted
from flowwarden.tables.parts import Parts

KIND = "classified_attack"
_TECHNIQUES = {
    "dos": ("T1499", "Endpoint Denial of Service"),
    "ddos": ("T1498", "Network Denial of Service"),
    "brute_force": ("T1110", "Brute Force"),
    "botnet": ("T1071", "Application Layer Protocol"),
    "probe": ("T1046", "Network Service Discovery"),
    "web": ("T1190", "Exploit Public-Facing Application"),
    "infiltration": ("T1105", "Ingress Tool Transfer"),
    "r2l": ("T1133", "External Remote Services"),
    "u2r": ("T1068", "Exploitation for Privilege Escalation"),
}
_NO_TECHNIQUE = ("", "")
# A source stands out once it has this many times the flags that the model's false alarms would give it.
_TIMES_EXPECTED, _FEWEST_FLAGS = 3, 3
_EXPLAINED_FINDINGS_A_FAMILY = 500


class Classification:
    def __init__(
        self, model: Classifier, trusted_tunnels: AddressSet, new_windows: Callable[[], Windows] = Windows
    ) -> None:
        self._model = model
        self.name = f"{model.method} {stable_id(model.usual.tobytes(), model.classes)}"
        self._trusted_tunnels = trusted_tunnels
        self.flagged: defaultdict[str, Windows] = defaultdict(new_windows)
        # For each source and family: how many flows were flagged, and the features of the worst.
        self.worst = pl.DataFrame()
        self.unaddressed_flows = 0

    def add(self, batch: FlowBatch) -> None:
        batch = FlowBatch(batch.frame.filter("final") if "final" in batch.frame.columns else batch.frame, batch.meter)
        rows = self._model.space.matrix(batch)
        placed = pl.all_horizontal(pl.col("start", "src_ip", "dst_ip").is_not_null())
        flows = batch.frame.with_columns(self._model.classify(rows)).with_columns(source=pl.when(placed).then("src_ip"))
        self.unaddressed_flows += flows["source"].null_count()
        flagged = flows.with_row_index("row").filter(pl.col("predicted") != BENIGN)
        if flagged.is_empty():
            return
        for (family,), members in flagged.drop_nulls("source").partition_by("predicted", as_dict=True).items():
            self.flagged[family].add(contacts.summarise(members, self._trusted_tunnels))
        keys = flagged.select(
            "source", "predicted", "score", flags=1, features=pl.Series(rows[flagged["row"].to_numpy()])
        )
        self.merge_worst(keys)

    def merge_worst(self, more: pl.DataFrame) -> None:
        both = pl.concat([self.worst, more]) if len(self.worst) else more
        self.worst = (
            both.with_columns(tie=pl.col("features").arr.sum())
            .sort("score", "tie", descending=True)
            .group_by("source", "predicted", maintain_order=True)
            .agg(pl.first("score"), pl.sum("flags"), pl.first("features"))
        )

    def keep_sources(self, sources: pl.Series) -> None:
        if len(self.worst):
            self.worst = self.worst.filter(pl.col("source").is_in(sources.implode()).fill_null(True))

    def findings(self, everything: Parts, local: LocalNetworks) -> Iterator[Finding]:
        if self.worst.is_empty():
            return
        sources = self.worst["source"].drop_nulls().implode()
        totals: dict[str | None, int] = {None: self.unaddressed_flows}
        for counts in everything.map(
            lambda part: part.filter(pl.col("src_ip").is_in(sources)).group_by("src_ip").agg(pl.sum("flows"))
        ):
            totals |= dict(zip(format_addresses(counts["src_ip"]), counts["flows"], strict=True))
        named = self.worst.with_columns(format_addresses(self.worst["source"]))
        for (family,), worst in sorted(named.partition_by("predicted", as_dict=True).items()):
            by_source = {source: at for at, source in enumerate(worst["source"])}
            for finding in self._family_findings(family, worst, self.flagged[family].by_source(), local):
                at = by_source[finding.source]
                yield self._weighed(finding, family, worst, at, totals.get(finding.source, finding.flows))

    def _family_findings(
        self, family: str, worst: pl.DataFrame, flagged: Parts, local: LocalNetworks
    ) -> Iterator[Finding]:
        technique = _TECHNIQUES.get(family, _NO_TECHNIQUE)
        for flags in worst.filter(pl.col("source").is_null())["flags"]:
            evidence = {"direction": "external", "attack": dict(zip(("id", "name"), technique, strict=True))}
            identity = stable_id(KIND, self._model.method, family)
            yield Finding(identity, KIND, Severity.LOW, None, None, None, None, None, flags, "", evidence)
        yield from findings_in(flagged, partial(_incidents, f"{self._model.method} {family}", technique, local))

    def _weighed(self, finding: Finding, family: str, worst: pl.DataFrame, at: int, total: int) -> Finding:
        threshold = max(round(_TIMES_EXPECTED * self._model.false_positive_rate * total), _FEWEST_FLAGS)
        if finding.flows >= threshold and (finding.is_from_inside or finding.evidence.get("answered", True)):
            is_clear = finding.is_from_inside and finding.flows >= 10 * threshold
            finding.severity = Severity.HIGH if is_clear else Severity.MEDIUM
        finding.summary = (
            f"The {self._model.method} model classed {counted(finding.flows, 'flow')}{finding.summary} "
            f"as {family}, out of {total:,}."
        )
        finding.evidence |= {
            "strength": round(finding.flows / threshold, 3),
            "measured": {"flagged flows": {"value": finding.flows, "threshold": threshold}},
            "family": family,
            "method": self._model.method,
            "highest_score": round(worst["score"][at], 4),
        }
        if at < _EXPLAINED_FINDINGS_A_FAMILY:
            finding.evidence["explanation"] = self._model.explain(np.array(worst["features"][at], np.float32))
        return finding


def _incidents(aim: str, technique: tuple[str, str], local: LocalNetworks, flagged: pl.DataFrame) -> Iterator[Finding]:
    sided = flagged.with_columns(src_local=local.holds("src_ip"), dst_local=local.holds("dst_ip"), aim=pl.lit(aim))
    for incident in describe(numbered(sided, ["src_ip"]), ["src_ip", "aim"]):
        answered = incident["connections"] > incident["refused"] + incident["silent"]
        summary = f" from {incident.source} to {incident.target}"
        yield incident.finding(KIND, Severity.LOW, summary, technique, {}, answered=answered)
