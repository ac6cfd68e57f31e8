"""The errors that reach a user as one line, with no traceback."""

import importlib
from types import ModuleType

_LONGEST_CAUSE = 200


class FlowwardenError(ValueError):
    """Bad usage or input. The message names the place, the cause and the fix."""


class UnreadableError(FlowwardenError):
    """One input cannot be read, or read further. The run goes on with the others."""


class InaccessibleError(UnreadableError):
    """The bytes cannot be got at. That may pass, unlike a fault in them."""


class ArchivedError(UnreadableError):
    """The bytes are in cold storage, and asking again is of no use until someone restores them."""


def cause_of(error: BaseException) -> str:
    """One line, even for an error that nobody foresaw."""
    if isinstance(error, FlowwardenError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    first_line = str(error).partition("\n")[0]
    return f"an unexpected {type(error).__name__} ({first_line[:_LONGEST_CAUSE]}); please report this"


class UnsentAlertsWarning(UserWarning):
    """Some alerts could not be sent. They wait in the state for the next run."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FlowwardenError(f"{purpose} needs {module}: pip install 'flowwarden[{extra}]'") from error
