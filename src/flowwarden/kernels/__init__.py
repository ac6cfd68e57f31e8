"""The hot loops: Python that Numba compiles, and that later runs load as machine code.

Importing Numba and opening its own cache takes about a second, which is as long as reading a gigabyte of logs.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from flowwarden.kernels.calling import STEPS, Kernel

Array = np.ndarray
# One element of a structured array, whose fields Numba exposes as attributes.
Record = Any
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """A loop that Python calls, without the interpreter lock.

    It takes contiguous arrays, numbers, and named tuples of those, and returns nothing, an int or a tuple of ints.
    It cannot allocate or raise, and nothing checks its indices.
    """
    return cast(Function, Kernel(function))


def step(function: Function) -> Function:
    """A function that only kernels call. It is compiled into them."""
    STEPS.add(function)
    return function
