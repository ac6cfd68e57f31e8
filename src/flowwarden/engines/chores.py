"""What runs beside the analysis, each in a thread with its own connection: blocking, and delivery."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from threading import Event, Thread

from flowwarden.config import Config, load_config
from flowwarden.engines.recording import remember
from flowwarden.errors import FlowwardenError
from flowwarden.outputs.courier import deliver
from flowwarden.outputs.destinations.destination import Destination
from flowwarden.response.responder import Responder
from flowwarden.state.database import State

_PAUSE_S, _LONGEST_PAUSE_S, _TURN_S = 1, 30, 5
_log = logging.getLogger("flowwarden")


class Chore(Thread):
    """Takes turns until it is stopped, and then one more."""

    def __init__(self, folder: Path, turn: Callable[[State], bool]) -> None:
        """`turn` returns False if it should be left alone for a while."""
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
        pause_s, is_last = _PAUSE_S, False
        with self._state:
            while not is_last:
                is_last = self._is_stopping
                try:
                    went_well, self.trouble = self._turn(self._state), None
                except (FlowwardenError, OSError) as error:
                    went_well, self.trouble = True, str(error)
                pause_s = _PAUSE_S if went_well else min(2 * pause_s, _LONGEST_PAUSE_S)
                self._woken.wait(0 if is_last else pause_s)
                self._woken.clear()


def delivering(folder: Path, destination: Destination) -> Chore:
    return Chore(folder, lambda state: deliver(state, destination, time.time() + _TURN_S))


def responding(folder: Path, config: Config, enforcer: str | None) -> Chore:
    """`[response]` is read again whenever the file changes, so the allowlist takes effect at once."""
    responder: Responder | None = None
    read_version = _version(config.path)

    def turn(state: State) -> bool:
        nonlocal responder, read_version
        responder = responder or Responder(state, config.response, config.local, enforcer)
        responder.local = config.local or state.note("local", [])
        try:
            if (version := _version(config.path)) != read_version:
                responder.settings, read_version = load_config(config.path).response, version
                remember(state, responder.settings, responder.local)
                _log.info("Read [response] from the configuration again.")
            responder.lift_protected(time.time())
            responder.decide(time.time())
        finally:
            # Blocks must still expire while the configuration is broken or nothing can be decided.
            responder.reconcile(time.time(), touches_firewalls=enforcer is not None)
        if responder.errors:
            raise FlowwardenError("; ".join(responder.errors.values()))
        return True

    return Chore(folder, turn)


def _version(path: Path | None) -> int | None:
    return path.stat().st_mtime_ns if path and path.is_file() else None
