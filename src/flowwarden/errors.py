"""The errors that reach a user as one line, with no traceback."""

import importlib
from types import ModuleType


class FlowwardenError(ValueError):
    """Bad usage or input. The message names the place, the cause and the fix."""


class UnreadableError(FlowwardenError):
    """One input cannot be read, or read further. The run goes on with the others."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FlowwardenError(f"{purpose} needs {module}: pip install 'flowwarden[{extra}]'") from error
