"""What an enforcer is: its settings as fields, and a way to make a firewall hold the wanted blocks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from flowwarden.state.blocks import Block
    from flowwarden.state.database import State


class Ledger:
    """The entries that we made in a firewall that others write to. Each is noted before it is made."""

    def __init__(self, state: "State", firewall: str) -> None:
        self._state, self._name = state, f"ledger of {firewall}"
        self.entries: frozenset[str] = frozenset(state.note(self._name, []))

    def set(self, entries: Iterable[str]) -> None:
        if (entries := frozenset(entries)) != self.entries:
            self._state.set_note(self._name, sorted(entries))
            self.entries = entries


@dataclass(frozen=True)
class Enforcer:
    __pydantic_config__: ClassVar = {"extra": "forbid"}
    # As --enforce spells it.
    name: ClassVar[str]
    # How often the firewall is read back when nothing has changed.
    check_every_s: ClassVar[float]

    def prepare(self) -> None:
        """Raise `FlowwardenError` if it cannot work."""

    def protected(self) -> dict[str, str]:
        """Networks that stand for many clients or for the platform, each with what it is."""
        return {}

    def reconcile(self, wanted: Sequence["Block"], state: "State", now_s: float) -> dict[str, str]:
        """Hold these blocks, worst first, and no others of ours. Return the cause for each network that is not held.

        Raises `FlowwardenError` if the firewall cannot be read or changed.
        """
        raise NotImplementedError
