"""Labelled flows to a training set: without duplicates, and sampled by class if there are too many."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from flowwarden.errors import FlowwardenError
from flowwarden.features.catalogue import FLOW, features_of
from flowwarden.features.space import FeatureSpace, feature_values
from flowwarden.model.flow import FlowBatch
from flowwarden.model.labels import families

MAX_ROWS = 2_000_000
_PIECE_ROWS = 50_000
_FAMILY, _HASH, _START, _HOST = "_family", "_hash", "_start_us", "_host"


@dataclass
class Examples:
    space: FeatureSpace
    rows: np.ndarray
    families: np.ndarray
    # For splitting by time or by host. Never features.
    start_us: np.ndarray
    hosts: np.ndarray
    # By family: rows that were read, and that were left after removing duplicates and sampling.
    read: dict[str, int]
    kept: dict[str, int]
    unlabelled: int = 0
    left_out: int = 0
    sampled: bool = False
    # Labelled by the user. Such flows follow one another closely, so a random split would flatter.
    is_own_traffic: bool = False


class ExampleCollector:
    """Keeps each family's rows with the lowest hashes: a fair sample that merges in any order."""

    def __init__(self, max_rows: int = MAX_ROWS, only_families: Sequence[str] = ()) -> None:
        self._max_rows = max_rows
        self._meter: str | None = None
        self._units: dict[str, str] = {}
        self._frames: list[pl.DataFrame] = []
        self._read: Counter[str] = Counter()
        self._only_families = only_families
        self._unlabelled = self._left_out = 0
        self._sampled = False

    def add(self, batch: FlowBatch) -> None:
        if "label" not in batch.frame.columns:
            self._unlabelled += len(batch.frame)
            return
        self._agree_on(batch.meter, features_of(batch.frame.columns, batch.meter))
        labelled = (
            feature_values(batch.frame, batch.meter, list(self._units))
            .fill_nan(None)
            .with_columns(
                families(batch.frame["label"]).alias(_FAMILY),
                batch.frame["start"].dt.epoch("us").alias(_START),
                batch.frame["src_ip"].hash().alias(_HOST),
            )
        )
        self._unlabelled += labelled[_FAMILY].null_count()
        labelled = labelled.drop_nulls(_FAMILY)
        if self._only_families:
            wanted = labelled.filter(pl.col(_FAMILY).is_in(self._only_families))
            labelled, self._left_out = wanted, self._left_out + len(labelled) - len(wanted)
        self._read.update(dict(labelled[_FAMILY].value_counts().iter_rows()))
        self._keep([labelled])

    def _agree_on(self, meter: str, units: dict[str, str]) -> None:
        if self._meter not in (None, meter):
            raise FlowwardenError(
                f"the inputs come from two meters ({self._meter} and {meter}), "
                "whose columns mean different things; train on one of them"
            )
        self._meter, self._units = meter, {name: unit for name, unit in (self._units or units).items() if name in units}
        if not self._units:
            raise FlowwardenError("the inputs have no feature in common")

    def _keep(self, frames: list[pl.DataFrame]) -> None:
        self._frames += frames
        if sum(map(len, self._frames)) > 2 * self._max_rows:
            self._frames = [self._reduced()]

    def merge(self, other: "ExampleCollector") -> None:
        if other._meter and other._units:
            self._agree_on(other._meter, other._units)
        self._read += other._read
        self._unlabelled += other._unlabelled
        self._left_out += other._left_out
        self._sampled |= other._sampled
        self._keep(other._frames)

    def pieces(self) -> Iterator["ExampleCollector"]:
        """Collectors that are small enough to send, and that merge to this one."""
        sample, self._frames = self._reduced() if self._frames else pl.DataFrame(), []
        yield self
        for rows in sample.iter_slices(_PIECE_ROWS):
            piece = ExampleCollector(self._max_rows)
            piece._meter, piece._units, piece._frames = self._meter, self._units, [rows]
            yield piece

    def share_features_with(self, other: "ExampleCollector") -> None:
        """Keep in both only the features that both have."""
        if None not in (self._meter, other._meter) and self._meter != other._meter:
            raise FlowwardenError(f"the test data are from another meter ({other._meter}, not {self._meter})")
        self._units = other._units = {name: unit for name, unit in self._units.items() if name in other._units}

    def examples(self, space: FeatureSpace | None = None) -> Examples:
        if not self._read:
            raise FlowwardenError("the input has no labelled rows; give a table with a label column, or --labels")
        frame = self._reduced()
        values = frame.select(list(self._units))
        space = space or FeatureSpace.of(self._meter or FLOW, values, self._units)
        codes = frame[_FAMILY].cast(pl.Enum(sorted(self._read))).to_physical()
        return Examples(
            space,
            space.encode(values),
            np.array(sorted(self._read))[codes.to_numpy()],
            frame[_START].fill_null(0).to_numpy(),
            frame[_HOST].to_numpy(),
            dict(sorted(self._read.items())),
            dict(sorted(frame[_FAMILY].value_counts().iter_rows())),
            self._unlabelled,
            self._left_out,
            self._sampled,
        )

    def _reduced(self) -> pl.DataFrame:
        frame = pl.concat(part.select(*self._units, _FAMILY, _START, _HOST) for part in self._frames)
        keys = frame.select(_FAMILY, _START, _HOST).with_columns(frame.drop(_START, _HOST).hash_rows().alias(_HASH))
        ordered = (
            keys.with_row_index().sort(_HASH, _START, _HOST).filter(pl.col(_HASH).ne_missing(pl.col(_HASH).shift()))
        )
        if len(ordered) > self._max_rows:
            self._sampled = True
            quota = _fair_quota(ordered[_FAMILY].value_counts()["count"], self._max_rows)
            ordered = ordered.filter(pl.int_range(pl.len()).over(_FAMILY) < quota)
        return frame.rechunk()[ordered["index"]]


def _fair_quota(sizes: Iterable[int], total: int) -> int:
    """The most rows that any family keeps, such that the small ones stay whole."""
    ascending = sorted(sizes)
    for done, size in enumerate(ascending):
        if size > (share := total // (len(ascending) - done)):
            return max(share, 1)
        total -= size
    return ascending[-1]
