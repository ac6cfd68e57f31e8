"""The loop of `watch`: take what the feeds deliver, judge it, and store everything together."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from queue import Empty, Queue
from threading import Event, Thread
from typing import Any

import polars as pl

from flowwarden.config import Config
from flowwarden.detection.profiles import host_profiles
from flowwarden.errors import FlowwardenError, cause_of
from flowwarden.inputs.feeds.feed import Delivery, Feed, FeedContext
from flowwarden.inputs.feeds.registry import open_feed
from flowwarden.inputs.reader import FAILURES
from flowwarden.model.finding import Finding
from flowwarden.model.ingest_stats import DROPPED, UNRELATED_FILES, IngestStats
from flowwarden.model.locality import LocalNetworks
from flowwarden.outputs.delivery import enqueue_alerts, finish_delivery, start_delivery
from flowwarden.outputs.metrics import serving_health
from flowwarden.response.settings import Response
from flowwarden.run import recording, remembered, resuming, workers
from flowwarden.run.batch import ConfigInput, with_local
from flowwarden.run.models import ModelInput, Models, open_models
from flowwarden.state import checkpoints
from flowwarden.state.blocks import blocks_where
from flowwarden.state.database import State, StateError
from flowwarden.state.findings import Alert, store_findings
from flowwarden.state.health import alive, health, note_failed_start, pauses_so_far
from flowwarden.state.suppressions import set_configured
from flowwarden.tables.parts import LocalParts

_WAIT_S, _QUEUED_DELIVERIES, _HEARTBEAT_S, _LAST_TURNS_S = 0.1, 2, 5, 15
# Logs tell of a blocked client's attempts this much later.
_ECHO_S = 3600
_RECENT_DROPS_S, _BACKLOG_S = 60, 30
_log = logging.getLogger("flowwarden")


class _Pace:
    """Spaces a task's turns, so that it takes no more than a share of the time."""

    def __init__(self, least_pause_s: float, share: float) -> None:
        self._least_pause_s, self._share, self._next_s = least_pause_s, share, 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_s

    @contextmanager
    def turn(self) -> Iterator[None]:
        begin_s = time.monotonic()
        yield
        self._next_s = begin_s + max(self._least_pause_s, (time.monotonic() - begin_s) / self._share)


def watch(
    sources: Sequence[str | os.PathLike[str]] | str | os.PathLike[str],
    state: str | os.PathLike[str],
    *,
    local: Sequence[str] | None = None,
    models: Sequence[ModelInput] = (),
    enforce: str | None = None,
    config: ConfigInput = None,
    once: bool = False,
    metrics: str | None = None,
    on_alert: Callable[[Alert], None] = lambda alert: None,
    on_unsent: Callable[[list[str]], None] = recording.warn_if_unsent,
    stopping: Event | None = None,
) -> IngestStats:
    """Follow the sources until `stopping` is set or they end, and return the ingest stats of this run."""
    settings = with_local(config, local)
    names = [os.fspath(one) for one in (sources if isinstance(sources, list | tuple) else [sources])]  # type: ignore[arg-type]
    if enforce and not settings.local:
        raise FlowwardenError("--enforce will not guess which hosts are ours; name their networks with --local")
    with ExitStack() as stack:
        database = stack.enter_context(State(state, create=True))
        stack.enter_context(database.lock("watch", "another watch is running on this state"))
        settings = replace(settings, local=settings.local or remembered.stated_networks(database, "watch"))
        response = remembered.response_for(database, settings)
        if enforce:
            response.enforcer(enforce).prepare()
            response.enforcer(enforce).protected()
        stack.enter_context(alive(database))
        loop = _Loop(database, settings, open_models(models), on_alert, stopping or Event())
        try:
            loop.open_feeds(list(dict.fromkeys(names)), once)
        except FlowwardenError as error:
            note_failed_start(database, str(error))
            raise
        if metrics:
            stack.enter_context(serving_health(metrics, loop.health))
        loop.run(response, enforce)
        on_unsent(loop.finish_delivery())
    return loop.stats


class _Loop:
    def __init__(
        self, state: State, config: Config, models: Models, on_alert: Callable[[Alert], None], stopping: Event
    ) -> None:
        self._state, self._config, self._on_alert, self._stopping = state, config, on_alert, stopping
        self._destinations = config.destinations()
        self._statistics = models.need_statistics
        self.stats, self._earlier = IngestStats(), resuming.earlier_counts(state)
        self._has_baseline = bool(models.baselines)
        hours = 0 if self._has_baseline else config.watch.learning_hours
        self._learner = resuming.learner(state, hours)
        self._analysis = resuming.analysis(state, config, models, self._learner, self.stats)
        self._queue: Queue[Delivery] = Queue(_QUEUED_DELIVERIES)
        self._feeds: list[Feed] = []
        # By feed: why its latest flows could not be taken in.
        self._refusals: dict[str, str] = {}
        # What tells the health of a run of --once from that of a watch that has stopped.
        self._timer: dict[str, Any] = {}
        self._workers: list[workers.Worker] = []
        # What the next checkpoint stores. A finding comes with whether everything was judged.
        self._positions: dict[str, Any] = {}
        self._findings: dict[str, tuple[Finding, bool]] = {}
        self._hosts: dict[str, dict[str, Any]] = {}
        self._stored: dict[str, tuple[Any, ...]] = {}
        self._is_unsaved = self._is_partly_judged = True
        self._is_untidy = len(self._analysis.windows) > 0
        self._saved_s, self._dropped_s = 0.0, -float(_RECENT_DROPS_S)
        self._patience_s = time.monotonic() + _BACKLOG_S
        self._storage_trouble: str | None = None
        self._told: set[str] = set()
        self._stored_input_problems: list[str] = []
        self._sensor: dict[str, Any] = {}
        self._quick, self._full, self._saving = _Pace(0.25, 0.2), _Pace(1, 0.1), _Pace(1, 0.1)
        self._tidying = _Pace(60, 0.02)

    def open_feeds(self, names: list[str], once: bool) -> None:
        watching, positions = self._config.watch, resuming.positions(self._state)
        self._timer = {"pauses_s": pauses_so_far(self._state, time.time())} if once else {}
        context = FeedContext(
            self._config.input,
            self._statistics,
            watching.most_open_flows,
            watching.s3_poll_s,
            once,
            positions,
            self._queue.put,
            self._stopping,
            len(names),
        )
        self._feeds = [open_feed(name, context) for name in names]

    def run(self, response: Response, enforce: str | None) -> None:
        state, config = self._state, self._config
        with state.transaction():
            start_delivery(state, self._destinations)
            set_configured(state, config.suppress, time.time())
            state.set_note("enforcer", enforce)
            remembered.remember_response(state, response, config)
            if config.local:
                remembered.remember_networks(state, "watch", LocalNetworks.stated(config.local))
        self._workers = [workers.response_worker(state.folder, config, response, enforce)]
        self._workers += [workers.delivery_worker(state.folder, destination) for destination in self._destinations]
        threads = [Thread(target=feed.follow, daemon=True) for feed in self._feeds]
        self._judge(is_full=True)
        for thread in (*threads, *self._workers):
            thread.start()
        acting = f"blocking with {enforce}" if enforce else "only recording what it would block"
        _log.info(f"Watching {', '.join(feed.name for feed in self._feeds)}; {acting}.")
        try:
            while any(thread.is_alive() for thread in threads) or not self._queue.empty():
                self._turn()
            self._analysis.look_at_waiting(time.time(), everything=True)
            self._judge(is_full=True)
            self._tidy()
            if not self._checkpoint("once" if self._timer else "stopped"):
                raise StateError(f"{self._storage_trouble}; what came after the last checkpoint is not stored")
        except BaseException:
            self._stopping.set()
            raise
        finally:
            self._stop_workers()

    def finish_delivery(self) -> list[str]:
        """A line for each destination that is left with alerts. A service that is told to stop does not wait."""
        if any(worker.is_alive() for worker in self._workers):
            return finish_delivery(self._state, self._destinations, budget_s=0)
        return finish_delivery(self._state, self._destinations, stopping=self._stopping)

    def _stop_workers(self) -> None:
        deadline_s = time.monotonic() + _LAST_TURNS_S
        for worker in self._workers:
            worker.stop()
        for worker in self._workers:
            worker.join(max(deadline_s - time.monotonic(), 0))
            if worker.trouble and worker.trouble not in self._told:
                _log.info(f"Problem: {worker.trouble}")

    def _turn(self) -> None:
        analysis = self._analysis
        with suppress(Empty):
            self._take(self._queue.get(timeout=_WAIT_S))
        # Half a backlog can look like something that the whole is not.
        is_catching_up = not any(feed.is_caught_up for feed in self._feeds) or not self._queue.empty()
        if analysis.is_full or (self._quick.is_due and (not is_catching_up or time.monotonic() > self._patience_s)):
            self._patience_s = time.monotonic() + (
                _BACKLOG_S if all(not feed.is_caught_up for feed in self._feeds) else 1
            )
            with self._quick.turn():
                analysis.look_at_waiting(time.time())
                self._is_partly_judged |= analysis.has_new_input
                is_full = analysis.is_full or (self._is_partly_judged and self._full.is_due)
                if analysis.has_new_input and not is_full:
                    self._judge(is_full=False)
            if is_full:
                with self._full.turn():
                    self._judge(is_full=True)
        is_idle = self._queue.empty() and all(feed.is_caught_up for feed in self._feeds)
        if self._is_untidy and self._tidying.is_due and is_idle:
            with self._tidying.turn():
                self._judge(is_full=True)
                self._tidy()
        self._is_unsaved |= self._input_problems() != self._stored_input_problems
        is_urgent = not self._storage_trouble and any(one.severity.level for one, _ in self._findings.values())
        if is_urgent or (self._saving.is_due and (self._is_unsaved or time.monotonic() > self._saved_s + _HEARTBEAT_S)):
            with self._saving.turn():
                self._checkpoint("watching")

    def _input_problems(self) -> list[str]:
        return [*(problem for feed in self._feeds for problem in feed.problems()), *self._refusals.values()]

    def _take(self, delivery: Delivery) -> None:
        if delivery.parts or delivery.open_flows:
            with suppress(StateError):
                recent = blocks_where(self._state, "enforcer IS NOT NULL AND expires_s > ?", time.time() - _ECHO_S)
                self._analysis.blocks = [block for block in recent if block.status != "failed"]
        try:
            self._analysis.take(delivery, time.time())
            if delivery.parts:
                self._refusals.pop(delivery.feed, None)
        except FAILURES as error:
            # The positions move on all the same, or every later run would stop at these flows.
            refusal = self._refusals.setdefault(delivery.feed, f"{delivery.feed}: flows are lost to {cause_of(error)}")
            delivery.stats.unreadable.append(refusal)
        self._positions |= delivery.positions
        self._is_unsaved |= bool(delivery.parts or delivery.positions or delivery.open_flows)
        stats, problems = delivery.stats, self._input_problems()
        for line in [*stats.unreadable, *stats.bad_row_places]:
            if line not in problems:
                _log.info(f"Could not read {line}")
        self._dropped_s = time.monotonic() if stats.skipped[DROPPED] else self._dropped_s
        stats.skip(UNRELATED_FILES, len(stats.unrelated))
        self.stats.merge(replace(stats, unrelated=[]))
        del self.stats.unreadable[: -recording.MOST_NAMED_FILES]

    def _judge(self, is_full: bool) -> None:
        analysis = self._analysis
        self._is_untidy |= analysis.has_new_input
        findings = analysis.judge_everything() if is_full else analysis.judge_sources()
        versions = {one.id: (one.severity, one.flows, one.last_seen, one.summary) for one in findings}
        self._findings |= {one.id: (one, is_full) for one in findings if self._stored.get(one.id) != versions[one.id]}
        self._stored = versions if is_full else self._stored | versions
        self._is_unsaved |= bool(self._findings)
        if is_full:
            self._is_partly_judged = False
            if analysis.is_full:
                analysis.forget()

    def _tidy(self) -> None:
        """Just after everything was judged: learn, describe the hosts, and forget what is old."""
        analysis, config = self._analysis, self._config
        parts = LocalParts.of(*analysis.marked().map(pl.DataFrame.clone))
        with suppress(OSError, FlowwardenError):  # a full disk; the checkpoint reports it
            self._learner.learn_if_due(parts, analysis.clock_us, config.enabled_detectors(), config.local)
        self._hosts, self._is_untidy, self._is_unsaved = host_profiles(parts), False, True
        analysis.forget()

    def _checkpoint(self, mode: str) -> bool:
        """If it fails, everything stays in memory for the next try."""
        state, now_s, alerts = self._state, time.time(), []
        self._saved_s, previous_trouble, self._storage_trouble = time.monotonic(), self._storage_trouble, None
        try:
            with state.transaction():
                for is_full in (False, True):
                    findings = [one for one, judged in self._findings.values() if judged == is_full]
                    alerts += store_findings(state, findings, now_s, may_lower=is_full)
                enqueue_alerts(state, self._destinations, alerts)
                checkpoints.save_positions(state, self._positions)
                self._analysis.save(state)
                recording.store_hosts(state, self._hosts)
                state.set_note("sensor", sensor := self._describe(mode))
                state.set_note("counts", sensor["counts"])
                remembered.remember_networks(state, "watch", self._analysis.roles.local)
                state.set_note("learned_until_hour", self._learner.learned_until_hour)
        except StateError as error:
            self._storage_trouble = previous_trouble or f"cannot store: {error}"
            self._tell_changes(self._describe(mode))
            return False
        self._tell_changes(sensor)
        self._analysis.mark_saved()
        self._positions, self._findings, self._hosts, self._is_unsaved = {}, {}, {}, False
        if alerts:
            for worker in self._workers:
                worker.wake()
        for alert in alerts:
            self._on_alert(alert)
        return True

    def _describe(self, mode: str) -> dict[str, Any]:
        analysis, total = self._analysis, replace(self._earlier)
        total.merge(self.stats)
        self._stored_input_problems = self._input_problems()
        troubles = [self._storage_trouble, *(worker.trouble for worker in self._workers)]
        problems = [*self._stored_input_problems, *filter(None, troubles)]
        if not all(worker.is_alive() for worker in self._workers):
            problems.append("blocking or delivery has stopped; restart watch")
        if time.monotonic() < self._dropped_s + _RECENT_DROPS_S:
            problems.append("the kernel is dropping packets")
        return recording.sensor_note(mode, total, analysis.roles.local.description) | {
            "sources": [feed.name for feed in self._feeds],
            "problems": problems,
            "learning": "given with --model" if self._has_baseline else self._learner.description,
            "contacts": len(analysis.windows),
            "clock_us": analysis.clock_us,
            **self._timer,
        }

    def _tell_changes(self, sensor: dict[str, Any]) -> None:
        for problem in self._sensor.get("problems", []):
            if problem not in sensor["problems"]:
                _log.info(f"No longer a problem: {problem}")
        self._sensor = sensor
        lines = {f"Local networks: {sensor['local']}.": "", f"The baseline is {sensor['learning']}.": ""}
        lines |= dict.fromkeys(sensor["problems"], "Problem: ")
        for line, prefix in lines.items():
            if line not in self._told:
                _log.info(prefix + line)
        self._told = set(lines)

    def health(self) -> dict[str, Any]:
        with State(self._state.folder) as state:
            return health(state, time.time(), self._sensor)
