"""A kernel to an object file that needs nothing of Numba. Importing this imports Numba."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import count
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba.extending import intrinsic, register_jitable

from flowwarden.kernels import machine_code

_OPTIONS = {"error_model": "numpy", "forceinline": True}
# The caller owns every array, so there are no references to count.
_REFERENCE_COUNTING = re.compile(r"^.*call void @NRT_(?:in|de)cref\(.*$", re.MULTILINE)
_OF_THE_RUNTIME = ("NRT_", "numba_", "Py", "_Py")


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(address), generate


@cache
def _inlined(function: Callable[..., Any]) -> Any:
    return register_jitable(**_OPTIONS)(function)


def object_file(
    function: Callable[..., Any], arguments: Sequence[Any], result_count: int, steps: Iterable[Callable[..., Any]]
) -> bytes:
    """Its entry takes one block of 64-bit words: the arguments, and then room for the results."""
    for step in (*steps, function):
        _inlined(step)
    names: dict[str, Any] = {"function": function, "np": np, "carray": numba.carray, "pointer": _pointer}
    places = count()
    call = f"function({', '.join(_unpacked(value, places, names) for value in arguments)})"
    results = ", ".join(f"words[{next(places)}]" for _ in range(result_count))
    exec(f"def entry(words): {results or '_'} = {call}", names)
    signature = numba.void(numba.types.CPointer(numba.int64))
    entry = numba.cfunc(signature, error_model="numpy")(names["entry"])
    return _standing_alone(entry.inspect_llvm(), entry.native_name, function.__name__)


def _unpacked(value: Any, places: Iterator[int], names: dict[str, Any]) -> str:
    """The expression that makes a value of this type from the next words."""
    name = f"type_{len(names)}"
    if isinstance(value, tuple):
        names[name] = type(value)
        members = "".join(f"{_unpacked(member, places, names)}, " for member in value)
        return f"({members})" if type(value) is tuple else f"{name}({members})"
    word = f"words[{next(places)}]"
    if isinstance(value, np.ndarray):
        names[name] = value.dtype
        shape = "".join(f"words[{next(places)}], " for _ in value.shape)
        return f"carray(pointer({word}), ({shape}), {name})"
    names[name] = (dtype := np.asarray(value).dtype).type
    return f"np.int64({word}).view(np.float64)" if dtype.kind == "f" else f"{name}({word})"


def _standing_alone(assembly: str, entry: str, kernel: str) -> bytes:
    module, machine = binding.parse_assembly(_REFERENCE_COUNTING.sub("", assembly)), machine_code.target_machine()
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != entry and not value.name.startswith("llvm."):
            value.linkage = binding.Linkage.internal
    module.get_function(entry).name = machine_code.ENTRY
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    if needed := [one.name for one in module.functions if one.is_declaration and one.name.startswith(_OF_THE_RUNTIME)]:
        raise TypeError(f"the kernel {kernel} allocates or may raise: it needs {', '.join(needed)}")
    return machine.emit_object(module)
