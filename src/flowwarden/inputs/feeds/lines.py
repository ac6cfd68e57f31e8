"""Text that arrives piece by piece. Each piece is read as a small file, under the header that came before it."""

import io
import re
from collections.abc import Iterator, Sequence

from flowwarden.errors import UnreadableError, cause_of
from flowwarden.inputs import json_text
from flowwarden.inputs.delimited import find_layout, head_lines
from flowwarden.inputs.feeds.faults import Faults
from flowwarden.inputs.feeds.feed import Delivery
from flowwarden.inputs.format import ReadOptions
from flowwarden.inputs.formats.registry import formats_for
from flowwarden.inputs.reader import FAILURES, FlowReader
from flowwarden.inputs.sources import Source
from flowwarden.model.ingest_stats import REPEATED_TOTALS

PIECE_BYTES = 2**23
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


def read(
    sources: Sequence[Source], options: ReadOptions, statistics: bool = False
) -> tuple[Delivery, dict[str, UnreadableError]]:
    """Also returns, by name, why sources could not be opened, recognised or read to their end."""
    reader, name = FlowReader(sources, options, statistics=statistics, reads_copies=True), sources[0].name
    delivery = Delivery(name, stats=reader.stats, logins=reader.logins)
    try:
        delivery.parts += reader.unpaired()
        if len(reports := reader.still_open()):
            delivery.reports.append(reports)
            delivery.stats.skip(REPEATED_TOTALS, len(reports))
    except FAILURES as error:
        delivery.stats.unreadable.append(f"{name}: {cause_of(error)}")
    return delivery, reader.failures


def is_record(header: bytes, line: bytes, lines_before: int, options: ReadOptions) -> bool:
    """Whether a line without its line end is whole all the same."""
    return not read([piece_source("", header, line, lines_before)], options)[0].stats.incomplete


def read_pieces(pieces: Sequence[Source], options: ReadOptions, faults: Faults) -> Iterator[Delivery]:
    """Together, which is quicker. If anything is wrong, each file's pieces apart, to tell whose fault it is."""
    (together, failures), names = read(pieces, options), list(dict.fromkeys(piece.name for piece in pieces))
    stats = together.stats
    if len(names) == 1 or not stats.incomplete:
        unrelated = failures if stats.unrelated else {}
        stats.unrelated = []
        for name, cause in unrelated.items():
            faults.note_unrelated(name, str(cause), stats, is_new=False)
        faults.note_reading([name for name in names if name not in unrelated] or names, stats)
        yield together
        return
    for name in names:
        yield from read_pieces([piece for piece in pieces if piece.name == name], options, faults)
