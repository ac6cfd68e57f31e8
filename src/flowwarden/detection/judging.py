"""From contacts to signals and findings. Files, live traffic and Spark all go through here."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from flowwarden.context.site import Site
from flowwarden.detection.merging import findings_of
from flowwarden.detection.roles import sided, with_roles
from flowwarden.detection.rule import Rule, Surveyed
from flowwarden.detection.share import Share
from flowwarden.detection.signals import stacked
from flowwarden.detection.view import View
from flowwarden.model.finding import Finding
from flowwarden.model.hosts import Hosts
from flowwarden.model.locality import LocalNetworks
from flowwarden.tables.parts import Parts
from flowwarden.threads import in_threads

if TYPE_CHECKING:
    from flowwarden.detection.baseline.weighing import Weighing
    from flowwarden.detection.classified import Flagged

# By rule and day.
Tables = dict[tuple[str, int], pl.DataFrame]
Sites = Mapping[int, Site]


class Judgement(NamedTuple):
    # Each share's signals, and what makes them ready to store.
    drafts: Parts[Tables]
    finish: Callable[[Tables], Tables]
    of_targets: Tables
    surveys: Tables

    def gathered(self) -> list[Tables]:
        """Those of the sources, and those of the targets. It is quicker to finish all shares' at once."""
        return [self.finish(_joined(self.drafts.map(dict))), self.of_targets]


def _joined(every: Iterable[Tables]) -> Tables:
    pieces: dict[tuple[str, int], list[pl.DataFrame]] = {}
    for tables in every:
        for place, frame in tables.items():
            pieces.setdefault(place, []).append(frame)
    return {place: pl.concat(frames, how="diagonal_relaxed") for place, frames in pieces.items()}


def by_rule(signals: Iterable[Tables]) -> dict[str, pl.DataFrame]:
    frames: dict[str, list[pl.DataFrame]] = {}
    for tables in signals:
        for (name, _), frame in tables.items():
            frames.setdefault(name, []).append(frame)
    return {name: stacked(of_rule) for name, of_rule in frames.items()}


def sites_of(
    shares: Parts[Share], days: Iterable[int], hosts_of: Callable[[int], pl.DataFrame], stated: LocalNetworks | None
) -> dict[int, Site]:
    def visit(day: int, work: Callable[[pl.DataFrame, Hosts], pl.DataFrame]) -> Iterable[pl.DataFrame]:
        return shares.map(lambda share: work(share.contacts(day), share.hosts))

    return {day: Site.of(hosts_of(day), stated, partial(visit, day)) for day in days}


def view_of_day(share: Share, day: int, site: Site) -> View:
    return sided(day, share.contacts(day), share.hosts, site.local.addresses)


@dataclass(frozen=True)
class Judge:
    # Those that judge all contacts, and those that judge the ones that a classifier flagged.
    rules: Sequence[Rule]
    flagged: Sequence["Flagged"] = ()
    weighings: Sequence["Weighing"] = ()

    @property
    def every_rule(self) -> dict[str, Rule]:
        return {rule.name: rule for rule in (*self.rules, *self.flagged)}

    def signals(
        self, shares: Parts[Share], days: Collection[int], sites: Sites, earlier: Tables | None = None
    ) -> Judgement:
        """`sites` has the days, and each day before that has contacts.

        If the shares hold only some of the sources, `earlier` surveys stand for the others, and no targets are judged.
        """
        of_shares, drafts = shares.map_and_persist(partial(self._judge_share, set(days), sites))
        surveys = _joined([*of_shares, earlier or {}])
        of_targets = {} if earlier is not None else dict(self._judge_targets(shares, days, sites, surveys))
        return Judgement(drafts, partial(self._in_context, sites, surveys), of_targets, surveys)

    def _judge_share(self, days: Collection[int], sites: Sites, share: Share) -> tuple[Tables, Tables]:
        surveys: Tables = {}
        signals: Tables = {}
        before: View | None = None
        for day in sorted(sites):
            today = view_of_day(share, day, sites[day])
            surveys |= {(rule.name, day): found for rule in self._rules_for(day) if (found := rule.survey(today)).width}
            if day in days and len(today):
                signals |= self._judge_view(with_roles(today.after(before)), share, sites)
            before = today
        return surveys, signals

    def _rules_for(self, day: int) -> list[Rule]:
        return [rule for rule in self.rules if day >= rule.first_day]

    def _judge_view(self, view: View, share: Share, sites: Sites) -> Tables:
        found = {rule.name: rule.judge(view) for rule in self._rules_for(view.day)}
        found |= {rule.name: rule.judge_flagged(view, share, sites) for rule in self.flagged}
        for weighing in self.weighings:
            found = weighing.with_new_peers(found, view)
        return {(name, view.day): signals for name, signals in found.items() if len(signals)}

    def _judge_targets(
        self, shares: Parts[Share], days: Collection[int], sites: Sites, surveys: Tables
    ) -> Iterator[tuple[tuple[str, int], pl.DataFrame]]:
        def revisit(day: int, work: Callable[[View], pl.DataFrame]) -> pl.DataFrame:
            site = sites[day]
            return stacked(list(shares.map(lambda share: work(view_of_day(share, day, site)))))

        for day in days:
            for rule in self._rules_for(day):
                if (rule.name, day) in surveys and len(
                    signals := rule.judge_targets(_surveyed(surveys, rule, day), partial(revisit, day))
                ):
                    yield (rule.name, day), _labelled(signals, rule, sites[day], is_of_target=True)

    def _in_context(self, sites: Sites, surveys: Tables, signals: Tables) -> Tables:
        weighed, rules = {}, self.every_rule
        for (name, day), frame in signals.items():
            if (name, day) in surveys:
                frame = rules[name].in_context(frame, _surveyed(surveys, rules[name], day))
            weighed[name, day] = _labelled(frame, rules[name], sites[day], is_of_target=False)
        return weighed

    def findings(self, signals: Mapping[str, pl.DataFrame]) -> list[Finding]:
        """From all the signals of some subjects, by rule. They are not yet ranked."""

        def reweighed(activities: pl.DataFrame) -> pl.DataFrame:
            for weighing in self.weighings:
                activities = weighing.reweighed(activities)
            return activities

        rules = self.every_rule
        tasks = (partial(findings_of, rules[name], signals[name], reweighed) for name in signals if name in rules)
        return list(chain.from_iterable(in_threads(tasks)))


def _surveyed(surveys: Tables, rule: Rule, day: int) -> Surveyed:
    today = surveys[rule.name, day]
    return Surveyed(day, today, surveys.get((rule.name, day - 1), today.clear()))


def _labelled(signals: pl.DataFrame, rule: Rule, site: Site, is_of_target: bool) -> pl.DataFrame:
    """As they are stored: with their rule and their ends' resources, and without what holds in one process only."""
    resources = {f"{end}_resource": site.resource_of(f"{end}_scope", f"{end}_ip") for end in ("src", "dst")}
    labels = {"rule": pl.lit(rule.name), "kind": pl.lit(rule.kind), "is_of_target": pl.lit(is_of_target)}
    return signals.lazy().drop("src_host").with_columns(**labels, **resources).collect(engine="in-memory")
