"""The user's own labels, as rules on addresses, ports and times."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

import polars as pl

from flowwarden.model.addresses import ADDRESS
from flowwarden.model.flow import TIME
from flowwarden.model.labels import BENIGN

_SCHEMA: dict[str, Any] = {
    "label": pl.String, "port": pl.UInt16, "begin": TIME, "until": TIME,
    **{f"{end}_{edge}": ADDRESS for end in ("src", "dst") for edge in ("low", "high")},
}  # fmt: skip


class Rule(NamedTuple):
    """None fits any flow. The times and the address ranges include both of their ends."""

    label: str
    port: int | None
    begin: datetime | None
    until: datetime | None
    sources: tuple[int, int]
    targets: tuple[int, int]


class LabelRules:
    """The first rule that matches a flow names it. A flow that none matches is benign."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        rows = [(rule.label, rule.port, rule.begin, rule.until, *rule.sources, *rule.targets) for rule in rules]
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
