"""Text in blocks of whole lines."""

from collections.abc import Iterator

import polars as pl

from flowwarden.errors import UnreadableError
from flowwarden.readers.format import LINE
from flowwarden.readers.sources import Stream

BLOCK_BYTES = 2**24
MAX_LINE_BYTES = 2**20
BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def line_blocks(stream: Stream) -> Iterator[bytes]:
    """Each block ends with a line end."""
    rest = stream.take(len(BYTE_ORDER_MARK)).removeprefix(BYTE_ORDER_MARK)
    while data := stream.take(BLOCK_BYTES):
        cut = data.rfind(b"\n") + 1
        if len(data) - cut + (0 if cut else len(rest)) > MAX_LINE_BYTES:
            if cut:
                yield rest + data[:cut]
            raise UnreadableError("has a line longer than 1 MiB, which is the limit")
        if cut:
            yield b"".join([rest, memoryview(data)[:cut]])
        rest = data[cut:] if cut else rest + data
    # After a failure, the last line may look whole and not be.
    if rest and not stream.failure:
        yield rest + b"\n"


def numbered_lines(block: bytes, first_line: int) -> pl.DataFrame:
    lines = pl.Series("text", [block[:-1].decode(errors="replace")]).str.split("\n").explode()
    return lines.fill_null("").to_frame().with_row_index(LINE, first_line)
