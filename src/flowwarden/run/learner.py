"""The baseline that watch learns as it goes. It judges only the traffic that came after what it learned from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from flowwarden.detection.detector import Detector
from flowwarden.errors import FlowwardenError
from flowwarden.model.finding import Finding, time_us_of
from flowwarden.run.analysis import judge
from flowwarden.run.models import open_baseline
from flowwarden.tables.parts import Parts

if TYPE_CHECKING:
    from flowwarden.detection.baseline.model import Baseline

FILE_NAME = "baseline.model"
_ALERTS_A_HOST_DAY, _RELEARN_HOURS = 0.5, 24
_LONGEST_HABIT_LIST = 200_000


class Learner:
    def __init__(self, folder: Path, learning_hours: float, learned_until_hour: int | None) -> None:
        self._path, self._learning_hours = folder / FILE_NAME, learning_hours
        is_learned = bool(learning_hours) and learned_until_hour is not None and self._path.exists()
        self.baseline: Baseline | None = open_baseline(self._path) if is_learned else None
        self.learned_until_hour = learned_until_hour if is_learned else None
        self._hours_seen = 0

    @property
    def description(self) -> str:
        if self.baseline:
            return f"learned from {self.baseline.hours_seen:.0f} hours of traffic"
        if not self._learning_hours:
            return "not being learned"
        return f"still learning: {self._hours_seen} of {self._learning_hours:g} hours seen, so no unusual_activity yet"

    def judge(self, parts: Parts, findings: list[Finding]) -> list[Finding]:
        if self.baseline is None or self.learned_until_hour is None:
            return findings
        from flowwarden.detection.baseline.judge import BaselineJudge

        minute = 60 * self.learned_until_hour
        later = parts.then(lambda part: part.filter(pl.col("minute") >= minute))
        going_on = {one.id for one in findings if (time_us_of(one.last_seen) or 0) >= minute * 60 * 10**6}
        judged = BaselineJudge(self.baseline).judge(later, [one for one in findings if one.id in going_on])
        return [one for one in findings if one.id not in going_on] + judged

    def learn_if_due(self, parts: Parts, clock_us: int, detectors: Sequence[Detector], local: list[str]) -> None:
        hour = clock_us // 3_600_000_000
        if not self._learning_hours or hour < (self.learned_until_hour or 0) + _RELEARN_HOURS - 1:
            return
        parts = parts.then(lambda part: part.filter(pl.col("minute") // 60 <= hour))
        self._hours_seen = sum(parts.map(lambda part: (part["minute"] // 60).n_unique() - 1))
        if self._hours_seen < self._learning_hours and self.baseline is None:
            return
        from flowwarden.detection.baseline.learn import learn_baseline

        try:
            learned = learn_baseline(parts, judge(parts, detectors, []), local, _ALERTS_A_HOST_DAY)
        except FlowwardenError:
            return  # none of the traffic is ours
        learned = _with_earlier_habits(learned, self.baseline) if self.baseline else learned
        learned.save(self._path)
        self.baseline, self.learned_until_hour = learned, hour + 1


def _with_earlier_habits(learned: "Baseline", earlier: "Baseline") -> "Baseline":
    """The windows hold days only, and a weekly job should not be new each week."""
    from flowwarden.detection.baseline.model import as_columns

    tables = dict(learned.tables)
    for name in ("services", "ports", "networks"):
        both = pl.concat([learned.frames[name], earlier.frames[name]]).unique(maintain_order=True)
        tables[name] = as_columns(name, both.head(max(_LONGEST_HABIT_LIST, len(learned.frames[name]))))
    return replace(learned, tables=tables)
