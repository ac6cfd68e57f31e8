"""A host that answers on a port, or connects to one, for the first time since the baseline."""

import numpy as np
import polars as pl

from flowwarden.detection.activity import Activity
from flowwarden.detection.baseline.departure import Departure
from flowwarden.detection.baseline.learn import is_notable_port, is_notable_service
from flowwarden.detection.baseline.usage import serves_port, uses_port
from flowwarden.detection.contacts import Contacts
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.rule import Revisit, Surveyed, Technique, raised
from flowwarden.detection.signals import signals_of, stacked
from flowwarden.detection.view import By, View
from flowwarden.model import wording
from flowwarden.model.contact import was_served
from flowwarden.model.evidence import Evidence
from flowwarden.model.finding import LOW

_TECHNIQUE = Technique("T1571", "Non-Standard Port")
# More new ports than this on one host are one finding.
_MAX_FINDINGS_A_HOST = 3
_PORTS_SHOWN = 20


class _NewPorts(Departure):
    # The baseline's table of the ports that each host had, and the end that the host is.
    table: str
    end: str

    def _unknown(self, view: View, where: pl.Expr) -> View:
        """The contacts on other ports, of hosts that the baseline knows."""
        rows = (
            view.contacts.frame()
            .with_columns(host=view.addresses(self.end))
            .with_row_index()
            .filter(where, self.is_later)
        )
        known = self.baseline.frames[self.table]
        return view.take(
            np.sort(rows.join(self.hosts, on="host", how="semi").join(known, on=known.columns, how="anti")["index"])
        )

    def _signals(self, view: View, notable: pl.Expr) -> pl.DataFrame:
        is_many = pl.n_unique("dst_port").over(f"{self.end}_host", "is_notable") > _MAX_FINDINGS_A_HOST
        marks = Contacts.of(view.contacts.frame().with_columns(is_notable=notable).with_columns(is_many=is_many))
        key: list[str | pl.Expr] = [
            f"{self.end}_ip",
            pl.lit(self.table),
            "is_notable",
            pl.when(~pl.col("is_many")).then("dst_port"),
        ]
        found = []
        for where in (marks.is_notable, ~marks.is_notable):
            for by, count in [(By.SUBJECT_ALONE, marks.is_many), (By.PORT, ~marks.is_many)]:
                new = Episodes.of(view, by, where & count)
                facts = {name: marks[name][new.first_rows] for name in ("is_notable", "is_many")}
                found.append(signals_of(new.with_facts(**facts), key))
        return stacked(found)

    def merged_facts(self) -> dict[str, pl.Expr]:
        return {"is_notable": pl.first("is_notable")}

    def _concluded(self, activities: pl.DataFrame, was_used: pl.Expr) -> pl.DataFrame:
        usual = (
            self.baseline.frames[self.table]
            .group_by("host")
            .agg(usual=pl.col("dst_port").unique().sort().head(_PORTS_SHOWN))
        )
        hosts = self.hosts.select("host", rate=f"new_{self.table}").join(usual, on="host", how="left")
        # A host that keeps meeting new ports would spend the whole budget on them.
        is_steady = pl.col("rate") <= self.baseline.alerts_a_host_day
        return activities.join(hosts, left_on=f"{self.end}_ip", right_on="host", how="left").with_columns(
            level=raised(LOW, was_used & pl.col("is_notable") & is_steady),
            strength="port_count",
            technique=_TECHNIQUE.expression(),
            aim=pl.lit(self.departure),
        )

    def evidence(self, activity: Activity) -> Evidence:
        return {
            "measured": {"new ports": {"value": activity["port_count"], "threshold": 1}},
            "departure": self.departure,
            "usual": {"ports": activity["usual"] or [], "new ones a day": round(activity["rate"] or 0, 2)},
            "seen": {"ports": activity.union("ports")[:_PORTS_SHOWN]},
        }


class NewServices(_NewPorts):
    departure, table, end = "new service", "services", "dst"

    def survey(self, view: View) -> pl.DataFrame:
        return self._unknown(view, serves_port).named()

    def judge_targets(self, surveyed: Surveyed, revisit: Revisit) -> pl.DataFrame:
        return self._signals(View.of_named(surveyed.day, surveyed.both, "dst"), is_notable_service)

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        return self._concluded(activities, was_served)

    def summary(self, activity: Activity) -> str:
        return f"{activity.target} answered on {_ports(activity)}, where it never did before, for {activity.source}."


class NewDestinations(_NewPorts):
    departure, table, end = "new destination port", "ports", "src"

    def judge(self, view: View) -> pl.DataFrame:
        return self._signals(self._unknown(view, uses_port), is_notable_port & ~pl.col("is_p2p"))

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        return self._concluded(activities, pl.lit(True))

    def summary(self, activity: Activity) -> str:
        return f"{activity.source} connected to {_ports(activity)}, which it never used before, on {activity.target}."


def _ports(new: Activity) -> str:
    return new.service if new["port"] and new["protocol"] else wording.counted(new["port_count"], "port")
