"""When freed memory goes back to the system. Asking for it again can cost more than the work done in it."""

import ctypes
import gc
import os
import platform
from functools import cache

# See mallopt(3).
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MAX_HEAP_ARRAY_BYTES = 2**25


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune_allocators(is_service: bool) -> None:
    """Call it before Polars and NumPy are imported. A run that ends keeps what it has freed, and one that goes on does not."""
    kept_ms, kept_bytes = (1000, 2**27) if is_service else (5000, 2**30)
    # With one heap, what a thread has freed is of use to the next.
    os.environ.setdefault("_RJEM_MALLOC_CONF", f"dirty_decay_ms:{kept_ms},muzzy_decay_ms:0,narenas:1")
    if is_service:
        # A huge page is held whole, however little of it is used.
        os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    if glibc := _glibc():
        glibc.mallopt(_M_ARENA_MAX, 1)
        glibc.mallopt(_M_TRIM_THRESHOLD, kept_bytes)
        glibc.mallopt(_M_MMAP_THRESHOLD, _MAX_HEAP_ARRAY_BYTES)


def release_freed_memory() -> None:
    """Freed arrays stay with the process, where Polars, which has a heap of its own, cannot use them."""
    # The collector counts objects, and a few in a cycle can hold large columns.
    gc.collect(generation=1)
    if glibc := _glibc():
        glibc.malloc_trim(0)
