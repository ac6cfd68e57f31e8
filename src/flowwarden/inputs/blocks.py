"""Text in blocks of whole lines."""

from collections.abc import Iterator

import polars as pl

from flowwarden.errors import UnreadableError
from flowwarden.inputs.format import LINE
from flowwarden.inputs.sources import Stream

# Several blocks are under way at once. Smaller ones would save memory, but each costs some milliseconds.
BLOCK_BYTES = 2**24
MAX_LINE_BYTES = 2**20
# Each line costs some hundred bytes once it is a row, however short it is.
MAX_BLOCK_LINES = 2**19
_SAMPLE_STEP_BYTES = 509
BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def line_blocks(stream: Stream) -> Iterator[bytes]:
    """Each block ends with a line end. A line over the limit is left empty, and reported after the last block."""
    is_in_long_line = has_long_line = False
    rest = stream.take(len(BYTE_ORDER_MARK)).removeprefix(BYTE_ORDER_MARK)
    while parts := stream.take_parts(stream.to_line_end(BLOCK_BYTES)):
        if is_in_long_line:
            data = b"".join(parts)
            if (line_end := data.find(b"\n")) < 0:
                continue
            parts = [data[line_end:]]
        block, rest = _whole_lines([rest, *parts] if rest else parts)
        del parts
        if block:
            yield from _with_few_lines(block)
        if is_in_long_line := len(rest) > MAX_LINE_BYTES:
            rest, has_long_line = b"", True
    # After a failure, the last line may look whole and not be.
    if rest and not stream.failure:
        yield rest + b"\n"
    if has_long_line:
        raise UnreadableError("has a line longer than 1 MiB, which is the limit; the other lines were read")


def _whole_lines(parts: list[bytes]) -> tuple[bytes, bytes]:
    """The parts up to their last line end, copied once at most, and the rest."""
    for last in reversed(range(len(parts))):
        if cut := parts[last].rfind(b"\n") + 1:
            return b"".join([*parts[:last], parts[last][:cut]]), b"".join([parts[last][cut:], *parts[last + 1 :]])
    return b"", b"".join(parts)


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
