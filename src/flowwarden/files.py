"""Text files that users write, and output files that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowwarden.errors import FlowwardenError


def read_text(path: str | os.PathLike[str], what: str) -> str:
    """A user's UTF-8 file, with "\\n" for every line end. `what` names it in errors, such as "the configuration".

    A stray byte of another encoding, as in a comment, becomes U+FFFD.
    """
    try:
        text = Path(path).read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise FlowwardenError(f"{path}: cannot open {what}: {error.strerror}") from error
    # UTF-16 has a zero byte beside each ASCII letter, and text in UTF-8 has none.
    if "\0" in text:
        raise FlowwardenError(f"{path}: cannot read {what}: the file is UTF-16, or is not text; save it as UTF-8")
    return text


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
