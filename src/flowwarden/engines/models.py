"""Opening model files, and reading flows with the columns that the models need."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from flowwarden.errors import FlowwardenError
from flowwarden.flows.schema import FlowBatch

if TYPE_CHECKING:
    from flowwarden.methods.model import Classifier

ModelInput = Any  # a path, or a model that is already open


def load_model(path: str | os.PathLike[str]) -> Any:
    """Open a file from `train` or `baseline`."""
    from flowwarden.baseline.model import Baseline
    from flowwarden.learning import storage
    from flowwarden.methods.model import MODEL_TYPES, Classifier

    model = storage.load(path, [*MODEL_TYPES, Baseline])
    if not isinstance(model, Classifier | Baseline):
        raise FlowwardenError(f"{path}: holds no model")
    return model


def open_model(model: ModelInput) -> Any:
    return load_model(model) if isinstance(model, str | os.PathLike) else model


def open_classifier(model: ModelInput) -> "Classifier":
    opened = open_model(model)
    if not hasattr(opened, "classify"):
        raise FlowwardenError(f"{model}: a baseline judges hosts, not rows; use it with detect --model")
    return opened


def for_models(batches: Iterable[FlowBatch], classifiers: Sequence["Classifier"]) -> Iterable[FlowBatch]:
    if not any(model.needs_context for model in classifiers):
        return batches
    from flowwarden.features.context import with_context

    return with_context(batches)
