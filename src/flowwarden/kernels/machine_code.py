"""Keeping kernels' object files, and loading them into the process."""

import ctypes
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from flowwarden.files import written_whole

ENTRY = "flowwarden_kernel"
# The code lasts as long as its engine does.
_engines: list[Any] = []


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def target() -> tuple[str, str, str]:
    """The processor and the compiler that the code is for. Each release of Numba has its own llvmlite."""
    import llvmlite

    return _llvm().get_host_cpu_name(), _llvm().get_host_cpu_features().flatten(), llvmlite.__version__


def target_machine() -> Any:
    processor, features, _ = target()
    return _llvm().Target.from_default_triple().create_target_machine(processor, features, opt=3, jit=True)


def load(name: str, compile_now: Callable[[], bytes]) -> Callable[..., None]:
    llvm = _llvm()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(_kept(f"{name}.o", compile_now)))
    engine.finalize_object()
    _engines.append(engine)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address(ENTRY))


def _kept(name: str, compile_now: Callable[[], bytes]) -> bytes:
    for folder in _folders():
        with suppress(OSError):
            return (folder / name).read_bytes()
    _announce()
    code = compile_now()
    # With no folder to write to, as for a user without a home, each run compiles for itself.
    for folder in _folders():
        with suppress(OSError, ValueError):
            folder.mkdir(parents=True, exist_ok=True)
            with written_whole(folder / name) as draft:
                draft.write_bytes(code)
            break
    return code


def _folders() -> list[Path]:
    if stated := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(stated)]
    home_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return [Path(__file__).with_name("__pycache__"), Path(home_cache, "flowwarden")]


@cache
def _announce() -> None:
    logging.getLogger("flowwarden").info("Compiling for this machine; later runs skip this step.")
