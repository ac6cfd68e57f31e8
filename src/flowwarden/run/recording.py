"""Results into a state folder."""

import json
import logging
import os
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from flowwarden.errors import UnsentAlertsWarning
from flowwarden.history.history import History
from flowwarden.ingest.replies import without_arrivals
from flowwarden.model.finding import Finding
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.model.locality import LocalNetworks
from flowwarden.outputs.delivery import enqueue_alerts, finish_delivery, start_delivery
from flowwarden.run import resuming
from flowwarden.run.analysis import Analysis, Detection, Inputs
from flowwarden.run.continued import ContinuedPipeline
from flowwarden.run.profiles import Profiles, profiles_of_history
from flowwarden.run.remembered import remember_networks, remember_response, response_for, stated_networks
from flowwarden.run.review import is_within
from flowwarden.state.database import FILE_NAME, State, StateError
from flowwarden.state.findings import store_findings, withdraw_others
from flowwarden.state.suppressions import in_force, set_configured
from flowwarden.triage.ranking import order

if TYPE_CHECKING:
    from flowwarden.run.cluster.cluster import Cluster

MOST_NAMED_FILES, _MAX_NAMED_FINDINGS = 20, 20
_log = logging.getLogger("flowwarden")


@contextmanager
def writing(folder: str | os.PathLike[str], busy: str) -> Iterator[State]:
    """The state, for the one run that may add to it. `busy` is what to say if another does."""
    with State(folder, create=True) as state, state.lock("watch", busy):
        yield state


@contextmanager
def _writing_whole(folder: str | os.PathLike[str]) -> Iterator[State]:
    """If a first run fails, no state is left. An empty one would say that nothing was found."""
    had_folder, had_state = Path(folder).exists(), Path(folder, FILE_NAME).exists()
    with writing(folder, "watch or another detect is running on this state; wait, or use another folder") as state:
        try:
            yield state
        except BaseException:
            with suppress(StateError, OSError):
                if not had_state and state.note("sensor") is None:
                    History(state).remove()
                    state.remove(with_folder=not had_folder)
            raise


def detect_with_state(
    analysis: Analysis, inputs: Inputs, folder: str | os.PathLike[str], cluster: "Cluster | None"
) -> tuple[Detection, Profiles]:
    """Adds the input to the history, and stores and sends what follows from it, all or nothing.

    The findings are those that go on within the input's time, whole, without what the state's suppressions hide.
    """
    config, reader = analysis.config, None if cluster else analysis.reader(inputs)
    stats, destinations = reader.stats if reader else IngestStats(), config.destinations()
    with _writing_whole(folder) as state:
        if not analysis.stated and (networks := stated_networks(state, "detect")):
            # Or the earlier days would be judged again with other hosts taken for ours.
            analysis = Analysis(replace(config, local=networks), analysis.models)
        pipeline = resuming.resumed_pipeline(state, analysis, stats, has_positions=False)
        history = pipeline.history
        _stop_waiting(pipeline)
        reviewer = resuming.resumed_reviewer(state, pipeline)
        if reader:
            pipeline.read(reader)
            outcome = reviewer.review(pipeline.changed_days, pipeline.span_us)
        elif cluster:
            from flowwarden.run.cluster.stored import added_to_history

            with added_to_history(cluster, state, pipeline, inputs) as store:
                outcome = reviewer.review(pipeline.changed_days, pipeline.span_us, store)
        span_us, now_s = pipeline.span_us, time.time()
        pipeline.changed_days = set()
        findings = [*outcome.all_findings(), *analysis.without_addresses(*pipeline.unaddressed)]
        history.expire(now_s)
        hosts = profiles_of_history(history, reviewer.local)
        with state.transaction():
            start_delivery(state, destinations)
            set_configured(state, config.suppress, now_s)
            enqueue_alerts(
                state,
                destinations,
                store_findings(state, findings, now_s, forgotten_days=history.manifest.days.forgotten),
            )
            kept = {finding.id for finding in findings}
            withdrawn = withdraw_others(state, kept, outcome.judged, now_s) if outcome.judged else []
            _describe_run(state, hosts, stats, reviewer.local)
            if config.states_response:
                remember_response(state, response_for(state, config), config)
            resuming.save_progress(state, pipeline, reviewer)
        history.after_commit()
        tell_withdrawn(withdrawn)
        current = sorted((one for one in findings if is_within(one, span_us)), key=order)
        result = Detection(current, reviewer.local, stats=stats).without(in_force(state, now_s))
        return replace(result, unsent=finish_delivery(state, destinations)), hosts


def _stop_waiting(pipeline: ContinuedPipeline) -> None:
    """The input may hold the replies that `watch` was waiting for."""
    for records in resuming.waiting_records(pipeline.history):
        pipeline.periods.add(without_arrivals(records))
    resuming.set_waiting_records(pipeline.history, pl.DataFrame(), today=0)


def tell_withdrawn(findings: Sequence[Finding]) -> None:
    for finding in findings[:_MAX_NAMED_FINDINGS]:
        _log.info(f"Withdrawn, since the records and settings no longer show it: {finding.title} ({finding.id}).")
    if (others := len(findings) - _MAX_NAMED_FINDINGS) > 0:
        _log.info(f"{others:,} more are withdrawn; findings --withdrawn lists them.")


def _describe_run(state: State, hosts: Profiles, stats: IngestStats, local: LocalNetworks) -> None:
    store_hosts(state, hosts)
    problems = {"problems": stats.unreadable[-MOST_NAMED_FILES:]}
    state.set_note("sensor", sensor_note("batch", stats, local.description) | problems)
    remember_networks(state, "detect", local)


def warn_if_unsent(unsent: list[str]) -> None:
    """What the exit status tells a shell, this tells a Python caller."""
    for line in unsent:
        warnings.warn(line, UnsentAlertsWarning, stacklevel=3)


def write_report(result: Detection, hosts: Profiles, path: Path) -> None:
    """The report shows the console's views, so it is made from a state too."""
    from flowwarden.views.report import report_html

    with tempfile.TemporaryDirectory(prefix="flowwarden-") as folder, State(folder, create=True) as state:
        with state.transaction():
            store_findings(state, result.findings, time.time())
            _describe_run(state, hosts, result.stats, result.local)
        path.write_text(report_html(state, result.suppressed), "utf-8")


def store_hosts(state: State, profiles: Profiles) -> None:
    for address, profile in profiles.items():
        state.insert("hosts", address=address, profile=json.dumps(profile))


def sensor_note(mode: str, stats: IngestStats, local: str) -> dict[str, Any]:
    return {
        "mode": mode,
        "updated_s": time.time(),
        "counts": stats.counts(),
        "unreadable": [*stats.bad_row_places, *stats.unreadable][-MOST_NAMED_FILES:],
        "lacking": sorted(stats.lacking),
        "local": local,
    }
