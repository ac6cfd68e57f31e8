"""The loop of `watch`: take what the feeds deliver, judge it, and store everything together."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from queue import Empty, Queue
from threading import Event, Thread
from typing import Any, NoReturn

from flowwarden.errors import FlowwardenError, cause_of
from flowwarden.inputs.feeds.feed import Delivery, Feed, FeedContext
from flowwarden.inputs.feeds.registry import open_feed
from flowwarden.inputs.reader import FAILURES
from flowwarden.memory import release_freed_memory
from flowwarden.model.ingest_stats import DROPPED, UNRELATED_FILES, IngestStats
from flowwarden.outputs.delivery import enqueue_alerts, finish_delivery, start_delivery
from flowwarden.outputs.metrics import serving_health
from flowwarden.response.settings import Response
from flowwarden.run import recording, remembered, resuming, workers
from flowwarden.run.analysis import Analysis
from flowwarden.run.batch import ConfigInput, with_local
from flowwarden.run.live import LiveAnalysis
from flowwarden.run.models import ModelInput, open_models
from flowwarden.state import checkpoints
from flowwarden.state.database import State, StateError
from flowwarden.state.findings import Alert
from flowwarden.state.health import alive, health, note_failed_start, pauses_so_far
from flowwarden.state.suppressions import set_configured

_WAIT_S, _QUEUED_DELIVERIES, _HEARTBEAT_S, _LAST_TURNS_S = 0.1, 2, 5, 15
_RECENT_DROPS_S, _BACKLOG_S = 60, 30
# AWS delivers a ten-minute window about five minutes after it closes. A newer request may be answered in the next file.
_DELIVERY_DELAY_S = 900
_log = logging.getLogger("flowwarden")


class _Pace:
    """Spaces a task's turns, so that it takes no more than a share of the time."""

    def __init__(self, min_pause_s: float, share: float) -> None:
        self._min_pause_s, self._share, self._next_s = min_pause_s, share, 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_s

    @contextmanager
    def turn(self) -> Iterator[None]:
        begin_s = time.monotonic()
        yield
        self._next_s = begin_s + max(self._min_pause_s, (time.monotonic() - begin_s) / self._share)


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
        database = stack.enter_context(recording.writing(state, "another watch is running on this state, or a detect"))
        settings = replace(settings, local=settings.local or remembered.stated_networks(database, "watch"))
        response = remembered.response_for(database, settings)
        if enforce:
            response.enforcer(enforce).prepare()
            response.enforcer(enforce).protected()
        stack.enter_context(alive(database))
        loop = _Loop(database, Analysis(settings, open_models(models)), on_alert, stopping or Event())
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
    def __init__(self, state: State, analysis: Analysis, on_alert: Callable[[Alert], None], stopping: Event) -> None:
        self._state, self._config, self._on_alert, self._stopping = state, analysis.config, on_alert, stopping
        self._destinations = self._config.destinations()
        self._statistics, self._stated = analysis.models.need_statistics, analysis.stated
        self.stats = IngestStats()
        self._analysis = LiveAnalysis(state, analysis, self.stats)
        self._earlier = resuming.earlier_counts(state)
        self._queue: Queue[Delivery] = Queue(_QUEUED_DELIVERIES)
        self._feeds: list[Feed] = []
        # By feed: why its latest flows could not be taken in.
        self._refusals: dict[str, str] = {}
        # What tells the health of a run of --once from that of a watch that has stopped.
        self._timer: dict[str, Any] = {}
        self._workers: list[workers.Worker] = []
        # What the next checkpoint stores.
        self._positions: dict[str, Any] = {}
        self._is_unsaved = self._is_untidy = True
        self._saved_s, self._dropped_s = 0.0, -float(_RECENT_DROPS_S)
        self._patience_s = time.monotonic() + _BACKLOG_S
        self._storage_trouble: str | None = None
        self._told: set[str] = set()
        self._stored_input_problems: list[str] = []
        self._sensor: dict[str, Any] = {}
        # Blocking waits for a glance, so that comes most often.
        self._glances = _Pace(min_pause_s=0.25, share=0.2)
        self._reviews = _Pace(min_pause_s=1, share=0.25)
        self._saving = _Pace(min_pause_s=1, share=0.1)
        self._tidying = _Pace(min_pause_s=60, share=0.02)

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
            if self._stated:
                remembered.remember_networks(state, "watch", self._stated)
        self._workers = [workers.response_worker(state.folder, config, response, enforce)]
        self._workers += [workers.delivery_worker(state.folder, destination) for destination in self._destinations]
        threads = [Thread(target=feed.follow, daemon=True) for feed in self._feeds]
        for thread in (*threads, *self._workers):
            thread.start()
        acting = f"blocking with {enforce}" if enforce else "only recording what it would block"
        _log.info(f"Watching {', '.join(feed.name for feed in self._feeds)}; {acting}.")
        try:
            while any(thread.is_alive() for thread in threads) or not self._queue.empty():
                self._turn()
            self._release_last_records()
            if not (
                self._checkpoint(self._analysis.review)
                and self._checkpoint(self._tidy, "once" if self._timer else "stopped")
            ):
                self._fail()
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

    def _release_last_records(self) -> None:
        """Those whose replies may yet come go on waiting, for the next run."""
        now_s = time.time()
        if not all(feed.is_caught_up for feed in self._feeds):
            return
        has_ended = not self._timer and not self._stopping.is_set()
        self._analysis.release_overdue(now_s, math.inf if has_ended else now_s - _DELIVERY_DELAY_S)

    @property
    def _is_full(self) -> bool:
        return self._analysis.unwritten >= self._config.watch.most_contacts

    def _turn(self) -> None:
        if self._is_full and self._storage_trouble:
            # The feeds wait until there is room again. A run that is to end cannot.
            if self._timer or self._stopping.wait(_WAIT_S):
                self._fail()
        else:
            self._take_and_judge()
        is_unsaved = self._is_unsaved or self._input_problems() != self._stored_input_problems
        is_due = self._saving.is_due and (is_unsaved or time.monotonic() > self._saved_s + _HEARTBEAT_S)
        if is_due or (self._is_full and not self._storage_trouble):
            with self._saving.turn():
                self._checkpoint()

    def _fail(self) -> NoReturn:
        raise StateError(f"{self._storage_trouble}; what came after the last checkpoint is not stored")

    def _take_and_judge(self) -> None:
        analysis = self._analysis
        with suppress(Empty):
            self._take(self._queue.get(timeout=_WAIT_S))
        if self._timer:
            return  # it judges once, when it has everything
        is_idle = self._queue.empty() and all(feed.is_caught_up for feed in self._feeds)
        # Part of a backlog can look like an attack where the whole does not, so judging waits for the rest, for a while.
        has_caught_up = self._queue.empty() and any(feed.is_caught_up for feed in self._feeds)
        if (
            self._glances.is_due
            and not self._storage_trouble
            and (has_caught_up or time.monotonic() > self._patience_s)
        ):
            self._patience_s = time.monotonic() + (1 if any(feed.is_caught_up for feed in self._feeds) else _BACKLOG_S)
            self._judge()
        if self._is_untidy and self._tidying.is_due and is_idle and not analysis.is_unreviewed:
            with self._tidying.turn():
                self._checkpoint(self._tidy)

    def _judge(self) -> None:
        analysis = self._analysis
        with self._glances.turn():
            analysis.release_overdue(time.time())
            self._is_untidy |= analysis.is_unreviewed
            if analysis.has_new_input and not self._reviews.is_due:
                self._checkpoint(analysis.glance)
        if analysis.is_unreviewed and self._reviews.is_due:
            with self._reviews.turn():
                self._checkpoint(analysis.review)

    def _input_problems(self) -> list[str]:
        return [*(problem for feed in self._feeds for problem in feed.problems()), *self._refusals.values()]

    def _take(self, delivery: Delivery) -> None:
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

    def _tidy(self) -> None:
        self._analysis.tidy(time.time())
        self._is_untidy = False

    def _checkpoint(self, work: Callable[[], None] = lambda: None, mode: str = "watching") -> bool:
        """Does the work, and stores everything. If that fails, everything stays in memory for the next try."""
        state, analysis = self._state, self._analysis
        self._saved_s, previous_trouble, self._storage_trouble = time.monotonic(), self._storage_trouble, None
        try:
            analysis.store()
            work()
            release_freed_memory()
            with state.transaction():
                enqueue_alerts(state, self._destinations, alerts := analysis.save(time.time()))
                checkpoints.save_positions(state, self._positions)
                state.set_note("sensor", sensor := self._describe(mode))
                state.set_note("counts", sensor["counts"])
                remembered.remember_networks(state, "watch", analysis.reviewer.local)
        except StateError as error:
            self._storage_trouble = previous_trouble or f"cannot store: {error}"
            self._tell_changes(self._describe(mode))
            return False
        self._tell_changes(sensor)
        analysis.mark_saved()
        self._positions, self._is_unsaved = {}, False
        release_freed_memory()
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
        return recording.sensor_note(mode, total, analysis.reviewer.local.description) | {
            "sources": [feed.name for feed in self._feeds],
            "problems": problems,
            "learning": analysis.learner.description,
            "contacts": analysis.stored_contacts,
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
