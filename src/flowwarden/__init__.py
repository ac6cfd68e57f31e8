"""Intrusion detection for cloud networks. The functions mirror the commands, and load on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowwarden import methods as methods
    from flowwarden.run.batch import detect as detect
    from flowwarden.run.batch import evaluate as evaluate
    from flowwarden.run.batch import learn_baseline as learn_baseline
    from flowwarden.run.batch import read_flows as read_flows
    from flowwarden.run.batch import score as score
    from flowwarden.run.inspection import inspect as inspect
    from flowwarden.run.models import load_model as load_model
    from flowwarden.run.reproduction import reproduce as reproduce
    from flowwarden.run.training import train as train
    from flowwarden.run.watch import watch as watch

_HOMES = {
    **dict.fromkeys(["detect", "evaluate", "learn_baseline", "read_flows", "score"], "run.batch"),
    "inspect": "run.inspection",
    "load_model": "run.models",
    "reproduce": "run.reproduction",
    "train": "run.training",
    "watch": "run.watch",
    "Config": "config",
    "Finding": "model.finding",
    "FlowwardenError": "errors",
}
__all__ = [*_HOMES, "methods"]


def __getattr__(name: str) -> Any:
    if name == "methods":
        return importlib.import_module("flowwarden.methods")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"flowwarden.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
