"""What every method shares: scikit-learn's interface around a data-only stage."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from flowwarden.errors import FlowwardenError
from flowwarden.features.benign import benign_class
from flowwarden.learning.batches import apply_in_pieces
from flowwarden.learning.clustering.assignment import Router
from flowwarden.learning.estimator import generator_from, settings
from flowwarden.learning.optimisers.search import Search
from flowwarden.learning.stage import Array, Columns, Constant, Stage

_MOST_SHOWN_LABELS = 10


@settings
class Method(ClassifierMixin, BaseEstimator):
    """The defaults are the `tuned` preset. A missing value counts as 0.

    The benign class is the one that `benign` names, or else the one whose label says so (normal, clean, 0).
    If none does, all classes are treated alike. After `fit`, `benign_` is its position in `classes_`, or None;
    `stage_` is the whole trained model and `report_` holds what the training measured.
    """

    # How the paper's own choices differ from the defaults.
    published: ClassVar[Mapping[str, Any]] = {}
    # Whether it learns differently for knowing the benign class.
    uses_benign: ClassVar[bool] = False

    random_state: int | None = 0
    benign: str | bool | int | float | None = None

    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        """A stage from rows to class probabilities. `classes` are positions in `classes_`."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        rows, labels = validate_data(self, X, y, dtype=np.float32, ensure_all_finite=False, order="C")
        check_classification_targets(labels)
        self.classes_, classes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise FlowwardenError(f"every row is of one class ({self.classes_[0]}); training needs at least two")
        self.benign_ = self._benign_class(self.classes_.tolist())
        self.report_: dict[str, Any] = {}
        self.stage_ = self._train(rows, classes, generator_from(self.random_state))
        return self

    def _benign_class(self, labels: list[Any]) -> int | None:
        shown = ", ".join(map(repr, labels[:_MOST_SHOWN_LABELS]))
        if self.benign is not None:
            if self.benign not in labels:
                raise FlowwardenError(f"benign={self.benign!r} is none of the labels ({shown})")
            return labels.index(self.benign)
        # scikit-learn asks a classifier to take any labels, so this cannot be an error.
        if (position := benign_class(labels)) is None and self.uses_benign:
            warnings.warn(
                f"the labels ({shown}) do not say which class is benign, so all are treated alike; name it with benign=",
                stacklevel=3,
            )
        return position

    def _for_each_cluster(
        self, assign: Stage, clusters: Array, rows: Array, classes: Array, train: Callable[[Array, Array], Stage]
    ) -> Router:
        """A cluster with only benign rows needs no model.

        One with no benign rows borrows some, so that its model can say what sets its rows apart.
        If no class is known to be benign, any cluster of one class needs no model.
        """
        benign = np.flatnonzero(classes == self.benign_)
        members: list[Stage] = []
        for cluster in range(int(assign.clusters.max()) + 1):  # type: ignore[attr-defined]
            own = np.flatnonzero(clusters == cluster)
            is_benign = classes[own] == self.benign_
            if self.benign_ is None and len(np.unique(classes[own])) <= 1:
                members.append(self._always(int(np.bincount(classes[own] if len(own) else classes).argmax())))
                continue
            if self.benign_ is not None and is_benign.all():
                members.append(self._always(self.benign_))
                continue
            if not is_benign.any():
                own = np.r_[own, benign[:: len(benign) // len(own) + 1]]
            members.append(train(rows[own], classes[own]))
        self.report_["cluster sizes"] = np.bincount(clusters).tolist()
        return Router(assign, np.arange(len(members)), members, len(self.classes_))

    def _always(self, position: int) -> Stage:
        return Constant(np.eye(len(self.classes_))[position])

    def _note_search(self, search: Search) -> None:
        """Keeps the convergence of the first search."""
        self.report_.setdefault("convergence", search.history)

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=[np.float64, np.float32], ensure_all_finite=False, reset=False)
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
