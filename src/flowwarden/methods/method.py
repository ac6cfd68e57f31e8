"""What every method shares: scikit-learn's interface around a data-only stage."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np
from annotated_types import Ge, Gt, Le, Lt
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from flowwarden.errors import FlowwardenError
from flowwarden.flows.labels import BENIGN, family_of
from flowwarden.learning.batches import apply_in_pieces
from flowwarden.learning.stage import Array, Columns, Stage

Count = Annotated[int, Ge(0)]
Positive = Annotated[int, Ge(1)]
Amount = Annotated[float, Ge(0)]
Rate = Annotated[float, Gt(0), Lt(1)]
Share = Annotated[float, Ge(0), Le(1)]
Kind = TypeVar("Kind")


@dataclass_transform(kw_only_default=True)
def settings(cls: type[Kind]) -> type[Kind]:
    """Make the annotated attributes a constructor's keywords, as scikit-learn wants them."""
    return dataclass(kw_only=True, repr=False, eq=False)(cls)


@settings
class Method(ClassifierMixin, BaseEstimator):
    """The defaults are the `tuned` preset. A missing value counts as 0.

    The benign class is the one whose label says so (benign, normal, 0), or else the first.
    After `fit`, `stage_` is the whole trained model and `report_` holds what the training measured.
    """

    # How the paper's own choices differ from the defaults.
    published: ClassVar[Mapping[str, Any]] = {}

    random_state: int | None = 0

    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        """A stage from rows to class probabilities. `classes` are positions in `classes_`."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        rows, labels = validate_data(self, X, y, dtype=np.float32, ensure_all_finite=False, order="C")
        check_classification_targets(labels)
        self.classes_, classes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise FlowwardenError(f"every row is of one class ({self.classes_[0]}); training needs at least two")
        is_benign = [family_of(str(label)) == BENIGN for label in self.classes_]
        self.benign_ = is_benign.index(True) if any(is_benign) else 0
        self.report_: dict[str, Any] = {}
        seed = check_random_state(self.random_state).randint(2**31)
        self.stage_ = self._train(rows, classes, np.random.default_rng(seed))
        return self

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float32, ensure_all_finite=False, reset=False)
        shares = apply_in_pieces(self.stage_, rows).astype(np.float64)
        return shares / shares.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def explain(self, row: Any, names: list[str]) -> list[str]:
        """The tree path or the rules behind one row's class, where the method has them."""
        return self.stage_.explain(np.asarray(row, np.float32), Columns(names))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def seed_from(random: np.random.Generator) -> int:
    return int(random.integers(2**31))
