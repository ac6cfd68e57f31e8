"""Findings for programs: JSON lines, CSV and OCSF."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import polars as pl

from flowwarden.model.finding import Finding
from flowwarden.outputs.ocsf import as_ocsf
from flowwarden.outputs.text import without_formulas

_CSV_COLUMNS = "id kind severity source target port campaign first_seen last_seen flows summary evidence scope".split()
_FINDINGS_AT_ONCE = 2000


def as_json_lines(findings: Sequence[Finding]) -> str:
    return "".join(json.dumps(finding.to_json()) + "\n" for finding in findings)


def as_csv(findings: Sequence[Finding], has_header: bool = True) -> str:
    rows = [finding.to_json() | {"evidence": json.dumps(finding.evidence)} for finding in findings]
    schema = {name: pl.Int64 if name in ("port", "flows") else pl.String for name in _CSV_COLUMNS}
    return without_formulas(pl.LazyFrame(rows, schema=schema)).collect().write_csv(include_header=has_header)


def as_ocsf_lines(findings: Sequence[Finding]) -> str:
    return "".join(json.dumps(as_ocsf(finding, time.time())) + "\n" for finding in findings)


def in_pieces(findings: Iterable[Finding], format: str) -> Iterator[str]:
    """The text, for any number of findings."""
    if format == "csv":
        yield as_csv([])
    remaining = iter(findings)
    while some := list(islice(remaining, _FINDINGS_AT_ONCE)):
        yield _WRITERS[format](some)


_WRITERS: dict[str, Callable[[Sequence[Finding]], str]] = {
    "json": as_json_lines,
    "csv": partial(as_csv, has_header=False),
    "ocsf": as_ocsf_lines,
}
