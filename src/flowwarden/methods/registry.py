"""The names that `--method` takes."""

import dataclasses
import importlib
from typing import TYPE_CHECKING, Any, get_type_hints

from flowwarden.errors import FlowwardenError

if TYPE_CHECKING:
    from flowwarden.methods.method import Method

DEFAULT_METHOD = "boost-novelty"
METHODS = {
    DEFAULT_METHOD: "boost_novelty.BoostNovelty",
    "fcm-ae": "fcm_ae.FcmAe",
    "kmeans-dbn": "kmeans_dbn.KMeansDbn",
    "enhanced-id3": "enhanced_id3.EnhancedId3",
    "self-taught": "self_taught.SelfTaught",
    "lkm-fuzzy": "lkm_fuzzy.LkmFuzzy",
    "flibcm-maxout": "flibcm_maxout.FlibcmMaxout",
    "logistic-regression": "classic.LogisticRegression",
    "decision-tree": "classic.DecisionTree",
    "random-forest": "classic.RandomForest",
    "lightgbm": "classic.LightGbm",
    "svm": "classic.Svm",
    "knn": "classic.Knn",
    "voting": "classic.Voting",
    "dnn": "deep.Dnn",
    "cnn": "deep.Cnn",
    "lstm": "deep.Lstm",
    "gru": "deep.Gru",
    "conv-autoencoder": "deep.ConvAutoencoder",
}
CLASS_NAMES = {place.split(".")[1]: name for name, place in METHODS.items()}


def method_class(name: str) -> "type[Method]":
    if name not in METHODS:
        raise FlowwardenError(f"no method is called {name!r}; choose from {', '.join(METHODS)}")
    module, class_name = METHODS[name].split(".")
    return getattr(importlib.import_module(f"flowwarden.methods.{module}"), class_name)


def make_method(name: str = DEFAULT_METHOD, preset: str = "tuned", **settings: Any) -> "Method":
    """An estimator with a preset's settings, and then these. Text is converted to each setting's type."""
    from pydantic import TypeAdapter, ValidationError

    known = method_class(name)
    if preset not in ("tuned", "published"):
        raise FlowwardenError(f"no preset is called {preset!r}; choose from published, tuned")
    types, names = (
        get_type_hints(known, include_extras=True),
        [field.name for field in dataclasses.fields(known)],
    )
    chosen = dict(known.published) if preset == "published" else {}
    for spelled, value in settings.items():
        if (key := spelled.replace("-", "_").replace("optimizer", "optimiser")) not in names:
            raise FlowwardenError(f"{name} has no setting {spelled!r}; choose from {', '.join(names)}")
        if isinstance(value, str) and isinstance(getattr(known, key), tuple):
            value = [part for part in value.strip("()[]").split(",") if part.strip()]
        try:
            chosen[key] = TypeAdapter(types[key]).validate_python(value)
        except ValidationError as error:
            raise FlowwardenError(f"{key}={value}: {error.errors()[0]['msg']}") from None
    return known(**chosen)
