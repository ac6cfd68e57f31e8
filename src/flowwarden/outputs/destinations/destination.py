"""What a destination is: its settings as fields, and a way to send."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from flowwarden.model.finding import Severity

if TYPE_CHECKING:
    from flowwarden.state.findings import Alert


class RateLimitedError(OSError):
    """The receiver asks for a pause: of `wait_s`, if it says how long."""

    def __init__(self, cause: str, wait_s: float = 0) -> None:
        super().__init__(cause)
        self.wait_s = wait_s


@dataclass(frozen=True, kw_only=True)
class Destination:
    __pydantic_config__: ClassVar = {"extra": "forbid"}
    # Its table under `outputs` in the configuration.
    kind: ClassVar[str]
    batch_size: ClassVar[int] = 1

    # Tells two of one kind apart, in the outbox and in health.
    name: str = ""
    # Milder findings are not sent.
    min_severity: Severity = Severity.MEDIUM

    @property
    def label(self) -> str:
        return self.name or self.kind

    def prepare(self) -> None:
        """Do what can fail on a user's mistake, before the input is read."""

    def send(self, batch: Sequence["Alert"]) -> dict[int, str]:
        """The cause for each position that was refused for its own content.

        Raises `OSError`, or `RateLimitedError`, if any other alert would have fared the same.
        Causes are shown in health and logs, so they hold no secret.
        """
        raise NotImplementedError
