"""Findings for programs: JSON lines, CSV and OCSF."""

import json
import time
from collections.abc import Sequence

import polars as pl

from flowwarden.model.finding import Finding
from flowwarden.outputs.ocsf import as_ocsf
from flowwarden.outputs.text import without_formulas

_TEXT_FIELDS = "id kind severity source target port campaign first_seen last_seen flows summary evidence".split()


def as_json_lines(findings: Sequence[Finding]) -> str:
    return "".join(json.dumps(finding.to_json()) + "\n" for finding in findings)


def as_csv(findings: Sequence[Finding]) -> str:
    rows = [finding.to_json() | {"evidence": json.dumps(finding.evidence)} for finding in findings]
    schema = {name: pl.Int64 if name in ("port", "flows") else pl.String for name in _TEXT_FIELDS}
    return without_formulas(pl.LazyFrame(rows, schema=schema)).collect().write_csv()


def as_ocsf_lines(findings: Sequence[Finding]) -> str:
    return "".join(json.dumps(as_ocsf(finding, time.time())) + "\n" for finding in findings)


FORMATS = {"json": as_json_lines, "csv": as_csv, "ocsf": as_ocsf_lines}
