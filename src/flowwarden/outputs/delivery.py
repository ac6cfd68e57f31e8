"""From alerts to the outbox, and from there to each destination.

A run calls `start_delivery` once, `enqueue_alerts` in the transaction that stores its findings, `deliver` as often as it
likes while it lasts, and `finish_delivery` at its end. Whatever fails is logged here, and shows in `outbox.backlog`.
"""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from threading import Event

from flowwarden.model.finding import iso_wall_time
from flowwarden.model.wording import counted
from flowwarden.outputs.destinations.destination import Destination, RateLimitedError
from flowwarden.outputs.text import printable
from flowwarden.state import outbox
from flowwarden.state.database import State
from flowwarden.state.findings import Alert
from flowwarden.state.outbox import Standing

_DAY_S = 86400
_LONGEST_BACKOFF_S, _LONGEST_RETRY_AFTER_S = 60, 900
# Enough for a few hundred alerts at Slack's one a second.
_FINISH_S, _TURN_S = 300, 5
# At the end of a run: the tries of a destination that fails, and the wait for one that asks for it and takes nothing.
# Most rate limits are by the second or the minute.
_LAST_TRIES, _PATIENCE_S = 3, 75
_KEPT_WHILE_ABSENT_S = 30 * _DAY_S
# An alert is given up once it is this old and was refused this often, by a receiver that takes others.
_KEPT_WHILE_REFUSED_S, _FEWEST_REFUSALS = _DAY_S, 5
_log = logging.getLogger("flowwarden")


def start_delivery(state: State, destinations: Sequence[Destination]) -> None:
    """Call at the start of each run that stores findings, with all of its destinations, even if there are none.

    What failed before is due again at once, since its cause may have been mended; only a rate limit still holds.
    Alerts for a destination that this run lacks are kept for 30 days. That is logged, but is no problem for health.
    """
    now_s, labels = time.time(), {destination.label for destination in destinations}
    with state.transaction():
        for label in labels:
            latest = outbox.standing(state, label)
            if not latest.is_rate_limited:
                latest.resume_s = 0
            latest.started_s, latest.failures, latest.told, latest.absent_since_s = now_s, 0, (), None
            outbox.set_standing(state, label, latest)
            outbox.make_due(state, label, now_s)
        for label in sorted(outbox.known_destinations(state) - labels):
            _note_absence(state, label, now_s)


def _note_absence(state: State, label: str, now_s: float) -> None:
    latest, waiting = outbox.standing(state, label), outbox.waiting(state, label)
    latest.absent_since_s = latest.absent_since_s or now_s
    until_s, alerts = latest.absent_since_s + _KEPT_WHILE_ABSENT_S, counted(waiting, "unsent alert")
    line = f"{label} is not among this run's outputs, and gets none of its findings."
    if not waiting:
        outbox.forget(state, label)
    elif now_s < until_s:
        outbox.set_standing(state, label, latest)
        line += f" Keeping {alerts} until {iso_wall_time(round(until_s))}, for a run whose --config has it."
    else:
        outbox.forget(state, label)
        state.audit(now_s, "delivery", "drop", label, f"{alerts}: it is no longer configured")
        line += f" Dropped {alerts}."
    _log.info(line)


def enqueue_alerts(state: State, destinations: Sequence[Destination], alerts: Iterable[Alert]) -> None:
    for alert in alerts:
        for destination in destinations:
            if alert.finding.severity.level >= destination.min_severity.level:
                outbox.post(state, destination.label, alert)


def deliver(state: State, destination: Destination, deadline_s: float) -> bool:
    """Send what is due, until the wall clock's `deadline_s`. False if the destination failed just now and took nothing.

    It never sleeps, and sends nothing while the destination is being left alone, so it can be called every second.
    """
    label, has_sent = destination.label, False
    latest = outbox.standing(state, label)
    # A pause longer than any that is ever set means that the clock was put back.
    if 0 < latest.resume_s - time.time() <= _LONGEST_RETRY_AFTER_S:
        return True
    while time.time() < deadline_s and (batch := outbox.due(state, label, time.time(), destination.batch_size)):
        try:
            refused = destination.send(list(batch.values()))
        except (OSError, ValueError) as error:
            _back_off(state, label, latest, list(batch), error)
            return has_sent
        numbers, has_sent = list(batch), True
        _settle(state, label, latest, batch, {numbers[at]: printable(cause) for at, cause in refused.items()})
    if latest.told and not outbox.waiting(state, label):
        _log.info(f"{label} has no alerts waiting any more.")
        latest.told = ()
        outbox.set_standing(state, label, latest)
    return True


def _back_off(state: State, label: str, latest: Standing, tried: list[int], error: Exception) -> None:
    now_s, wait_s = time.time(), min(2**latest.failures, _LONGEST_BACKOFF_S)
    latest.cause, latest.failures, latest.is_rate_limited = printable(str(error)), latest.failures + 1, False
    if isinstance(error, RateLimitedError):
        wait_s, latest.is_rate_limited = max(wait_s, min(error.wait_s, _LONGEST_RETRY_AFTER_S)), True
    latest.resume_s = now_s + wait_s
    _tell_once(latest, f"cannot send to {label}: {latest.cause}")
    with state.transaction():
        outbox.set_standing(state, label, latest)
        # It may be these very alerts that the receiver fails on.
        if latest.failures > 1 and not latest.is_rate_limited:
            outbox.put_last(state, tried, now_s)


def _settle(state: State, label: str, latest: Standing, batch: Mapping[int, Alert], refused: dict[int, str]) -> None:
    now_s, taken = time.time(), [number for number in batch if number not in refused]
    latest.cause, latest.failures, latest.resume_s, latest.is_rate_limited = None, 0, 0, False
    if taken:
        latest.sent_s = now_s
    with state.transaction():
        outbox.remove(state, taken)
        for number, refusals in outbox.refuse(state, label, refused, now_s).items():
            alert, cause = batch[number], refused[number]
            _tell_once(latest, f"{label} refused an alert: {cause}")
            is_old = now_s - alert.updated_s > _KEPT_WHILE_REFUSED_S
            if is_old and refusals >= _FEWEST_REFUSALS and latest.sent_s > alert.updated_s:
                outbox.remove(state, [number])
                state.audit(now_s, "delivery", "drop", label, f"finding {alert.finding.id}: {cause}")
                _log.info(f"Gave up sending finding {alert.finding.id} to {label}, which takes others: {cause}.")
        outbox.set_standing(state, label, latest)


def _tell_once(latest: Standing, problem: str) -> None:
    if problem not in latest.told:
        latest.told = [*latest.told, problem]
        _log.info(f"Problem: {problem}")


def finish_delivery(
    state: State, destinations: Sequence[Destination], budget_s: float = _FINISH_S, stopping: Event | None = None
) -> list[str]:
    """Send what can be sent, and return a line for the user on each destination that still has alerts waiting.

    Call at the end of a run, once no thread is in `deliver`. Any line means that the run should exit with 3.
    Short rate limits are waited out, and other failures tried three times. It ends early if `stopping` is set.
    With a budget of 0 it only reports.
    """
    begin_s, stopping, left = time.time(), stopping or Event(), list(destinations)
    deadline_s = begin_s + budget_s
    while left and time.time() < deadline_s and not stopping.is_set():
        # In turns, so that a slow destination does not use up the others' time.
        for destination in left:
            deliver(state, destination, min(time.time() + _TURN_S, deadline_s))
        turns_s = {one.label: _next_turn_s(state, one.label, begin_s, deadline_s) for one in left}
        left = [one for one in left if turns_s[one.label] is not None]
        next_s = min((turn_s for turn_s in turns_s.values() if turn_s is not None), default=0)
        stopping.wait(max(next_s - time.time(), 0))
    backlog = outbox.backlog(state)
    return [
        f"{counted(entry['waiting'], 'alert')} not sent to {one.label}: {entry['error'] or 'the run ended first'}. "
        "The next run on this state tries again."
        for one in destinations
        if (entry := backlog.get(one.label))
    ]


def _next_turn_s(state: State, label: str, begin_s: float, deadline_s: float) -> float | None:
    """None if there is nothing to send, or no use in waiting."""
    latest = outbox.standing(state, label)
    if not outbox.due(state, label, time.time(), 1) or latest.resume_s >= deadline_s:
        return None
    if latest.is_rate_limited:
        is_worth_it = latest.resume_s <= max(begin_s, latest.sent_s) + _PATIENCE_S
    else:
        is_worth_it = latest.failures < _LAST_TRIES
    return latest.resume_s if is_worth_it else None
