"""The baseline as its file holds it."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from flowwarden.detection.baseline.usage import HOURLY
from flowwarden.learning import storage
from flowwarden.learning.novelty import Distance
from flowwarden.model.addresses import parse_addresses
from flowwarden.model.flow import with_text_addresses

Columns = dict[str, list[Any]]
_PORTS = {"host": pl.String(), "protocol": pl.UInt8(), "dst_port": pl.UInt16()}
_HOST_FIGURES = ["upload_peak", "upload_threshold", "new_services", "new_ports", "new_networks"]
SCHEMAS: dict[str, dict[str, pl.DataType]] = {
    # The `new_` figures are how many new ones the host still met in a day, by the end of the training.
    "hosts": {
        "host": pl.String(),
        **dict.fromkeys([*_HOST_FIGURES, *(f"usual_{name}" for name in HOURLY)], pl.Float64()),
    },
    "services": _PORTS,
    "ports": _PORTS,
    "networks": {"host": pl.String(), "network": pl.String()},
}


@dataclass
class Baseline:
    local: list[str]
    hours_seen: float
    alerts_a_host_day: float
    tables: dict[str, Columns]
    # Kind, source, target and port of the findings that ran through most of the training.
    familiar: list[list[Any]]
    novelty: Distance
    novelty_threshold: float

    def __post_init__(self) -> None:
        try:
            frames = {name: pl.DataFrame(self.tables[name], schema) for name, schema in SCHEMAS.items()}
        except pl.exceptions.PolarsError as error:
            raise ValueError("misshapen tables") from error
        self.frames = {
            name: frame.with_columns(parse_addresses(column) for column in frame if column.dtype == pl.String)
            for name, frame in frames.items()
        }
        self.novelty.apply(np.zeros((1, len(HOURLY))))

    def save(self, path: str | os.PathLike[str]) -> None:
        storage.save(self, path)


def as_columns(name: str, frame: pl.DataFrame) -> Columns:
    return with_text_addresses(frame.select(list(SCHEMAS[name]))).to_dict(as_series=False)


def departures_from_usual(hours: pl.DataFrame) -> np.ndarray:
    """How far each hour is above its host's usual one, in logarithms. Being quieter is no threat."""
    return hours.select((pl.col(name).log1p() - pl.col(f"usual_{name}").log1p()).clip(0) for name in HOURLY).to_numpy()
