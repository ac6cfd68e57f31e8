"""Which features a model takes, and the one function that computes them for training and for serving."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import groupby

import numpy as np
import polars as pl

from flowwarden.errors import FlowwardenError
from flowwarden.features.catalogue import FLOW, SYMBOL, feature_expression, features_of
from flowwarden.model.flow import FlowBatch
from flowwarden.threads import in_threads

MAX_SYMBOLS = 80
_PIECE_ROWS = 2**14


@dataclass
class Feature:
    name: str
    unit: str
    # Each gets a column of its own. A symbol that training did not see is zero in all of them.
    symbols: list[str]

    @cached_property
    def codes(self) -> pl.Enum:
        return pl.Enum(self.symbols)


@dataclass
class FeatureSpace:
    meter: str
    features: list[Feature]

    @classmethod
    def of(cls, meter: str, values: pl.DataFrame, units: dict[str, str]) -> "FeatureSpace":
        """`values` are the training rows, from `feature_values`."""
        features = []
        for column in values:
            symbols = []
            if units[column.name] == SYMBOL:
                counts = column.drop_nulls().alias("symbol").value_counts().sort("count", "symbol", descending=True)
                symbols = sorted(counts["symbol"].head(MAX_SYMBOLS))
            features.append(Feature(column.name, units[column.name], symbols))
        return cls(meter, features)

    @cached_property
    def names(self) -> list[str]:
        """One for each column of the matrix."""
        return [
            name
            for feature in self.features
            for name in ([f"{feature.name}={s}" for s in feature.symbols] if feature.unit == SYMBOL else [feature.name])
        ]

    def matrix(self, batch: FlowBatch) -> np.ndarray:
        if self.meter not in (batch.meter, FLOW):
            raise FlowwardenError(
                f"the model was trained on features from {_METERS.get(self.meter, self.meter)}, but this input is from "
                f"{_METERS.get(batch.meter, batch.meter)}; train a model on input of this kind"
            )
        available = features_of(batch.frame.columns, self.meter)
        if missing := [feature.name for feature in self.features if feature.name not in available]:
            raise FlowwardenError(
                f"the input lacks {len(missing)} of the model's {len(self.features)} features, such as "
                f"{', '.join(missing[:3])}; train a model on the columns that it has"
            )
        return self.encode(feature_values(batch.frame, self.meter, [feature.name for feature in self.features]))

    def encode(self, values: pl.DataFrame) -> np.ndarray:
        """Piece by piece, since turning columns into rows is slow once they outgrow the cache."""
        matrix = np.zeros((len(values), len(self.names)), np.float32)
        if len(values) <= _PIECE_ROWS:
            self._encode_into(matrix, values)
            return matrix
        pieces = [slice(begin, begin + _PIECE_ROWS) for begin in range(0, len(values), _PIECE_ROWS)]
        list(in_threads(partial(self._encode_into, matrix[piece], values[piece]) for piece in pieces))
        return matrix

    def _encode_into(self, matrix: np.ndarray, values: pl.DataFrame) -> None:
        numbers = values[[feature.name for feature in self.features if feature.unit != SYMBOL]].to_numpy(order="c")
        place = taken = 0
        for is_symbol, run in groupby(self.features, lambda feature: feature.unit == SYMBOL):
            if is_symbol:
                for feature in run:
                    codes = values[feature.name].cast(feature.codes, strict=False).to_physical().to_numpy()
                    known = np.flatnonzero(codes == codes)
                    matrix[known, place + codes[known].astype(np.intp)] = 1
                    place += len(feature.symbols)
            else:
                width = len(list(run))
                matrix[:, place : place + width] = numbers[:, taken : taken + width]
                place, taken = place + width, taken + width


_METERS = {
    "kdd": "a KDD table",
    "cic-original": "the original CICFlowMeter (CICIDS2017, CSE-CIC-IDS2018)",
    "cic-v4": "CICFlowMeter 4",
    "cic-pypi": "the Python cicflowmeter",
    "cic-corrected": "a capture or the corrected CICFlowMeter",
    FLOW: "a flow log",
}


def feature_values(frame: pl.DataFrame, meter: str, names: Sequence[str]) -> pl.DataFrame:
    """Numbers as finite float32 or missing, and symbols as lower-case text."""
    return frame.select(_feature_columns(tuple(frame.columns), meter, tuple(names)))


@lru_cache(maxsize=64)
def _feature_columns(present: tuple[str, ...], meter: str, names: tuple[str, ...]) -> list[pl.Expr]:
    units, columns = features_of(present, meter), []
    for name in names:
        value = feature_expression(name, present, meter)
        if units[name] == SYMBOL:
            columns.append(value.cast(pl.String).str.to_lowercase().alias(name))
        else:
            # Adding a number's difference from itself turns infinities into NaN.
            number = value.cast(pl.Float32)
            columns.append((number + (number - number)).alias(name))
    return columns
