"""The pipeline without end: it takes deliveries, and judges what has changed. The wall clock comes from the caller."""

import secrets
from copy import copy
from dataclasses import replace

import polars as pl

from flowwarden.errors import FlowwardenError
from flowwarden.features.context import RecentContext
from flowwarden.history.tables import Table
from flowwarden.ingest.replies import ReplyBuffer
from flowwarden.inputs.feeds.clock import latest_s
from flowwarden.inputs.feeds.feed import Delivery
from flowwarden.memory import release_freed_memory
from flowwarden.model.contact import DAY_US
from flowwarden.model.finding import Finding
from flowwarden.model.flow import FlowBatch
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.run import recording, resuming
from flowwarden.run.analysis import Analysis
from flowwarden.run.learner import Learner
from flowwarden.run.profiles import Profiles, profiles_of_history
from flowwarden.run.review import Outcome
from flowwarden.state.database import State
from flowwarden.state.findings import Alert, store_findings, withdraw_others

# With more sources than this, a look at them alone is no quicker than a review.
_MAX_GLANCED_SOURCES = 20_000


class LiveAnalysis:
    def __init__(self, state: State, analysis: Analysis, stats: IngestStats) -> None:
        self._state = state
        self._pipeline = resuming.resumed_pipeline(state, analysis, stats, has_positions=True)
        self._history = history = self._pipeline.history
        self.reviewer = resuming.resumed_reviewer(state, self._pipeline)
        try:
            self.learner = Learner(state, analysis, state.note("learned_until_hour"))
        except FlowwardenError as error:
            resuming.tell_loss(state, f"the baseline is learned anew ({error})")
            self.learner = Learner(state, analysis, None)
        self.learner.count_hours(history)
        self.reviewer.judge = self.learner.judge()
        self._replies = ReplyBuffer(analysis.config.watch.lateness_s)
        for records in resuming.waiting_records(history):
            self._replies.add(records, 0)
        self._stored_waiting = self._replies.waiting
        self._context = RecentContext() if analysis.models.need_context else None
        # A restart leaves a meter's open flows where they are, since they are then over.
        self._run = secrets.token_hex(4)
        self._touched: list[pl.Series] = []
        self._outcomes: list[Outcome] = []
        self._profiles: Profiles = {}
        self._withdrawn: list[Finding] = []
        # Flows and records that wait in memory.
        self.unwritten = 0
        # The time of the traffic.
        self.clock_us: int = state.note("clock_us", 0)

    @property
    def has_new_input(self) -> bool:
        return bool(self._touched)

    @property
    def is_unreviewed(self) -> bool:
        return bool(self._touched or self._pipeline.changed_days or self._pipeline.periods.unpaired)

    @property
    def stored_contacts(self) -> int:
        return sum(
            entry.rows
            for day in self._history.days(Table.CONTACTS)
            for entry in self._history.entries(Table.CONTACTS, day)
        )

    def take(self, delivery: Delivery, now_s: float) -> None:
        for part in delivery.parts:
            if isinstance(part, FlowBatch):
                self._pipeline.add_flows(replace(part, frame=self._context.add(part.frame)) if self._context else part)
                self._touch(part.frame, "src_ip")
            else:
                self._replies.add(part, now_s)
                self._add_records(self._replies.release(now_s, are_overdue=False))
        for logins in delivery.logins:
            self._pipeline.add_logins(logins)
            self._touch(logins, "src_ip")
        for reports in delivery.reports:
            self._pipeline.add_reports(reports)
            self._touch(reports, "src_ip")
        if delivery.open_flows is not None:
            self._pipeline.set_provisional(f"open {self._run} {delivery.feed}", delivery.open_flows)
            for batch in delivery.open_flows:
                self._touch(batch.frame, "src_ip")
        self.clock_us = max(self.clock_us, round(1e6 * min(latest_s(delivery) or 0, now_s)))

    def release_overdue(self, now_s: float, ended_by_s: float | None = None) -> None:
        """The records that have waited long enough for their replies, and those that had ended by that time."""
        self._add_records(self._replies.release(now_s, are_overdue=True, ended_by_s=ended_by_s))

    def _add_records(self, records: pl.DataFrame) -> None:
        if len(records):
            self._pipeline.add_records(records)
            self._touch(records, "src_ip", "dst_ip")

    def _touch(self, rows: pl.DataFrame, *ends: str) -> None:
        self._touched += [rows[end].unique() for end in ends]
        self.unwritten += len(rows)

    def store(self) -> None:
        self._pipeline.store()
        self.unwritten = 0
        if (waiting := self._replies.waiting) is not self._stored_waiting:
            resuming.set_waiting_records(self._history, waiting, self.clock_us // DAY_US)
            self._stored_waiting = waiting

    def glance(self) -> None:
        """At the sources with new flows, for the rules that go source by source."""
        sources = pl.concat(self._touched).drop_nulls().unique()
        if len(sources) <= _MAX_GLANCED_SOURCES:
            self._pipeline.settle()
            if self.reviewer.can_glance(self._pipeline.changed_days):
                self._outcomes.append(self.reviewer.glance(self._pipeline.changed_days, sources))
            else:
                self.review()
        self._touched = []

    def review(self) -> None:
        """Of the days that have changed."""
        self._pipeline.settle()
        release_freed_memory()
        self._outcomes.append(self.reviewer.review(self._pipeline.changed_days))
        self._touched, self._pipeline.changed_days = [], set()

    def tidy(self, now_s: float) -> None:
        """Once the findings are stored: roll up, drop what is old, learn, and describe the hosts."""
        self._history.expire(now_s)
        release_freed_memory()
        self.learner.learn_if_due(self._history, self.clock_us)
        self.reviewer.judge = self.learner.judge()
        release_freed_memory()
        self._profiles = profiles_of_history(self._history, self.reviewer.local)

    def save(self, now_s: float) -> list[Alert]:
        """Inside a transaction, after `store`. Call `mark_saved` once that has been committed."""
        state, alerts, self._withdrawn = self._state, list[Alert](), []
        for batches, judged in self._outcomes:
            kept: set[str] = set()
            for batch in batches:
                new = store_findings(
                    state, findings := batch(), now_s, judged is not None, self._history.manifest.days.forgotten
                )
                # A copy does not hold on to the signals of its whole batch.
                alerts += [replace(alert, finding=copy(alert.finding)) for alert in new]
                kept.update(finding.id for finding in findings)
            self._withdrawn += withdraw_others(state, kept, judged, now_s) if judged else []
        recording.store_hosts(state, self._profiles)
        state.set_note("clock_us", self.clock_us)
        state.set_note("learned_until_hour", self.learner.learned_until_hour)
        resuming.save_progress(state, self._pipeline, self.reviewer)
        return alerts

    def mark_saved(self) -> None:
        self._history.after_commit()
        recording.tell_withdrawn(self._withdrawn)
        self._outcomes, self._profiles = [], {}
