"""The user's own labels: rules on addresses, ports and times, or a file of findings."""

import csv
import json
import os
import re
import tomllib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from flowwarden.errors import FlowwardenError
from flowwarden.flows.addresses import ADDRESS, network_range, parse_network
from flowwarden.flows.labels import BENIGN, UNKNOWN_ATTACK
from flowwarden.flows.schema import TIME

_SPELLINGS = {
    "label": "label class family", "address": "address ip host", "source": "source src srcip",
    "target": "target dst dstip destination", "port": "port dstport", "start": "start from since firstseen",
    "end": "end to until lastseen", "note": "note comment reason",
}  # fmt: skip
_KEYS = {spelling: key for key, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_FAMILIES = {
    "port_scan": "probe", "host_sweep": "probe", "brute_force": "brute_force", "flood": "dos", "beacon": "botnet",
    "exfiltration": "infiltration",
}  # fmt: skip
# At `low`, these are as often a healthy host's doing.
_DOUBTFUL_KINDS = ("beacon", "exfiltration", "unusual_activity", "classified_attack")
_SCHEMA: dict[str, Any] = {
    "label": pl.String, "port": pl.UInt16, "begin": TIME, "until": TIME,
    **{f"{end}_{edge}": ADDRESS for end in ("src", "dst") for edge in ("low", "high")},
}  # fmt: skip
_EVERY_ADDRESS = (0, 2**128 - 1)


class LabelRules:
    """The first rule that matches a flow names it. A flow that none matches is benign."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        rows = []
        for number, entry in enumerate(_entries(Path(path)), 1):
            try:
                rows += _rows(entry)
            except (ValueError, TypeError, AttributeError) as error:
                raise FlowwardenError(f"{path}, rule {number}: {error}") from error
        if not rows:
            raise FlowwardenError(f"{path}: holds no rules; docs/training.md shows how to write them")
        self._rules = pl.DataFrame(rows, _SCHEMA, orient="row").with_row_index("rule")

    def labels(self, flows: pl.DataFrame) -> pl.Series:
        c = pl.col
        keys = flows.lazy().select("start", "src_ip", "dst_ip", "dst_port").with_row_index("flow")
        rules, matches = self._rules.lazy(), []
        # Most rules name one address, and a join finds their flows without trying every rule on every flow.
        for end in ("src", "dst"):
            is_exact = c(f"{end}_low") == c(f"{end}_high")
            matches.append(
                keys.join(rules.filter(is_exact).with_columns(c(f"{end}_low").alias(f"{end}_ip")), on=f"{end}_ip")
            )
            rules = rules.filter(~is_exact)
        matches.append(keys.join(rules, how="cross"))
        fits = [
            *(c(f"{end}_ip").is_between(f"{end}_low", f"{end}_high") for end in ("src", "dst")),
            c("port").is_null() | (c("port") == c("dst_port")),
            c("begin").is_null() | (c("start") >= c("begin")),
            c("until").is_null() | (c("start") <= c("until")),
        ]
        first = (
            pl.concat(match.filter(fits).select("flow", "rule") for match in matches).group_by("flow").min().collect()
        )
        labels = pl.repeat(BENIGN, len(flows), eager=True).alias("label")
        labels = labels.scatter(first["flow"], self._rules["label"].gather(first["rule"])) if len(first) else labels
        return labels.set(flows["src_ip"].is_null(), None)


def _entries(path: Path) -> list[Any]:
    try:
        text = path.read_text("utf-8-sig", errors="replace").strip()
        if path.suffix == ".toml":
            return [entry for entries in tomllib.loads(text).values() for entry in entries]
        if text.startswith(("{", "[")):
            return (
                json.loads(text)
                if text.startswith("[")
                else [json.loads(line) for line in text.split("\n") if line.strip()]
            )
    except OSError as error:
        raise FlowwardenError(f"{path}: cannot open the labels: {error.strerror}") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise FlowwardenError(f"{path}: cannot read the labels: {error}") from error
    lines = [line for line in text.splitlines() if line.strip(' \t,;|"') and not line.startswith("#")]
    for at, line in enumerate(lines[:10]):
        if re.search(r"(?i)\b(label|class|family|kind)\b", line) and (marks := re.findall(r"[,;\t|]", line)):
            return list(csv.DictReader(lines[at:], delimiter=marks[0], skipinitialspace=True))
    return []


def _rows(entry: dict[str, Any]) -> list[tuple[Any, ...]]:
    stated = {
        re.sub("[^a-z]", "", str(key).lower()): str(value).strip() for key, value in entry.items() if value is not None
    }
    stated = {key: value for key, value in stated.items() if key and value not in ("", "*")}
    if "kind" in stated:
        if not (label := _label_of_finding(entry, stated)) or not stated.keys() & {"source", "target"}:
            return []
        stated = {key: value for key, value in stated.items() if key in _KEYS} | {"label": label}
    if unknown := sorted(stated.keys() - _KEYS.keys()):
        raise ValueError(f"no column is called {unknown[0]!r}; choose from {', '.join(_SPELLINGS)}")
    rule = {_KEYS[key]: value for key, value in stated.items()}
    if "label" not in rule:
        raise ValueError("it has no label")
    if "port" in rule and not (rule["port"].isdigit() and int(rule["port"]) < 2**16):
        raise ValueError(f"{rule['port']!r} is no port")
    ranges = {key: network_range(parse_network(rule[key])) for key in ("address", "source", "target") if key in rule}
    source, target = (ranges.get(key, _EVERY_ADDRESS) for key in ("source", "target"))
    if "address" in ranges and len(ranges) > 1:
        raise ValueError("give either address, or source and target")
    ends = [(ranges["address"], target), (source, ranges["address"])] if "address" in ranges else [(source, target)]
    times = [_moment(rule[key]) if key in rule else None for key in ("start", "end")]
    return [(rule["label"], rule.get("port") and int(rule["port"]), *times, *src, *dst) for src, dst in ends]


def _label_of_finding(entry: dict[str, Any], stated: dict[str, str]) -> str | None:
    if stated.get("verdict") == "dismissed":
        return BENIGN
    if stated.get("severity") == "low" and stated["kind"] in _DOUBTFUL_KINDS and stated.get("verdict") != "confirmed":
        return None
    evidence = entry.get("evidence")
    family = evidence.get("family") if isinstance(evidence, dict) else None
    return stated.get("label") or family or _FAMILIES.get(stated["kind"], UNKNOWN_ATTACK)


def _moment(text: str) -> datetime:
    try:
        is_epoch = re.fullmatch(r"\d{9,10}(\.\d*)?", text)
        moment = datetime.fromtimestamp(float(text), UTC) if is_epoch else datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is no time; write it like 2024-04-20T13:00") from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
