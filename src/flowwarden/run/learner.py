"""The baseline that watch learns from the history. It judges only the traffic that came after what it learned from."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from flowwarden.detection.judging import Judge
from flowwarden.errors import FlowwardenError, cause_of
from flowwarden.history.history import History
from flowwarden.history.tables import Table
from flowwarden.model.contact import DAY_US, HOUR_US
from flowwarden.model.finding import time_us_of
from flowwarden.run.analysis import Analysis
from flowwarden.run.models import open_baseline
from flowwarden.run.stored_contacts import StoredContacts
from flowwarden.state.database import State, StateError
from flowwarden.state.finding_rows import CURRENT
from flowwarden.state.findings import stored_findings

if TYPE_CHECKING:
    from flowwarden.detection.baseline.model import Baseline

FILE_NAME = "baseline.model"
_ALERTS_A_HOST_DAY = 0.5
_MAX_KNOWN_ROWS = 200_000


class Learner:
    def __init__(self, state: State, analysis: Analysis, learned_until_hour: int | None) -> None:
        self._state, self._analysis, self._path = state, analysis, state.folder / FILE_NAME
        self._learning_hours = 0 if analysis.models.baselines else analysis.config.watch.learning_hours
        is_learned = bool(self._learning_hours) and learned_until_hour is not None and self._path.exists()
        self.baseline: Baseline | None = open_baseline(self._path) if is_learned else None
        self.learned_until_hour = learned_until_hour if is_learned else None
        self._hours_seen = 0

    @property
    def description(self) -> str:
        if self._analysis.models.baselines:
            return "given with --model"
        if self.baseline:
            return f"learned from {self.baseline.hours_seen:.0f} hours of traffic"
        if not self._learning_hours:
            return "not being learned"
        return f"still learning: {self._hours_seen} of {self._learning_hours:g} hours seen, so no unusual_activity yet"

    def judge(self) -> Judge:
        if self.baseline is None or self.learned_until_hour is None:
            return self._analysis.judge
        from flowwarden.detection.baseline.weighing import Weighing

        return self._analysis.judge_with(Weighing(self.baseline, 60 * self.learned_until_hour))

    def count_hours(self, history: History, days: list[int] | None = None) -> None:
        if self._learning_hours and self.baseline is None:
            seen = history.rollup(Table.HOST_HOURS, days).select(pl.n_unique("hour")).collect().item()
            self._hours_seen = max(seen - 1, 0)

    def learn_if_due(self, history: History, clock_us: int) -> None:
        """The roll-ups must be up to date, and the findings stored. It learns again whenever a UTC day has ended."""
        today, hour = clock_us // DAY_US, clock_us // HOUR_US
        if not self._learning_hours or (self.learned_until_hour is not None and self.learned_until_hour >= 24 * today):
            return
        store, until_hour = StoredContacts(history), 24 * today if self.baseline else hour + 1
        hours = max(self._analysis.config.watch.retention_hours, self._learning_hours)
        days = [day for day in store.days() if 24 * day < until_hour]
        if self.baseline is None:
            self.count_hours(history, days)
            if self._hours_seen < self._learning_hours:
                return
        # Today may have only begun.
        if not (days := days[-math.ceil(hours / 24) - (0 if self.baseline else 1) :]):
            return
        try:
            learned = self._learned(store, days)
        except FlowwardenError:
            return  # none of the traffic is ours
        try:
            learned.save(self._path)
        except (OSError, FlowwardenError) as error:
            raise StateError(f"{self._path}: {cause_of(error)}") from error
        self.baseline, self.learned_until_hour = learned, until_hour

    def _learned(self, store: StoredContacts, days: list[int]) -> "Baseline":
        from flowwarden.detection.baseline.learn import learn_baseline

        ours = f"{CURRENT} AND last_us >= ? AND direction IN ('outbound', 'internal') AND verdict IS NOT 'dismissed'"
        findings, sites = stored_findings(self._state, ours, days[0] * DAY_US), self._analysis.sites(store, days)
        learn = partial(
            learn_baseline, store.shares(days), sites, findings, self._analysis.config.local, _ALERTS_A_HOST_DAY
        )
        learned = learn(self.baseline)
        if self.baseline:
            return _with_earlier_usage(learned, self.baseline)
        # After a backlog, the latest days are not the first. What began in between was not there throughout.
        hours = store.history.rollup(Table.HOST_HOURS).select(pl.col("hour").unique().sort().dt.epoch("us")).collect()
        early_us = hours["hour"].head(math.ceil(self._learning_hours / 2) + 1)[-1]
        early = [one for one in findings if (time_us_of(one.first_seen) or 0) <= early_us]
        parties = {(one.kind, one.source, one.target, one.port) for one in early}
        familiar = [one for one in learned.familiar if tuple(one) in parties]
        return learned if len(familiar) == len(learned.familiar) else learn(replace(learned, familiar=familiar))


def _with_earlier_usage(learned: "Baseline", earlier: "Baseline") -> "Baseline":
    """It learns from a few days only, and a weekly job should not be new each week."""
    from flowwarden.detection.baseline.model import as_columns

    tables = dict(learned.tables)
    for name in ("services", "ports", "networks"):
        both = pl.concat([learned.frames[name], earlier.frames[name]]).unique(maintain_order=True)
        tables[name] = as_columns(name, both.head(max(_MAX_KNOWN_ROWS, len(learned.frames[name]))))
    return replace(learned, tables=tables)
