"""From news to the outbox, and from there to each destination."""

import time
from collections.abc import Iterable, Sequence

from flowwarden.errors import FlowwardenError
from flowwarden.outputs.destinations.destination import Destination
from flowwarden.state import outbox
from flowwarden.state.database import State
from flowwarden.state.findings import News


def post_news(state: State, destinations: Sequence[Destination], news: Iterable[News]) -> None:
    for entry in news:
        for destination in destinations:
            if entry.finding.severity.level >= destination.min_severity.level:
                outbox.post(state, destination.label, entry)


def deliver(state: State, destination: Destination, deadline_s: float) -> bool:
    """Send what is due. False if the destination is down, and so should be left alone for a while."""
    while time.time() < deadline_s and (
        batch := outbox.due(state, destination.label, time.time(), destination.batch_size)
    ):
        numbers = list(batch)
        try:
            refused = destination.send(list(batch.values()))
        except (OSError, FlowwardenError) as error:
            outbox.settle(state, numbers, dict.fromkeys(numbers, str(error)), time.time())
            return False
        outbox.settle(state, numbers, {numbers[at]: cause for at, cause in refused.items()}, time.time())
    return True
