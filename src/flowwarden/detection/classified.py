"""Findings from the flows that a trained classifier flags."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from flowwarden.context.site import Site
from flowwarden.detection.activity import Activity
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.roles import sided
from flowwarden.detection.rule import Rule, Technique, raised
from flowwarden.detection.share import Flag, Share
from flowwarden.detection.signals import NO_SIGNALS, signals_of
from flowwarden.detection.view import By, View
from flowwarden.methods.model import Classifier
from flowwarden.model.contact import failed
from flowwarden.model.evidence import Evidence
from flowwarden.model.finding import LOW, Finding, Severity, stable_id
from flowwarden.model.labels import BENIGN
from flowwarden.model.wording import counted

_TECHNIQUES = {
    "dos": Technique("T1499", "Endpoint Denial of Service"),
    "ddos": Technique("T1498", "Network Denial of Service"),
    "brute_force": Technique("T1110", "Brute Force"),
    "botnet": Technique("T1071", "Application Layer Protocol"),
    "probe": Technique("T1046", "Network Service Discovery"),
    "web": Technique("T1190", "Exploit Public-Facing Application"),
    "infiltration": Technique("T1105", "Ingress Tool Transfer"),
    "r2l": Technique("T1133", "External Remote Services"),
    "u2r": Technique("T1068", "Exploitation for Privilege Escalation"),
}
# A source stands out once it has this many times the flags that the model's false alarms would give it.
_TIMES_EXPECTED, _MIN_FLAGS = 3, 3
_CLEAR_FACTOR = 10


def name_of(model: Classifier) -> str:
    return f"{model.method} {stable_id(model.usual.tobytes(), model.classes)}"


def rules_of(model: Classifier) -> Iterator["Flagged"]:
    return (Flagged(model, family) for family in model.classes if family != BENIGN)


def worst_first(scores: pl.DataFrame) -> pl.DataFrame:
    """Equal scores are told apart by their features, so that the order of the input does not matter."""
    return scores.sort("score", pl.col("features").list.sum(), descending=True)


class Flagged(Rule):
    kind = "classified_attack"

    def __init__(self, model: Classifier, family: str) -> None:
        self._model, self.flag = model, Flag(name_of(model), family)
        self.name = " ".join(self.flag)
        self._technique = _TECHNIQUES.get(family, Technique("", ""))

    def judge_flagged(self, view: View, share: Share, sites: Mapping[int, Site]) -> pl.DataFrame:
        def of_day(day: int) -> View:
            return sided(day, share.flagged(day, self.flag), share.hosts, sites[day].local.addresses)

        if not len(flagged := of_day(view.day)):
            return NO_SIGNALS
        days = [day for day in (view.day - 1, view.day) if day in sites]
        flagged = flagged.after(of_day(days[0])) if len(days) > 1 else flagged
        signals = signals_of(
            Episodes.of(flagged, By.SUBJECT_ALONE), ["src_ip", pl.lit(f"{self._model.method} {self.flag.family}")]
        )
        all_flows = (
            view.contacts.frame("src_host", "first_us", "flows")
            .group_by("src_host", is_lead_in=pl.col("first_us") < view.start_us)
            .agg(all_flows=pl.col("flows").cast(pl.Int64).sum())
        )
        scores = pl.concat([share.scores(day) for day in days], how="diagonal_relaxed").filter(**self.flag._asdict())
        worst = worst_first(scores).unique("src_ip", keep="first").select("src_ip", "score", "features")
        return signals.join(all_flows, on=["src_host", "is_lead_in"], how="left").join(worst, on="src_ip", how="left")

    def merged_facts(self) -> dict[str, pl.Expr]:
        return {"all_flows": pl.sum("all_flows"), "score": pl.max("score")}

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        flows, threshold, is_inside = pl.col("flows"), pl.col("threshold"), pl.col("src_local")
        stands_out = (flows >= threshold) & (is_inside | pl.col("answered"))
        return activities.with_columns(
            threshold=self._threshold(), answered=pl.col("connections") > failed
        ).with_columns(
            level=raised(LOW, stands_out, is_inside & (flows >= _CLEAR_FACTOR * threshold)),
            strength=flows / threshold,
            technique=self._technique.expression(),
            aim=pl.lit(self.flag.family),
        )

    def _threshold(self) -> pl.Expr:
        expected = self._model.false_positive_rate * pl.col("all_flows")
        return (_TIMES_EXPECTED * expected).round().cast(pl.Int64).clip(_MIN_FLAGS)

    def summary(self, activity: Activity) -> str:
        return self._summary(activity["flows"], f" from {activity.source} to {activity.target}", activity["all_flows"])

    def _summary(self, flows: int, parties: str, all_flows: int) -> str:
        return f"The {self._model.method} model classed {counted(flows, 'flow')}{parties} as {self.flag.family}, out of {all_flows:,}."

    def evidence(self, activity: Activity) -> Evidence:
        worst = max(activity.signals, key=lambda signal: signal["score"] or 0)
        evidence = self._evidence(activity["flows"], activity["threshold"], worst["score"], worst["features"])
        return evidence | {"answered": activity["answered"]}

    def _evidence(self, flows: int, threshold: int, score: float | None, features: list[float] | None) -> Evidence:
        evidence: Evidence = {
            "measured": {"flagged flows": {"value": flows, "threshold": threshold}},
            "family": self.flag.family,
            "method": self._model.method,
        }
        if score is not None:
            evidence |= {
                "highest_score": round(score, 4),
                "explanation": self._model.explain(np.array(features, np.float32)),
            }
        return evidence

    def without_addresses(self, scores: pl.DataFrame, all_flows: int) -> Iterator[Finding]:
        """One finding for the flagged rows that are in no contact. `scores` also has how many `flags` each row stands for."""
        if (ours := worst_first(scores.filter(**self.flag._asdict()))).is_empty():
            return
        flows, threshold = (
            int(ours["flags"].sum()),
            pl.DataFrame({"all_flows": all_flows}).select(self._threshold()).item(),
        )
        evidence = self._evidence(flows, threshold, ours["score"][0], ours["features"][0].to_list())
        evidence |= {"direction": "external", "strength": round(flows / threshold, 3)}
        evidence["attack"] = {"id": self._technique.id, "name": self._technique.name}
        severity = Severity.MEDIUM if flows >= threshold else Severity.LOW
        identity, summary = (
            stable_id(self.kind, self._model.method, self.flag.family),
            self._summary(flows, "", all_flows),
        )
        yield Finding(identity, self.kind, severity, None, None, None, None, None, flows, summary, evidence)
