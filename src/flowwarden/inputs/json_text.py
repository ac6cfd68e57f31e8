"""JSON as one record a line, however it was laid out: arrays, indented, or objects run together."""

import json
import re
from collections.abc import Iterator

from flowwarden.errors import UnreadableError
from flowwarden.inputs.blocks import BYTE_ORDER_MARK, line_blocks
from flowwarden.inputs.sources import Stream

MAX_DEPTH = 64
MAX_RECORD_BYTES = 2**26
_CHUNK_BYTES = 2**23
_MOST_HEAD_LINES, _LEAST_SHARE_OF_PIECES = 500, 0.25
_BEGINNING = re.compile(rb'\s*(\{\s*["}]|\[\s*(\{|\]\s*$))')
# Azure, Kinesis and the AWS command line wrap their records in one list.
_WRAPPED_LIST = re.compile(rb'\s*\{\s*"(records|Records|events|entries)"\s*:\s*\[')


def is_json(head: bytes) -> bool:
    return bool(_BEGINNING.match(head.removeprefix(BYTE_ORDER_MARK))) or _has_object_lines(head)


def is_json_lines(head: bytes) -> bool:
    head = head.removeprefix(BYTE_ORDER_MARK)
    return not _WRAPPED_LIST.match(head) and not head.lstrip().startswith(b"[") and _has_object_lines(head)


def _has_object_lines(head: bytes) -> bool:
    """A damaged or foreign first line must not hide the records below it."""
    if b"{" not in head:
        return False
    lines = [line for line in head.removeprefix(BYTE_ORDER_MARK).split(b"\n", 12)[:12] if line.strip()]
    objects = sum(line.lstrip().startswith(b"{") and isinstance(parse_record(line), dict) for line in lines)
    return (objects > 0 and objects >= len(lines) // 2) or _has_torn_object_lines(head)


def _has_torn_object_lines(head: bytes) -> bool:
    """Nor must many torn ones. In indented JSON, no line from its first column on is a whole object."""
    lines = [line.rstrip() for line in head.split(b"\n", _MOST_HEAD_LINES)[:_MOST_HEAD_LINES] if line.strip()]
    pieces = [line for line in lines if line.startswith(b"{") or line.endswith(b"}")]
    whole = (line for line in pieces if line.startswith(b"{") and line.endswith(b"}"))
    return len(pieces) >= _LEAST_SHARE_OF_PIECES * len(lines) and any(map(parse_record, whole))


def parse_record(line: bytes) -> object:
    try:
        return json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def record_blocks(stream: Stream) -> Iterator[bytes]:
    """Blocks with one record on each line."""
    head = stream.head.removeprefix(BYTE_ORDER_MARK)
    if _WRAPPED_LIST.match(head):
        return _records_at_depth(stream, 2)
    if head.lstrip().startswith(b"[") and _BEGINNING.match(head):
        return _records_at_depth(stream, 1)
    if _has_object_lines(head):
        return line_blocks(stream)
    return _records_at_depth(stream, 0)


def _records_at_depth(stream: Stream, record_depth: int) -> Iterator[bytes]:
    import numpy as np

    rest, depth = b"", 0
    while data := stream.take(max(_CHUNK_BYTES, len(rest))):
        # `rest` begins between records, so never inside a string.
        text = rest + data
        unescaped = np.frombuffer(
            text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text, np.uint8
        )
        folded = unescaped | 0x20  # makes square brackets curly
        places = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
        # A bracket is inside a string if an odd number of quotation marks come before it.
        odd = np.bitwise_xor.reduceat((unescaped == ord('"')).view(np.uint8), np.r_[0, places])[:-1]
        places = places[np.bitwise_xor.accumulate(odd) == 0]
        opens = folded[places] == ord("{")
        depths = depth + np.cumsum(np.where(opens, 1, -1))
        if len(depths) and (depths.max() > MAX_DEPTH or depths.min() < 0):
            raise UnreadableError(f"damaged JSON, or nested deeper than {MAX_DEPTH}, which is the limit")
        starts, ends = places[opens & (depths == record_depth + 1)], places[~opens & (depths == record_depth)]
        if len(ends):
            flat = text.replace(b"\n", b" ")
            yield b"\n".join([*map(flat.__getitem__, map(slice, starts.tolist(), (ends + 1).tolist())), b""])
            depth = record_depth
        rest = text[ends[-1] + 1 :] if len(ends) else text
        if len(rest) > MAX_RECORD_BYTES:
            raise UnreadableError("has a JSON record larger than 64 MiB, which is the limit")
        closed = len(depths) == 0 or depths[-1] == 0
    if (rest.strip() and not closed) or (not rest.strip() and depth):
        stream.check()
        raise UnreadableError("cut off: the JSON ends early")
