"""Many outsiders guess at one service, each too seldom to stand out."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from flowwarden.context.services import service_name
from flowwarden.detection.activity import Activity
from flowwarden.detection.attempts import with_logged_outcomes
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


@dataclass(frozen=True)
class DistributedGuessing(Detector):
    name, kind = "distributed_guessing", "brute_force"

    # Sources that make only a few sessions, all of them short.
    sources: Limits = Limits(hour=15, day=30)
    # A source with more in two days is judged alone, by brute_force.
    most_sessions_a_source: int = 7

    def survey(self, view: View) -> pl.DataFrame:
        """The guesses of the quiet sources. Of the others only the name, since they may be quiet on another day."""
        if not len(view := view.where(view.contacts.is_login & ~view.contacts.src_local)):
            return NOTHING
        c = (view := with_logged_outcomes(view)).contacts
        guesses = c.login_refusals + c.key_exchanges + c.short
        is_loud = (np.bincount(c.src_host, guesses) > self.most_sessions_a_source) | (
            np.bincount(c.src_host, c.logins) > 0
        )
        quiet = view.with_columns(guesses=guesses).where((guesses > 0) & ~is_loud.take(c.src_host)).named()
        return pl.concat([quiet, view.hosts.named(pl.DataFrame({"src_host": np.flatnonzero(is_loud)}))], how="diagonal")

    def judge_targets(self, surveyed: Surveyed, revisit: Revisit) -> pl.DataFrame:
        if (rows := surveyed.both)["guesses"].count() < self.sources.lowest:
            return NO_SIGNALS
        is_quiet = ~pl.col("guesses").has_nulls() & (pl.sum("guesses") <= self.most_sessions_a_source)
        view = View.of_named(surveyed.day, rows.filter(is_quiet.over("src_ip", "src_scope")), "dst")
        attacks = over_limits(view, By.PORT, Distinct(By.PEER), self.sources)
        return signals_of(attacks, ["dst_ip", "dst_port"], {"guesses": view.contacts.guesses})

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
