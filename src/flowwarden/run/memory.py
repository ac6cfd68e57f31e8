"""Keeping a process that runs for months no larger than its work."""

import ctypes
import gc
import platform
from functools import cache

_M_ARENA_MAX = -8


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_one_heap() -> None:
    """Otherwise what one thread has freed is of no use to the next."""
    if glibc := _glibc():
        glibc.mallopt(_M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Freed arrays stay with the process, where Polars, which has a heap of its own, cannot use them."""
    # The collector counts objects, and a few in a cycle can hold large columns.
    gc.collect(generation=1)
    if glibc := _glibc():
        glibc.malloc_trim(0)
