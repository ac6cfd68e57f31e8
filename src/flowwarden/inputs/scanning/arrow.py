"""A Polars column of strings as plain arrays, by Arrow's C interface.

See https://arrow.apache.org/docs/format/CStreamInterface.html, and "Variable-size Binary View Layout" in Columnar.html.
"""

import ctypes
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int64, c_void_p
from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.inputs.scanning.scratch import Scratch
from flowwarden.inputs.scanning.words import MARGIN_BYTES

# A string this short lies in its view, after the size. A longer one lies in a buffer.
MAX_INLINE_BYTES, SIZE_BYTES = 12, 4
VIEW = np.dtype([(name, np.int32) for name in ("size", "prefix", "buffer", "offset")])
_STRING_VIEWS = b"vu"
_RELEASE = CFUNCTYPE(None, c_void_p)
_FILL = CFUNCTYPE(c_int, c_void_p, c_void_p)
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_memory_at = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_ssize_t, c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_READ_ONLY = 0x100
_text = Scratch(np.uint8)


class _Stream(ctypes.Structure):
    _fields_ = (("get_schema", _FILL), ("get_next", _FILL))


class _Schema(ctypes.Structure):
    _fields_ = (
        ("format", c_char_p), ("name", c_char_p), ("metadata", c_void_p), ("flags", c_int64), ("n_children", c_int64),
        ("children", c_void_p), ("dictionary", c_void_p), ("release", _RELEASE), ("private_data", c_void_p),
    )  # fmt: skip


class _Array(ctypes.Structure):
    _fields_ = (
        ("length", c_int64), ("null_count", c_int64), ("offset", c_int64), ("n_buffers", c_int64),
        ("n_children", c_int64), ("buffers", POINTER(c_void_p)), ("children", c_void_p), ("dictionary", c_void_p),
        ("release", _RELEASE), ("private_data", c_void_p),
    )  # fmt: skip


class Strings(NamedTuple):
    # The views and then the buffers, between margins. The view of a null may hold anything.
    text: np.ndarray
    views: np.ndarray
    # Where each buffer begins in the text.
    buffer_starts: np.ndarray


def chunks(column: pl.Series) -> Iterator[Strings]:
    """Copies of the column's chunks, each good until the next. It stops early if Polars does not hand them out as views."""
    capsule = column.__arrow_c_stream__()
    stream = _Stream.from_address(_pointer_in(capsule, b"arrow_array_stream"))
    schema, array = _Schema(), _Array()
    if stream.get_schema(byref(stream), byref(schema)):
        return
    has_views = schema.format == _STRING_VIEWS
    schema.release(byref(schema))
    while has_views and not stream.get_next(byref(stream), byref(array)) and array.release:
        try:
            strings = _copied(array)
        finally:
            array.release(byref(array))
        yield strings


def _copied(array: _Array) -> Strings:
    _validity, views_address, *addresses, sizes_address = array.buffers[: array.n_buffers]
    views = _bytes_at(views_address, (array.offset + array.length) * VIEW.itemsize)[array.offset * VIEW.itemsize :]
    sizes = _bytes_at(sizes_address, len(addresses) * ctypes.sizeof(c_int64)).view(np.int64).tolist()
    margin = np.zeros(MARGIN_BYTES, np.uint8)
    parts = [margin, views, *map(_bytes_at, addresses, sizes), margin]
    text = np.concatenate(parts, out=_text.take(sum(map(len, parts))))
    views_end = MARGIN_BYTES + len(views)
    return Strings(text, text[MARGIN_BYTES:views_end].view(VIEW), np.cumsum([views_end, *sizes]))


def _bytes_at(address: int, size: int) -> np.ndarray:
    return np.frombuffer(_memory_at(address, size, _READ_ONLY) if size else b"", np.uint8)
