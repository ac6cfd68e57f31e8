"""Text that arrives piece by piece. Each piece is read as a small file, under the header that came before it."""

import io
import re
from collections.abc import Sequence

from flowwarden.errors import FlowwardenError
from flowwarden.feeds.feed import Delivery
from flowwarden.readers import json_text
from flowwarden.readers.delimited import find_layout, head_lines
from flowwarden.readers.format import ReadOptions
from flowwarden.readers.formats.registry import formats_for
from flowwarden.readers.reader import FlowReader
from flowwarden.readers.sources import Source

PIECE_BYTES = 2**22
# A line of a Zeek header, or of a VPC flow log's, in the middle of the text.
_NEW_HEADER = re.compile(rb"\n(#fields[^\n]*\n)|\n([a-z-]+(?: [a-z_-]+){3,}\r?\n)")


def data_start(head: bytes, options: ReadOptions) -> int | None:
    """Where the first record begins, if the text has one record a line and shows its first one whole."""
    whole = head[: head.rfind(b"\n") + 1]
    if json_text.is_json(whole):
        return 0 if json_text.is_json_lines(whole) else None
    if (layout := find_layout(head_lines(whole), formats_for(options))) is None:
        return None
    start = 0
    for number, line in enumerate(whole.split(b"\n")[:-1]):
        if number >= layout.lines_above and line.strip() and not line.startswith(b"#"):
            return start
        start += len(line) + 1
    return None


def header_after(header: bytes, piece: bytes, options: ReadOptions) -> bytes:
    """A producer that restarts may write another header."""
    if piece.startswith(b"{") or not (b"#fields" in piece or b"addr" in piece):
        return header
    lines = [found.group(found.lastindex or 0) for found in _NEW_HEADER.finditer(b"\n" + piece)]
    return lines[-1] if lines and find_layout(head_lines(lines[-1]), formats_for(options)) else header


def piece_source(name: str, header: bytes, piece: bytes, lines_before: int) -> Source:
    """`lines_before` are the lines of the stream above the piece, the header's among them."""
    return Source(name, lambda: io.BytesIO(header + piece), lines_left_out=lines_before - header.count(b"\n"))


def read_into(delivery: Delivery, sources: Sequence[Source], options: ReadOptions, statistics: bool = False) -> None:
    reader = FlowReader(sources, options, statistics=statistics)
    try:
        delivery.parts += reader.unpaired()
    except FlowwardenError as error:
        reader.tally.unreadable.append(str(error))
    delivery.tally.absorb(reader.tally)
