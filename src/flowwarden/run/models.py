"""Opening model files, and reading flows with the columns that the models need."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from flowwarden.errors import FlowwardenError
from flowwarden.model.flow import FlowBatch

if TYPE_CHECKING:
    from flowwarden.detection.baseline.model import Baseline
    from flowwarden.methods.model import Classifier

# A path, or a model that is already open.
ModelInput: TypeAlias = "str | os.PathLike[str] | Classifier | Baseline"


@dataclass(frozen=True)
class Models:
    classifiers: Sequence["Classifier"] = ()
    baselines: Sequence["Baseline"] = ()

    @property
    def need_statistics(self) -> bool:
        return any(model.needs_statistics for model in self.classifiers)

    @property
    def need_context(self) -> bool:
        return any(model.needs_context for model in self.classifiers)


NO_MODELS = Models()


def load_model(path: str | os.PathLike[str]) -> "Classifier | Baseline":
    """Open a file from `train` or `baseline`."""
    from flowwarden.detection.baseline.model import Baseline
    from flowwarden.learning import storage
    from flowwarden.methods.model import MODEL_TYPES, Classifier

    model = storage.load(path, [*MODEL_TYPES, Baseline])
    if not isinstance(model, Classifier | Baseline):
        raise FlowwardenError(f"{path}: holds no model")
    return model


def open_models(inputs: Sequence[ModelInput]) -> Models:
    if not inputs:
        return NO_MODELS  # without the time that the imports take
    from flowwarden.methods.model import Classifier

    opened = [load_model(one) if isinstance(one, str | os.PathLike) else one for one in inputs]
    return Models(
        [model for model in opened if isinstance(model, Classifier)],
        [model for model in opened if not isinstance(model, Classifier)],
    )


def open_classifier(model: ModelInput) -> "Classifier":
    if not (classifiers := open_models([model]).classifiers):
        raise FlowwardenError(f"{model}: a baseline judges hosts, not rows; use it with detect --model")
    return classifiers[0]


def open_baseline(model: ModelInput) -> "Baseline":
    if not (baselines := open_models([model]).baselines):
        raise FlowwardenError(f"{model}: holds a classifier, not a baseline")
    return baselines[0]


def for_models(batches: Iterable[FlowBatch], classifiers: Sequence["Classifier"]) -> Iterable[FlowBatch]:
    if not any(model.needs_context for model in classifiers):
        return batches
    from flowwarden.features.context import with_context

    return with_context(batches)
