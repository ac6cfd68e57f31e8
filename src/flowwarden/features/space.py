"""Which features a model takes, and the one function that computes them for training and for serving."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from flowwarden.errors import FlowwardenError
from flowwarden.features.catalogue import FLOW, SYMBOL, feature_expression, features_of
from flowwarden.flows.schema import FlowBatch

MAX_SYMBOLS = 80
_LARGEST = float(np.finfo(np.float32).max)


@dataclass
class Feature:
    name: str
    unit: str
    # Each gets a column of its own. A symbol that training did not see is zero in all of them.
    symbols: list[str]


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

    @property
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
        available = features_of(batch.frame, self.meter)
        if missing := [feature.name for feature in self.features if feature.name not in available]:
            raise FlowwardenError(
                f"the input lacks {len(missing)} of the model's {len(self.features)} features, such as "
                f"{', '.join(missing[:3])}; train a model on the columns that it has"
            )
        return self.encode(feature_values(batch.frame, self.meter, [feature.name for feature in self.features]))

    def encode(self, values: pl.DataFrame) -> np.ndarray:
        matrix = np.zeros((len(values), len(self.names)), np.float32)
        runs = pl.Series([feature.unit == SYMBOL for feature in self.features]).rle_id()
        place = 0
        for run in runs.unique(maintain_order=True):
            features = [self.features[at] for at in (runs == run).arg_true()]
            if features[0].unit != SYMBOL:
                numbers = values.select(feature.name for feature in features).to_numpy(order="c")
                if len(features) == matrix.shape[1]:
                    return numbers
                matrix[:, place : place + len(features)] = numbers
                place += len(features)
                continue
            for feature in features:
                codes = values[feature.name].cast(pl.Enum(feature.symbols), strict=False).to_physical()
                matrix[
                    codes.is_not_null().arg_true().to_numpy(),
                    place + codes.drop_nulls().cast(pl.Int64).to_numpy(),
                ] = 1
                place += len(feature.symbols)
        return matrix


_METERS = {
    "kdd": "a KDD table",
    "cic-original": "the original CICFlowMeter (CICIDS2017, CSE-CIC-IDS2018)",
    "cic-v4": "CICFlowMeter 4",
    "cic-pypi": "the Python cicflowmeter",
    "cic-corrected": "a capture or the corrected CICFlowMeter",
    FLOW: "a flow log",
}


def feature_values(frame: pl.DataFrame, meter: str, names: Sequence[str]) -> pl.DataFrame:
    """Numbers as finite float32 or null, and symbols as lower-case text."""
    units = features_of(frame, meter)
    columns = []
    for name in names:
        value = feature_expression(name, frame, meter)
        if units[name] == SYMBOL:
            columns.append(value.cast(pl.String).str.to_lowercase().alias(name))
        else:
            columns.append(pl.when(value.abs() < _LARGEST).then(value).cast(pl.Float32).alias(name))
    return frame.select(columns)
