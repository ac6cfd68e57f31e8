"""What a rule is: it makes signals of contacts, and findings of signals."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from flowwarden.detection.activity import Activity
from flowwarden.detection.episodes import QUIET_MINUTES
from flowwarden.detection.signals import NO_SIGNALS
from flowwarden.detection.view import View
from flowwarden.model.evidence import Evidence

NOTHING = pl.DataFrame()


class Technique(NamedTuple):
    """In MITRE ATT&CK."""

    id: str
    name: str

    def expression(self) -> pl.Expr:
        return pl.struct(id=pl.lit(self.id), name=pl.lit(self.name))


class Surveyed(NamedTuple):
    """What `Rule.survey` gave for all sources together."""

    day: int
    today: pl.DataFrame
    yesterday: pl.DataFrame

    @property
    def both(self) -> pl.DataFrame:
        return pl.concat([self.yesterday, self.today], how="diagonal_relaxed")


# Gathers what a function makes of each share's contacts of the day, as `Rule.survey` gets them.
Revisit = Callable[[Callable[[View], pl.DataFrame]], pl.DataFrame]


class Rule:
    """A day's signals must follow from the view and the surveys alone. Any method may run in another process."""

    # Of its signals.
    name: str
    kind: str
    # Signals that lie further apart are two findings.
    quiet_minutes = QUIET_MINUTES
    # It has nothing to say of earlier days.
    first_day = -sys.maxsize
    makes_notes = False

    def judge(self, view: View) -> pl.DataFrame:
        """The signals of the view's sources."""
        return NO_SIGNALS

    def survey(self, view: View) -> pl.DataFrame:
        """The little that must be seen together with other sources', with addresses. This view has one day only."""
        return NOTHING

    def judge_targets(self, surveyed: Surveyed, revisit: Revisit) -> pl.DataFrame:
        """The signals that no one source's contacts show."""
        return NO_SIGNALS

    def in_context(self, signals: pl.DataFrame, surveyed: Surveyed) -> pl.DataFrame:
        """The signals of `judge`, in the light of what other sources did."""
        return signals

    def before_merging(self, signals: pl.DataFrame) -> pl.DataFrame:
        """For a rule that makes notes, or whose keys can differ from day to day. `signals` are all of their subjects'."""
        return signals

    def merged_facts(self) -> dict[str, pl.Expr]:
        """How its own columns add up over the signals of one finding, which are in order of time."""
        return {}

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        """Of the merged signals, those that are findings, with `level` and `technique`.

        It may set `strength`, which is otherwise the highest peak over its limit, `aim` and `possible_login`.
        """
        raise NotImplementedError

    def summary(self, activity: Activity) -> str:
        raise NotImplementedError

    def evidence(self, activity: Activity) -> Evidence:
        """At least what was `measured`. The rest that every finding has is added."""
        raise NotImplementedError


def raised(level: int | pl.Expr, *conditions: pl.Expr) -> pl.Expr:
    """One step more severe for each condition that holds."""
    return pl.sum_horizontal(level, *(pl.when(condition).then(1).otherwise(0) for condition in conditions))
