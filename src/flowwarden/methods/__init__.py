"""The learning methods, as scikit-learn estimators. They are imported on first use, which keeps scoring light."""

from typing import Any

from flowwarden.methods.registry import CLASS_NAMES, METHODS, make_method, method_class

__all__ = ["METHODS", "make_method", "method_class", *CLASS_NAMES]


def __getattr__(name: str) -> Any:
    if name not in CLASS_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return method_class(CLASS_NAMES[name])


def __dir__() -> list[str]:
    return __all__
