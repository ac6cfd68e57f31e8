"""What runs beside the analysis, each in a thread with its own connection: blocking, and delivery."""

import time
from collections.abc import Callable
from pathlib import Path
from threading import Event, Thread

from flowwarden.config import Config
from flowwarden.errors import FlowwardenError
from flowwarden.outputs.delivery import deliver
from flowwarden.outputs.destinations.destination import Destination
from flowwarden.response.responder import Responder
from flowwarden.response.settings import Response
from flowwarden.run.reloading import ResponseFile
from flowwarden.run.remembered import own_networks, remember_response
from flowwarden.state.database import State
from flowwarden.state.suppressions import bring_up_to_date

_PAUSE_S, _TURN_S = 1, 5


class Worker(Thread):
    """Takes turns until it is stopped, and then one more."""

    def __init__(self, folder: Path, turn: Callable[[State], object]) -> None:
        super().__init__(daemon=True)
        self._state, self._turn = State(folder), turn
        self._woken, self._is_stopping = Event(), False
        self.trouble: str | None = None

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._is_stopping = True
        self.wake()

    def run(self) -> None:
        is_last = False
        with self._state:
            while not is_last:
                is_last = self._is_stopping
                try:
                    self._turn(self._state)
                    self.trouble = None
                except (FlowwardenError, OSError) as error:
                    self.trouble = str(error)
                self._woken.wait(0 if is_last else _PAUSE_S)
                self._woken.clear()


def delivery_worker(folder: Path, destination: Destination) -> Worker:
    return Worker(folder, lambda state: deliver(state, destination, time.time() + _TURN_S))


def response_worker(folder: Path, config: Config, settings: Response, enforcer: str | None) -> Worker:
    """`[response]` is read again whenever the file changes, so the allowlist takes effect at once."""
    file = ResponseFile(config, settings)
    responder: Responder | None = None

    def turn(state: State) -> None:
        nonlocal responder
        responder = responder or Responder(state, settings, config.local, enforcer)
        responder.local = own_networks(state, config)
        file.look(time.time())
        try:
            if file.settings != responder.settings:
                remember_response(state, file.settings, config)
                responder.settings = file.settings
            bring_up_to_date(state, time.time())
            responder.lift_dismissed(time.time())
            responder.lift_protected(time.time())
            # The part of the file that cannot be read may be a new entry of the allowlist.
            if not file.trouble:
                responder.decide(time.time())
        finally:
            # Blocks must still expire while nothing can be decided.
            responder.reconcile(time.time(), touches_firewalls=enforcer is not None)
        if troubles := list(filter(None, [file.trouble, *responder.errors.values()])):
            raise FlowwardenError("; ".join(troubles))

    return Worker(folder, turn)
