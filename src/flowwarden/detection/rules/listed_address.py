"""Traffic with an address on one of the user's own lists."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from flowwarden.context.address_lists.reader import read_address_list
from flowwarden.detection.activity import Activity
from flowwarden.detection.detector import Detector
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.rule import Technique, raised
from flowwarden.detection.signals import signals_of, stacked
from flowwarden.detection.view import By, View
from flowwarden.model.addresses import AddressSet
from flowwarden.model.contact import was_served
from flowwarden.model.evidence import Evidence
from flowwarden.model.finding import LOW
from flowwarden.model.wording import counted

_CALLED, _CALLING = Technique("T1071", "Application Layer Protocol"), Technique("T1595", "Active Scanning")


@dataclass(frozen=True)
class ListedAddress(Detector):
    name = kind = "listed_address"

    # Files of addresses and prefixes.
    lists: list[str] = field(default_factory=list)

    @cached_property
    def address_sets(self) -> dict[str, AddressSet]:
        return {path: read_address_list(path) for path in self.lists}

    @property
    def is_active(self) -> bool:
        return self.enabled and bool(self.lists)

    def prepare(self) -> None:
        _ = self.address_sets

    def judge(self, view: View) -> pl.DataFrame:
        # A logged login has its flow, and is not counted again.
        view = view.where(
            (view.contacts.flows > 0) | (view.contacts.sent_bytes > 0) | (view.contacts.received_bytes > 0)
        )
        of_source, of_target = (self._list_numbers(view, end) for end in ("src", "dst"))
        names, found = np.array(["", *(Path(path).name for path in self.address_sets)]), []
        cases = [(By.SUBJECT_ALONE, of_source, of_source > 0), (By.PEER, of_target, (of_target > 0) & (of_source == 0))]
        for by, numbers, is_listed in cases:
            contacts = Episodes.of(view, by, is_listed)
            facts = {"list": names[numbers[contacts.first_rows]], "is_called": np.full(len(contacts), by == By.PEER)}
            found.append(signals_of(contacts.with_facts(**facts), ["src_ip", pl.when("is_called").then("dst_ip")]))
        return stacked(found)

    def _list_numbers(self, view: View, end: str) -> np.ndarray:
        """For each row, the first list that has this end, from 1. Our own are never looked up: lists often hold the private ranges."""
        hosts, is_foreign = view.contacts[f"{end}_host"], ~view.contacts[f"{end}_local"]
        holding = [is_foreign & view.hosts.among(listed).take(hosts) for listed in self.address_sets.values()]
        return np.select(holding, range(1, len(holding) + 1))

    def merged_facts(self) -> dict[str, pl.Expr]:
        return {"list": pl.last("list"), "is_called": pl.first("is_called")}

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        # A stray reply shows no intent.
        is_ours = pl.col("src_local") & (pl.col("connections") + pl.col("working") > 0)
        return activities.with_columns(talked=was_served | (pl.col("working") > 0)).with_columns(
            level=raised(LOW, pl.col("talked"), is_ours),
            technique=pl.when("is_called").then(_CALLED.expression()).otherwise(_CALLING.expression()),
            strength="flows",
        )

    def summary(self, activity: Activity) -> str:
        source, target, listing = activity.source, activity.target, f", which is listed in {activity['list']},"
        parties = (
            f"{source} contacted {target}{listing}"
            if activity["is_called"]
            else f"{source}{listing} contacted {target}"
        )
        return f"{parties} in {counted(activity['flows'], 'flow')}; {'they exchanged' if activity['talked'] else 'neither sent'} data."

    def evidence(self, activity: Activity) -> Evidence:
        return {"measured": {"flows": {"value": activity["flows"], "threshold": 1}}, "list": activity["list"]}
