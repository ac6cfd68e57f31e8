"""Keeping a process that runs for months no larger than its work. Only glibc needs this, and elsewhere it does nothing."""

import ctypes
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
    if glibc := _glibc():
        glibc.malloc_trim(0)
