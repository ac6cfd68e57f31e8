"""An analysis that never ends: it takes deliveries, judges at any moment, forgets, and can be stored and resumed."""

from dataclasses import replace
from operator import itemgetter
from typing import TYPE_CHECKING, cast

import polars as pl

from flowwarden.config import Config
from flowwarden.detection import contacts
from flowwarden.detection.live_windows import FORGOTTEN, LiveWindows
from flowwarden.features.context import RecentContext
from flowwarden.ingest.waiting import MOST_RECORDS, WaitingRecords
from flowwarden.inputs.feeds.feed import Delivery
from flowwarden.model.addresses import ADDRESS
from flowwarden.model.finding import Finding
from flowwarden.model.flow import FlowBatch
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.response.blocked_traffic import OWN_BLOCK, without_blocked
from flowwarden.run.analysis import Analysis, add_resources, judge, judge_sources
from flowwarden.run.models import Models
from flowwarden.state import checkpoints
from flowwarden.state.blocks import Block
from flowwarden.state.database import State
from flowwarden.state.migrations.contacts import with_login_counts
from flowwarden.tables.parts import LocalParts
from flowwarden.triage.ranking import rank

if TYPE_CHECKING:
    from flowwarden.run.learner import Learner

_WAITING = "waiting records"


class LiveAnalysis(Analysis):
    """The wall clock comes from the caller, as `now_s`."""

    windows: LiveWindows

    def __init__(self, config: Config, models: Models, learner: "Learner", stats: IngestStats) -> None:
        super().__init__(config, models, LiveWindows)
        self._learner, self._stats = learner, stats
        self._waiting = WaitingRecords(config.watch.lateness_s)
        self._waiting_changes_s = 0.0
        self._context = RecentContext() if models.need_context else None
        # By feed, and for the waiting records.
        self._provisional: dict[str, list[pl.DataFrame]] = {}
        self._touched: list[pl.Series] = []
        self._unsaved = {"open flows", "site", _WAITING}
        self._saving: list[tuple[LiveWindows, int, bool]] = []
        self.blocks: list[Block] = []
        # The time of the traffic. A median, so that one record from the future does not move it.
        self.clock_us = 0

    @property
    def has_new_input(self) -> bool:
        return bool(self._touched)

    @property
    def is_full(self) -> bool:
        return any(len(windows) > self._config.watch.most_contacts for windows in self._every_windows().values())

    def take(self, delivery: Delivery, now_s: float) -> None:
        for part in delivery.parts:
            if isinstance(part, FlowBatch):
                self._add_ended(part, now_s)
            else:
                self._waiting.add(part, now_s)
                self._waiting_changes_s = 0
                self._unsaved.add(_WAITING)
        for logins in delivery.logins:
            self.add_logins(logins)
            self._note_new_input(logins, logins["src_ip"], now_s)
        if self._waiting.count > MOST_RECORDS:
            self._settle(now_s)
        if delivery.open_flows is not None:
            self._set_provisional(delivery.feed, delivery.open_flows, now_s)
            self._unsaved.add("open flows")

    def look_at_waiting(self, now_s: float, everything: bool = False) -> None:
        if everything or now_s >= self._waiting_changes_s:
            self._settle(now_s, everything)
            self._set_provisional(_WAITING, self._waiting.so_far(now_s), now_s)
            self._waiting_changes_s = self._waiting.next_change_s(now_s)

    def _settle(self, now_s: float, everything: bool = False) -> None:
        for batch in self._waiting.take_settled(now_s, self._stats, everything):
            self._add_ended(batch, now_s)
            # They would count twice until the rest is paired anew.
            self._set_provisional(_WAITING, [], now_s)
            self._waiting_changes_s = 0
            self._unsaved.add(_WAITING)

    def _add_ended(self, batch: FlowBatch, now_s: float) -> None:
        flows = without_blocked(batch.frame, self.blocks)
        self._stats.skip(OWN_BLOCK, len(batch.frame) - len(flows))
        if len(flows):
            self.add(replace(batch, frame=self._context.add(flows) if self._context else flows))
            self._note_new_input(flows, flows["src_ip"], now_s)

    def _set_provisional(self, name: str, batches: list[FlowBatch], now_s: float) -> None:
        before = [summary.hash_rows() for summary in self._provisional.get(name, [])]
        self._provisional[name] = []
        for flows in filter(len, (without_blocked(batch.frame, self.blocks) for batch in batches)):
            self._provisional[name].append(summary := contacts.summarise(flows, self._trusted_tunnels))
            changed = summary.filter(~summary.hash_rows().is_in(pl.concat(before).implode())) if before else summary
            self.site.merge(self.site.hosts_in(flows))
            if len(changed):
                self._note_new_input(flows, changed["src_ip"], now_s)
        self.windows.provisional = [summary for summaries in self._provisional.values() for summary in summaries]

    def _note_new_input(self, flows: pl.DataFrame, sources: pl.Series, now_s: float) -> None:
        self._touched.append(sources.unique())
        self._unsaved.add("site")
        latest_us = flows.select(pl.col("end").dt.epoch("us").tail(99).quantile(0.5, "lower")).item() or 0
        self.clock_us = max(self.clock_us, min(int(latest_us), round(now_s * 1e6)))

    def judge_sources(self) -> list[Finding]:
        """The quick look: only the sources with new flows, and only the detectors that go source by source."""
        touched, self._touched = pl.concat(self._touched), []
        rows = self.roles.mark(self.windows.of_sources(touched))
        findings = judge_sources(rows, self._config.enabled_detectors())
        # What a baseline would lower must wait for the full look.
        baselines = [*self.baselines, *filter(None, [self._learner.baseline])]
        familiar = {tuple(entry) for baseline in baselines for entry in baseline.familiar}
        return self._ranked([one for one in findings if (one.kind, one.source, one.target, one.port) not in familiar])

    def judge_everything(self) -> list[Finding]:
        self._touched, by_source = [], self.windows.by_source()
        self.roles = self.find_roles(by_source)
        marked = LocalParts.of(*by_source.map(self.roles.mark))
        findings = self._learner.judge(marked, judge(marked, self._config.enabled_detectors(), self.baselines))
        findings += self.classified(by_source)
        return self._ranked(findings)

    def _ranked(self, findings: list[Finding]) -> list[Finding]:
        add_resources(findings, self.site)
        return rank(findings)

    def forget(self) -> None:
        """Call it after `judge_everything`, so that nothing is forgotten unjudged."""
        watching = self._config.watch
        for windows in self._every_windows().values():
            windows.forget_before(int(self.clock_us // contacts.MINUTE_US - 60 * watching.retention_hours))
            if len(windows) > watching.most_contacts:
                self._stats.skip(FORGOTTEN, windows.shrink(watching.most_contacts))
        if len(rows := self.windows.settled()):
            self.site.keep_among(pl.concat([rows["src_ip"].unique(), rows["dst_ip"].unique()]))
        for one in self.classifications:
            flagged = [
                source for windows in one.flagged.values() for source in windows.by_source().map(itemgetter("src_ip"))
            ]
            one.keep_sources(pl.concat([pl.Series(dtype=ADDRESS), *flagged]))

    def _every_windows(self) -> dict[str, LiveWindows]:
        flagged = {
            f"flagged by {one.name} as {family}": cast(LiveWindows, windows)
            for one in self.classifications
            for family, windows in one.flagged.items()
        }
        return {"contacts": self.windows, **flagged}

    def save(self, state: State) -> None:
        """Inside a transaction. Call `mark_saved` once that has been committed."""
        self._saving = []
        for name, windows in self._every_windows().items():
            frame, is_added = windows.to_save()
            checkpoints.save_frame(state, name, frame, is_added)
            self._saving.append((windows, len(frame), is_added))
        opened = [summary for name, summaries in self._provisional.items() if name != _WAITING for summary in summaries]
        tables = {"open flows": lambda: pl.concat(opened or [pl.DataFrame()]), _WAITING: self._waiting.records}
        for name in self._unsaved:
            checkpoints.save_frame(state, name, tables[name]() if name in tables else self.site.hosts)
        if self._unsaved:
            for one in self.classifications:
                checkpoints.save_frame(state, f"worst by {one.name}", one.worst)
        state.set_note("clock_us", self.clock_us)

    def mark_saved(self) -> None:
        self._unsaved = set()
        for windows, rows, was_added in self._saving:
            windows.mark_saved(rows, was_added)

    def restore(self, state: State, now_s: float) -> None:
        self.clock_us = state.note("clock_us", 0)
        self.windows.restore(_stored_contacts(state, "contacts"))
        # The meter that held them is gone, so these flows are over.
        for summary in _stored_contacts(state, "open flows"):
            self.windows.add(summary)
        for records in checkpoints.load_frames(state, _WAITING):
            self._waiting.add(records, now_s)
        for hosts in checkpoints.load_frames(state, "site"):
            self.site.merge(hosts)
        for one in self.classifications:
            for worst in checkpoints.load_frames(state, f"worst by {one.name}"):
                one.merge_worst(worst)
            for name in checkpoints.frame_names(state):
                if (family := name.removeprefix(f"flagged by {one.name} as ")) != name:
                    cast(LiveWindows, one.flagged[family]).restore(_stored_contacts(state, name))


def _stored_contacts(state: State, name: str) -> list[pl.DataFrame]:
    return [with_login_counts(frame) for frame in checkpoints.load_frames(state, name)]
