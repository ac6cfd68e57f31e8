"""Output files that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowwarden.errors import FlowwardenError


@contextmanager
def written_whole(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    target = Path(path)
    if target.is_dir():
        raise FlowwardenError(f"{path}: is a folder; name a file to write")
    # A device or pipe, such as /dev/stdout, must be written to and never replaced.
    is_stream = target.exists() and not target.is_file()
    if not is_stream:
        target = target.resolve()
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".flowwarden-", dir=None if is_stream else target.parent)
    except OSError as error:
        raise FlowwardenError(f"{path}: cannot write there: {error.strerror}") from error
    with scratch as folder:
        draft = Path(folder) / target.name
        yield draft
        if is_stream:
            with draft.open("rb") as source, target.open("wb") as stream:
                shutil.copyfileobj(source, stream)
            return
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
