"""Many outsiders guess at one service, each too seldom to stand out."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from flowwarden.context.services import service_name
from flowwarden.detection.activity import Activity
from flowwarden.detection.attempts import OUTCOME_COLUMNS, with_logged_outcomes
from flowwarden.detection.detector import Detector
from flowwarden.detection.rule import NOTHING, Revisit, Surveyed, Technique
from flowwarden.detection.signals import NO_SIGNALS, signals_of
from flowwarden.detection.view import By, View
from flowwarden.detection.windows import Distinct, Limits, over_limits
from flowwarden.model.addresses import to_text
from flowwarden.model.evidence import Evidence
from flowwarden.model.finding import MEDIUM
from flowwarden.model.wording import counted

_TECHNIQUE = Technique("T1110.003", "Brute Force: Password Spraying")
_NAMED_SOURCES = 10_000
_guesses = pl.col("login_refusals") + pl.col("key_exchanges") + pl.col("short")


@dataclass(frozen=True)
class DistributedGuessing(Detector):
    name, kind = "distributed_guessing", "brute_force"

    # Sources that make only a few sessions, all of them short.
    sources: Limits = Limits(hour=15, day=30)
    # A source with more in two days is judged alone, by brute_force.
    most_sessions_a_source: int = 7

    def survey(self, view: View) -> pl.DataFrame:
        """The guesses of the quiet sources. Of the others only the name, since they may be quiet on another day."""
        if not (chosen := view.array("is_login") & ~view.array("src_local")).any():
            return NOTHING
        rows = with_logged_outcomes(view.contacts[["src_host", *OUTCOME_COLUMNS]].filter(chosen))
        totals = rows.group_by("src_host").agg(
            is_quiet=(_guesses.sum() <= self.most_sessions_a_source) & (pl.sum("logins") == 0)
        )
        quiet = with_logged_outcomes(
            view.contacts[np.flatnonzero(chosen & view.is_among(totals.filter("is_quiet")["src_host"]))]
        )
        named = [
            view.hosts.named(frame)
            for frame in (quiet.filter(_guesses > 0).with_columns(is_quiet=True), totals.filter(~pl.col("is_quiet")))
        ]
        return pl.concat(named, how="diagonal")

    def judge_targets(self, surveyed: Surveyed, revisit: Revisit) -> pl.DataFrame:
        rows = surveyed.both.filter(
            (pl.all("is_quiet") & (_guesses.sum() <= self.most_sessions_a_source)).over("src_ip", "src_scope")
        )
        if len(rows) < self.sources.lowest:
            return NO_SIGNALS
        attacks = over_limits(View.of_named(surveyed.day, rows, "dst"), By.PORT, Distinct(By.PEER), self.sources)
        return signals_of(attacks, ["dst_ip", "dst_port"], {"guesses": _guesses})

    def merged_facts(self) -> dict[str, pl.Expr]:
        return {"guesses": pl.sum("guesses")}

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        return activities.with_columns(level=MEDIUM, technique=_TECHNIQUE.expression())

    def summary(self, activity: Activity) -> str:
        return (
            f"{activity.source} made {counted(activity['guesses'], 'short session')} with {service_name(activity['port'])} "
            f"on {activity.target} in {activity.lasted}, a few each, as distributed guessing does."
        )

    def evidence(self, activity: Activity) -> Evidence:
        addresses = [to_text(address) for address in activity.union("sources")[:_NAMED_SOURCES]]
        return {"measured": activity.against_limits("sources"), "source_addresses": addresses}
