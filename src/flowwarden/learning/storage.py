"""The model file: a zip archive of one JSON document and its arrays. Nothing in it is executed."""

import dataclasses
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from flowwarden.errors import FlowwardenError
from flowwarden.files import written_whole

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 2**31
_DOCUMENT = "model.json"


def save(model: object, path: str | os.PathLike[str]) -> None:
    """`model` is made of dataclasses, arrays, lists, dicts and plain values."""
    arrays: list[np.ndarray] = []

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"$array": f"{len(arrays) - 1}.npy"}
        if dataclasses.is_dataclass(value):
            fields = {field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
            return {"$type": type(value).__name__, **fields}
        if isinstance(value, dict):
            return {key: encode(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [encode(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    document = json.dumps({"format": FORMAT_VERSION, "model": encode(model)})
    with written_whole(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        # Entries carry no time, so that equal models are equal files.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(arrays):
            np.save(buffer := io.BytesIO(), array, allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(f"{number}.npy"), buffer.getvalue(), zipfile.ZIP_DEFLATED)


def load(path: str | os.PathLike[str], types: Iterable[type]) -> object:
    """Rebuild what `save` wrote, from the given dataclasses only."""
    by_name = {known.__name__: known for known in types}
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise FlowwardenError(f"{path}: unpacks to more than 2 GiB, the limit for a model")
            text = archive.read(_DOCUMENT)
            if (version := json.loads(text)["format"]) != FORMAT_VERSION:
                raise FlowwardenError(f"{path}: a model of format {version}; upgrade flowwarden to read it")

            def decode(fields: dict[str, Any]) -> Any:
                if "$array" in fields:
                    return np.load(io.BytesIO(archive.read(fields["$array"])), allow_pickle=False)
                return by_name[fields.pop("$type")](**fields) if "$type" in fields else fields

            return json.loads(text, object_hook=decode)["model"]
    except FlowwardenError:
        raise
    except OSError as error:
        raise FlowwardenError(f"{path}: cannot open the model: {error.strerror or error}") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        RuntimeError,
        MemoryError,
    ) as error:
        raise FlowwardenError(
            f"{path}: not a model file, or a damaged one; make it again with train or baseline"
        ) from error
