"""The configuration file: TOML, in which an unknown key is an error."""

import os
import tomllib
from dataclasses import dataclass, field, fields, make_dataclass
from pathlib import Path
from typing import Any, ClassVar

from flowwarden.detectors.detector import Detector
from flowwarden.detectors.registry import DETECTORS
from flowwarden.errors import FlowwardenError
from flowwarden.findings.ranking import Suppression
from flowwarden.readers.format import ReadOptions

_STRICT = {"extra": "forbid"}
Detectors: Any = make_dataclass(
    "Detectors",
    [(known.name, known, field(default_factory=known)) for known in DETECTORS],
    namespace={"__pydantic_config__": _STRICT, "__module__": __name__},
    frozen=True,
)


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

    def enabled_detectors(self) -> list[Detector]:
        every = [getattr(self.detectors, entry.name) for entry in fields(self.detectors)]
        return [detector for detector in every if detector.enabled]


def load_config(path: str | os.PathLike[str] | Config | None) -> Config:
    if path is None or isinstance(path, Config):
        return path or Config()
    from pydantic import TypeAdapter, ValidationError

    try:
        config = TypeAdapter(Config).validate_python(tomllib.loads(Path(path).read_text("utf-8-sig")))
    except OSError as error:
        raise FlowwardenError(f"{path}: cannot open the configuration: {error.strerror}") from error
    except ValidationError as error:
        first = error.errors()[0]
        cause = "no such key" if first["type"] == "unexpected_keyword_argument" else first["msg"]
        place = ".".join(map(str, first["loc"]))
        raise FlowwardenError(f"{path}: {place}: {cause}; docs/configuration.md lists the keys") from None
    except (ValueError, RecursionError) as error:
        raise FlowwardenError(f"{path}: not valid TOML: {error}") from error
    return config
