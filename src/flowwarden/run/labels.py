"""Reading `--labels`: the user's rules as CSV, TOML or JSON, or a file of findings."""

import csv
import io
import json
import logging
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import polars as pl

from flowwarden.errors import FlowwardenError
from flowwarden.features.benign import says_benign
from flowwarden.features.label_rules import LabelRules, Rule
from flowwarden.files import read_text
from flowwarden.inputs.times import from_epoch, parse_times
from flowwarden.model.addresses import network_range, parse_network
from flowwarden.model.kinds import KINDS
from flowwarden.model.labels import BENIGN, UNKNOWN_ATTACK

_SPELLINGS = {
    "label": "label class family",
    "address": "address ip host ipaddress",
    "source": "source src srcip sourceip srcaddr sourceaddress",
    "target": "target dst dstip destination dest destip targetip destinationip dstaddr destinationaddress",
    "port": "port dstport dport destport targetport destinationport",
    "start": "start from since firstseen begin starttime startdate",
    "end": "end to until lastseen stop endtime enddate",
    "note": "note comment reason notes comments description",
}
_KEYS = {spelling: key for key, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_CONDITIONS = ("address", "source", "target", "port", "start", "end")
# Likenesses of two names, by difflib: enough if the value fits the column too, and enough alone.
_SIMILAR, _NEARLY_SAME = 0.65, 0.9
_EVERY_ADDRESS = (0, 2**128 - 1)
_MOST_TITLE_LINES = 20
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
# A row's cells, each with its column's name. Two columns may have one name.
Entry = list[tuple[str, Any]]
_log = logging.getLogger("flowwarden")


def read_labels(path: str | os.PathLike[str], date_order: str | None = None) -> LabelRules:
    text, stated, ignored = read_text(path, "the labels"), {}, set[str]()
    with _errors_at(f"{path}: cannot read the labels"):
        entries = _entries(text.strip("\n "), Path(path).suffix.lower())
    for number, entry in enumerate(entries, 1):
        with _errors_at(f"{path}, rule {number}"):
            stated[number] = _stated(entry, ignored)
    with _errors_at(f"{path}"):
        times = _times({one[key] for one in stated.values() for key in ("start", "end") if key in one}, date_order)
    rules: list[Rule] = []
    for number, fields in stated.items():
        with _errors_at(f"{path}, rule {number}"):
            if (
                fields.keys() == {"label"}
                and not says_benign(fields["label"])
                and all(one.label != BENIGN for one in rules)
            ):
                raise ValueError(f"{fields['label']!r} has no condition, so no flow would be left benign")
            if fields:
                for source in _sources_of(entries[number - 1]):
                    rules += _rules(fields | source, times)
    if not rules:
        raise FlowwardenError(f"{path}: holds no rules; docs/training.md shows how to write them")
    if ignored:
        _log.info(f"{path}: these columns are no part of a rule, and are ignored: {', '.join(sorted(ignored))}.")
    return LabelRules(rules)


@contextmanager
def _errors_at(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError, csv.Error) as error:
        raise FlowwardenError(f"{place}: {error}") from error


def _entries(text: str, suffix: str) -> list[Entry]:
    if suffix == ".toml":
        return [list(entry.items()) for entries in tomllib.loads(text).values() for entry in entries]
    lines = [line for line in text.split("\n") if not line.startswith(("#", "```"))]
    text = "\n".join(lines).strip()
    if text.startswith("["):
        return [list(entry.items()) for entry in json.loads(text)]
    if text.startswith("{"):
        entries = []
        for number, line in enumerate(filter(str.strip, lines), 1):
            with _errors_at(f"rule {number}"):
                entries.append(list(json.loads(line).items()))
        return entries
    for at, line in enumerate(lines[:_MOST_TITLE_LINES]):
        delimiter = max(",;\t|", key=line.count)
        names = [_plain(name) for name in line.split(delimiter)]
        if sum(map(bool, names)) > 1 and {"kind", *_SPELLINGS["label"].split()} & set(names):
            heading, *rows = csv.reader(io.StringIO("\n".join(lines[at:])), delimiter=delimiter, skipinitialspace=True)
            rows = [row for row in rows if "".join(row).strip() and row != heading]
            for number, row in enumerate(rows, 1):
                if "".join(row[len(heading) :]).strip():
                    raise ValueError(f"rule {number} has more cells than there are headings")
            return [list(zip(heading, row, strict=False)) for row in rows]
    return []


def _plain(name: str) -> str:
    """Without a unit such as (UTC)."""
    return re.sub(r"\(.*\)|[^a-z]", "", name.lower())


def _stated(entry: Entry, ignored: set[str]) -> dict[str, str]:
    """The label and conditions, by their own names. Empty for a finding that labels nothing."""
    cells = [
        (name, text) for name, value in entry if value is not None and (text := str(value).strip()) not in ("", "*")
    ]
    fields: dict[str, str] = {}
    for name, text in cells:
        key = _KEYS.get(_plain(name))
        if key and key != "note" and fields.setdefault(key, text) != text:
            raise ValueError(f"it has two values for {key}")
    others = {_plain(name): text for name, text in cells if _plain(name) not in _KEYS}
    if "kind" in others and ("label" not in fields or others.keys() & {"severity", "verdict"}):
        label = _label_of_finding(others, fields.get("label"), dict(entry).get("evidence"))
        return fields | {"label": label} if label and fields.keys() & {"source", "target"} else {}
    for name, text in cells:
        if _plain(name) in _KEYS:
            continue
        if _may_be_a_condition(_plain(name), text, fields):
            raise ValueError(
                f"no column is called {name!r}, and without it the rule would fit more flows; "
                f"choose from {', '.join(_SPELLINGS)}"
            )
        ignored.add(name.strip() or "one with no heading")
    if "label" not in fields:
        raise ValueError("it has no label")
    return fields


def _sources_of(entry: Entry) -> list[dict[str, str]]:
    """A finding of many sources names them, and must not label everyone else who used the service."""
    evidence = dict(entry).get("evidence")
    addresses = evidence.get("source_addresses") if isinstance(evidence, dict) else None
    return [{"source": address} for address in addresses] if addresses else [{}]


def _may_be_a_condition(name: str, text: str, fields: dict[str, str]) -> bool:
    def is_like(keys: Iterable[str], likeness: float) -> bool:
        spellings = [spelling for key in keys if key not in fields for spelling in _SPELLINGS[key].split()]
        return bool(get_close_matches(name, spellings, 1, likeness))

    with suppress(FlowwardenError):
        return bool(parse_network(text))
    if fields.keys().isdisjoint(_CONDITIONS) or name in ("protocol", "proto") or is_like(_CONDITIONS, _NEARLY_SAME):
        return True
    if re.fullmatch(r"\d+(\.0+)?", text) and (re.search("(?<!re)ports?$|^port", name) or is_like(["port"], _SIMILAR)):
        return True
    is_timeless = fields.keys().isdisjoint(["start", "end"]) and name in ("date", "time", "day", "when", "timestamp")
    return bool(re.search(r"\d[-/.:]\w+[-/.:]\d|\d:\d\d|\d{9}", text)) and (
        is_timeless
        or name.startswith(("start", "end", "first", "last", "begin"))
        or is_like(["start", "end"], _SIMILAR)
    )


def _label_of_finding(finding: dict[str, str], label: str | None, evidence: Any) -> str | None:
    verdict = finding.get("verdict")
    if verdict == "dismissed":
        return BENIGN
    kind = KINDS.get(finding["kind"])
    if finding.get("severity") == "low" and kind and kind.is_doubtful_when_low and verdict != "confirmed":
        return None
    family = evidence.get("family") if isinstance(evidence, dict) else None
    return label or family or (kind and kind.family) or UNKNOWN_ATTACK


def _times(texts: set[str], date_order: str | None) -> dict[str, datetime | None]:
    """They are read together, since one date can show whether the others have the day or the month first."""
    times: dict[str, datetime | None] = {}
    for text in texts:
        if re.fullmatch(r"\d{9,}(\.\d*)?", text):
            times[text] = from_epoch(pl.Series([float(text)])).item()
        elif re.fullmatch(r"\d{5}([.,]\d*)?", text):  # a spreadsheet's count of days
            times[text] = _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
        else:
            with suppress(ValueError):
                moment = datetime.fromisoformat(text)
                times[text] = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    rest = sorted(texts - times.keys())
    return times | dict(zip(rest, parse_times(pl.Series(rest, dtype=pl.String), date_order), strict=True))


def _rules(fields: dict[str, str], times: dict[str, datetime | None]) -> list[Rule]:
    label = BENIGN if says_benign(fields["label"]) else fields["label"]
    port = _port(fields["port"]) if "port" in fields else None
    begin, until = (_time(fields[key], times) if key in fields else None for key in ("start", "end"))
    if until and re.fullmatch(r"(?!\d{9}|\d{5}[.,])[^:T]*", fields["end"]):  # a day, with no time of day
        until += timedelta(days=1, microseconds=-1)
    if begin and until and until < begin:
        raise ValueError("it ends before it starts")
    ranges = {
        key: network_range(parse_network(fields[key])) for key in ("address", "source", "target") if key in fields
    }
    if "address" in ranges and len(ranges) > 1:
        raise ValueError("give either address, or source and target")
    source, target = (ranges.get(key, _EVERY_ADDRESS) for key in ("source", "target"))
    ends = [(ranges["address"], target), (source, ranges["address"])] if "address" in ranges else [(source, target)]
    return [Rule(label, port, begin, until, *pair) for pair in ends]


def _port(text: str) -> int:
    """A column with empty cells often comes back as 22.0. Three zeros could be thousands."""
    whole = re.fullmatch(r"([0-9]+)([.,]00?)?", text)
    if not whole or int(whole[1]) >= 2**16:
        raise ValueError(f"{text!r} is no port; write one whole number, such as 8080")
    return int(whole[1])


def _time(text: str, times: dict[str, datetime | None]) -> datetime:
    if (moment := times[text]) is None:
        raise ValueError(f"{text!r} is no time; write it like 2024-04-20T13:00")
    return moment.astimezone(UTC)
