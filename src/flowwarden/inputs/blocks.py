"""Text in blocks of whole lines."""

from collections.abc import Iterator

import polars as pl

from flowwarden.errors import UnreadableError
from flowwarden.inputs.format import LINE
from flowwarden.inputs.sources import Stream

BLOCK_BYTES = 2**24
# For text that a kernel reads: several such blocks are under way at once, and should fit the processor's cache.
SMALL_BLOCK_BYTES = 2**23
MAX_LINE_BYTES = 2**20
# Each line costs some hundred bytes once it is a row, however short it is.
MAX_BLOCK_LINES = 2**19
_SAMPLE_STEP_BYTES = 61
BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def line_blocks(stream: Stream, small: bool = False) -> Iterator[bytes]:
    """Each block ends with a line end. A line over the limit is left empty, and reported after the last block."""
    is_in_long_line = has_long_line = False
    rest = stream.take(len(BYTE_ORDER_MARK)).removeprefix(BYTE_ORDER_MARK)
    while data := stream.take(min(SMALL_BLOCK_BYTES, BLOCK_BYTES) if small else BLOCK_BYTES):
        if is_in_long_line:
            if (line_end := data.find(b"\n")) < 0:
                continue
            data = data[line_end:]
        if cut := data.rfind(b"\n") + 1:
            yield from _with_few_lines(b"".join([rest, memoryview(data)[:cut]]))
        rest = data[cut:] if cut else rest + data
        if is_in_long_line := len(rest) > MAX_LINE_BYTES:
            rest, has_long_line = b"", True
    # After a failure, the last line may look whole and not be.
    if rest and not stream.failure:
        yield rest + b"\n"
    if has_long_line:
        raise UnreadableError("has a line longer than 1 MiB, which is the limit; the other lines were read")


def _with_few_lines(block: bytes) -> Iterator[bytes]:
    # Counting every line end would slow the usual block.
    if block[::_SAMPLE_STEP_BYTES].count(b"\n") * _SAMPLE_STEP_BYTES <= MAX_BLOCK_LINES:
        yield block
        return
    start = 0
    while start < len(block):
        end = block.find(b"\n", start + MAX_BLOCK_LINES) + 1 or len(block)
        yield block[start:end]
        start = end


def numbered_lines(block: bytes, first_line: int) -> pl.DataFrame:
    lines = pl.Series("text", [block[:-1].decode(errors="replace")]).str.split("\n").explode()
    return lines.fill_null("").to_frame().with_row_index(LINE, first_line)
