"""The configuration file: TOML, in which an unknown key is an error."""

import os
import tomllib
from dataclasses import dataclass, field, fields, make_dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from flowwarden.detection.detector import Detector
from flowwarden.detection.registry import DETECTORS
from flowwarden.errors import FlowwardenError
from flowwarden.files import read_text
from flowwarden.history.tables import HistorySettings
from flowwarden.inputs.format import ReadOptions
from flowwarden.outputs.destinations.destination import Destination
from flowwarden.outputs.destinations.registry import DESTINATIONS
from flowwarden.response.settings import Response
from flowwarden.triage.suppression import Suppression

_STRICT = {"extra": "forbid"}
Detectors: Any = make_dataclass(
    "Detectors",
    [(known.name, known, field(default_factory=known)) for known in DETECTORS],
    namespace={"__pydantic_config__": _STRICT, "__module__": __name__},
    frozen=True,
)
Outputs: Any = make_dataclass(
    "Outputs",
    [(known.kind, list[known], field(default_factory=list)) for known in DESTINATIONS],  # type: ignore[valid-type]
    namespace={"__pydantic_config__": _STRICT, "__module__": __name__},
    frozen=True,
)


@dataclass(frozen=True)
class Watching:
    __pydantic_config__: ClassVar = _STRICT

    # How much of the latest traffic a baseline is learned from, in whole UTC days.
    retention_hours: float = 48
    # Flows that may wait in memory before they are written to the history.
    most_contacts: int = 500_000
    # Flows that the meter holds at once.
    most_open_flows: int = 2**18
    # How long a one-way record waits for its reply before it counts as unanswered.
    lateness_s: float = 120
    # The traffic to see before the first baseline is learned. With 0, none is.
    learning_hours: float = 24
    # How often an S3 prefix is listed.
    s3_poll_s: float = 30

    def __post_init__(self) -> None:
        if min(self.most_contacts, self.most_open_flows) < 64 or min(self.retention_hours, self.s3_poll_s) <= 0:
            raise ValueError("the caps must be at least 64, and retention_hours and s3_poll_s above 0")


@dataclass(frozen=True)
class Config:
    __pydantic_config__: ClassVar = _STRICT

    # Our own networks. If unset, they are assumed.
    local: list[str] = field(default_factory=list)
    # The mirror sources and load balancers that may send us tunnelled packets.
    tunnel_sources: list[str] = field(default_factory=list)
    input: ReadOptions = field(default_factory=ReadOptions)
    detectors: Detectors = field(default_factory=Detectors)
    suppress: list[Suppression] = field(default_factory=list)
    history: HistorySettings = field(default_factory=HistorySettings)
    watch: Watching = field(default_factory=Watching)
    response: Response = field(default_factory=Response)
    outputs: Outputs = field(default_factory=Outputs)
    # The file that it came from. Not a key.
    path: Path | None = field(default=None, compare=False, repr=False)
    # The keys under `[response]` in that file, if it has the table. Not a key either.
    response_keys: frozenset[str] | None = field(default=None, compare=False, repr=False)

    @property
    def states_response(self) -> bool:
        return self.response_keys is not None or self.response != Response()

    def destinations(self) -> list[Destination]:
        every = [destination for kind in vars(self.outputs).values() for destination in kind]
        if len({destination.label for destination in every}) < len(every):
            raise FlowwardenError("outputs: give each of several destinations of one kind its own name")
        for destination in every:
            destination.prepare()
        return every

    def enabled_detectors(self) -> list[Detector]:
        every = [getattr(self.detectors, entry.name) for entry in fields(self.detectors)]
        return [detector for detector in every if detector.is_active]


def load_config(path: str | os.PathLike[str] | Config | None) -> Config:
    if path is None or isinstance(path, Config):
        return path or Config()
    from pydantic import TypeAdapter, ValidationError

    text = read_text(path, "the configuration")
    try:
        config = TypeAdapter(Config).validate_python(tables := tomllib.loads(text))
    except ValidationError as error:
        first = error.errors()[0]
        cause = (
            "no such key"
            if first["type"] == "unexpected_keyword_argument"
            else first["msg"].removeprefix("Value error, ")
        )
        place = ".".join(map(str, first["loc"]))
        raise FlowwardenError(f"{path}: {place}: {cause}; docs/configuration.md lists the keys") from None
    except (ValueError, RecursionError) as error:
        raise FlowwardenError(f"{path}: not valid TOML: {error}") from error
    return replace(
        config, path=Path(path), response_keys=frozenset(tables["response"]) if "response" in tables else None
    )
