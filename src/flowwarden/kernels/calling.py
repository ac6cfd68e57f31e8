"""Calling a kernel's machine code, which is compiled once for each set of argument types."""

import ctypes
import hashlib
from collections.abc import Callable, Iterator, Sequence
from enum import EnumType
from functools import cached_property, update_wrapper
from threading import Lock
from types import CodeType
from typing import Any, get_args

import numpy as np

from flowwarden.kernels import machine_code

_INT = np.dtype(np.int64)
STEPS: set[Callable[..., Any]] = set()
_loading = Lock()
# In NumPy's C interface, the address of an array's data follows the object's header. `ctypes.data` takes far longer.
_DATA_OFFSET, _word_at = object.__basicsize__, ctypes.c_int64.from_address


class Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self.function = function
        self._returns = function.__annotations__["return"]
        self._result_count = len(get_args(self._returns)) or int(self._returns is not None)
        self._by_types: dict[tuple[Any, ...], Callable[..., None]] = {}

    def __call__(self, *arguments: Any) -> Any:
        words: list[int] = []
        types = _flatten(arguments, words)
        if (compiled := self._by_types.get(types)) is None:
            with _loading:
                compiled = self._by_types[types] = self._by_types.get(types) or self._load(arguments, types)
        block = (ctypes.c_int64 * (self._result_count + len(words)))(*words)
        compiled(block)
        results = block[len(words) :]
        return results[0] if self._returns is int else tuple(results) or None

    def _load(self, arguments: Sequence[Any], types: tuple[Any, ...]) -> Callable[..., None]:
        def compile_now() -> bytes:
            from flowwarden.kernels.compiling import object_file

            return object_file(self.function, arguments, self._result_count, STEPS)

        version = hashlib.sha256(repr((self._source, types, machine_code.target())).encode()).hexdigest()[:24]
        return machine_code.load(f"{self.function.__name__}-{version}", compile_now)

    @cached_property
    def _source(self) -> list[str]:
        return list(_what_is_compiled(self.function.__code__, self.function.__globals__, set()))


def _flatten(values: Sequence[Any], words: list[int]) -> tuple[Any, ...]:
    """Add the values to `words`, in the order that `compiling` takes them out. Returns their types."""
    types: list[Any] = []
    for value in values:
        if isinstance(value, np.ndarray):
            if not value.flags.c_contiguous:
                raise ValueError("a kernel takes only contiguous arrays")
            words.append(_word_at(id(value) + _DATA_OFFSET).value)
            words += value.shape
            types.append((value.dtype, value.ndim))
        elif isinstance(value, tuple):
            types.append((type(value).__name__, getattr(value, "_fields", ()), _flatten(value, words)))
        elif type(value) is int and value < 2**63:
            words.append(value)
            types.append(_INT)
        else:
            scalar = np.asarray(value)
            words.append(int(np.float64(scalar).view(np.int64)) if scalar.dtype.kind == "f" else int(value))
            types.append(scalar.dtype)
    return tuple(types)


def _what_is_compiled(code: CodeType, names: dict[str, Any], seen: set[CodeType]) -> Iterator[str]:
    """The code, its steps and their constants, so that a change to any of them gives a new version."""
    seen.add(code)
    yield repr((code.co_code, code.co_names, [value for value in code.co_consts if not isinstance(value, CodeType)]))
    for value in (*code.co_consts, *(names[name] for name in code.co_names if name in names)):
        inner = getattr(value, "__code__", value)
        if isinstance(inner, CodeType):
            if inner not in seen:
                yield from _what_is_compiled(inner, getattr(value, "__globals__", names), seen)
        elif isinstance(value, np.ndarray):
            yield repr((value.dtype, value.tobytes()))
        elif isinstance(value, EnumType):
            yield repr(value.__members__)
        elif isinstance(value, int | float | tuple | np.generic | np.dtype):
            yield repr(value)
        else:
            yield repr(getattr(value, "_fields", None))
