"""Kernels with bounds checks, which the product's machine code leaves out."""

from functools import cache

from flowwarden.kernels.calling import STEPS, Kernel


def check_bounds(patch=setattr):
    """From here on a bad index raises IndexError. Give `monkeypatch.setattr` to have that undone."""
    patch(Kernel, "__call__", lambda kernel, *arguments: _checked(kernel.function)(*arguments))


@cache
def _checked(function):
    """A copy of the function, among copies of its steps, since Numba compiles a registered step only one way."""
    import numba

    names = dict(function.__globals__)
    for name in function.__code__.co_names:
        if callable(step := names.get(name)) and step in STEPS:
            names[name] = _checked(step)
    copy = type(function)(function.__code__, names, argdefs=function.__defaults__)
    return numba.njit(boundscheck=True, error_model="numpy", nogil=True)(copy)
