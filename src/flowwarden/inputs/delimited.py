"""Delimited text: finding the header and the separator."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from flowwarden.inputs.blocks import BYTE_ORDER_MARK
from flowwarden.inputs.format import Format, recognise

MAX_TITLE_LINES = 30
_MAX_HEAD_LINES, _JUDGED_CHARACTERS = 500, 200
# A header may lack a name for an index or a label.
_LEAST_SHARE_OF_NAMES = 0.9
_SEPARATORS = "\t,;| "
_ARFF_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'([^']*)'|"([^"]*)"|(\S+))""", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    format: Format
    header: tuple[str, ...]
    separator: str
    lines_above: int = 0
    comment_mark: str = "#"
    log_name: str | None = None


def split_cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.replace('"', "").split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
    except csv.Error:
        return []


def head_lines(head: bytes) -> list[str]:
    text = head.removeprefix(BYTE_ORDER_MARK).decode(errors="replace")
    lines = text.split("\n", _MAX_HEAD_LINES)[:_MAX_HEAD_LINES]
    return [line.rstrip("\r") for line in lines] if "\r" in text else lines


def find_layout(lines: list[str], formats: tuple[Format, ...]) -> Layout | None:
    attributes: list[str] = []
    titles = 0
    for number, line in enumerate(lines):
        if attribute := _ARFF_ATTRIBUTE.match(line):
            attributes.append(attribute.group(attribute.lastindex or 0))
        elif line.strip().lower() == "@data":
            known = recognise(attributes, formats)
            return Layout(known, tuple(attributes), ",", number + 1, "%") if known else None
        elif layout := as_header(line, formats):
            return replace(layout, lines_above=number + 1)
        elif layout := as_first_row(line, formats):
            return _headerless(lines, number, layout)
        elif line.startswith("#fields") or (
            line.strip()[:1] not in "%@" and not _could_be_row(line) and (titles := titles + 1) > MAX_TITLE_LINES
        ):
            return None
    return None


def _headerless(lines: list[str], number: int, layout: Layout) -> Layout | None:
    """The layout that line `number` fits, unless the lines around it tell against it."""
    # Rows under names that we do not know are another format's, however well they fit.
    if any(_could_be_header(line, layout) for line in lines[:number]):
        return None
    if _is_mostly_unset(lines[number], layout):  # such a row fits many layouts
        alike = (line for line in lines if len(split_cells(line, layout.separator)) == len(layout.header))
        full = [line for line in alike if not _is_mostly_unset(line, layout)]
        if full and not any(as_first_row(line, [layout.format]) for line in full):
            return None
    positions = [str(at) for at in range(len(layout.header))]  # how pandas heads columns that have no names
    for at, line in enumerate(lines[:number]):
        cells = [cell for cell in split_cells(line, layout.separator) if cell]
        if _could_be_row(line) and cells != positions[: len(cells)]:
            return replace(layout, lines_above=at)
    return replace(layout, lines_above=number)


def _is_mostly_unset(line: str, layout: Layout) -> bool:
    return split_cells(line, layout.separator).count("-") * 2 > len(layout.header)


def _could_be_row(line: str) -> bool:
    """Most cells of a record hold a digit, even of a torn one. Most words of a title do not."""
    cells = re.findall(r"[^\t,;| ]+", line[:_JUDGED_CHARACTERS])
    return not line.startswith("#") and sum(any(map(str.isdigit, cell)) for cell in cells) * 2 > len(cells)


def _could_be_header(line: str, layout: Layout) -> bool:
    words = [cell for cell in split_cells(line, layout.separator) if cell.lstrip("#_")[:1].isalpha()]
    return len(words) >= _LEAST_SHARE_OF_NAMES * len(layout.header) and not any(word[-1] in ".,:" for word in words)


@lru_cache(maxsize=256)
def as_header(line: str, formats: tuple[Format, ...]) -> Layout | None:
    names = re.sub(r"^\"?#(fields\"?[\t,;| ]| *)", "", line, flags=re.IGNORECASE)
    for separator in _SEPARATORS:
        if separator in names and (known := recognise(header := split_cells(names, separator), formats)):
            return Layout(known, tuple(header), separator)
    return None


def as_first_row(line: str, formats: Sequence[Format]) -> Layout | None:
    for separator in _SEPARATORS:
        cells = split_cells(line, separator) if separator in line else []
        for known in formats:
            if cells and known.headerless and (header := known.headerless(cells)):
                return Layout(known, tuple(header), separator)
    return None
