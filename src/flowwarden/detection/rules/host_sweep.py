"""One source tries one service on many hosts."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from flowwarden.detection.activity import Activity
from flowwarden.detection.answers import with_answers
from flowwarden.detection.detector import Detector
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.rule import Technique, raised
from flowwarden.detection.signals import signals_of, stacked
from flowwarden.detection.view import By, View
from flowwarden.detection.windows import Distinct, Limits, over_limits
from flowwarden.model.contact import DAY_US
from flowwarden.model.evidence import Evidence
from flowwarden.model.finding import LOW, MEDIUM
from flowwarden.model.wording import counted

_FROM_INSIDE, _FROM_OUTSIDE = (
    Technique("T1018", "Remote System Discovery"),
    Technique("T1595.001", "Scanning IP Blocks"),
)
_BY_SERVICE, _HOSTS = By.PORT | By.PROTOCOL, Distinct(By.PEER)
_WIDE_SWEEP_HOSTS = 250
# A scanner that sweeps many ports has one finding, not one for each.
_MAX_FINDINGS_A_SOURCE = 3
# The protocol above the port's 16 bits, as the keys of stored findings have them.
_swept = pl.when(~pl.col("is_broad")).then(pl.col("protocol").cast(pl.Int32) * 2**16 + pl.col("dst_port"))


@dataclass(frozen=True)
class HostSweep(Detector):
    name = kind = "host_sweep"

    # Different hosts that one source tries in vain on one port.
    hosts: Limits = Limits(minute=15, hour=20, day=30)
    # The same for our hosts on the Internet, where clients of NTP pools and DNS also meet dead addresses.
    internet_hosts: Limits = Limits(minute=50, hour=100, day=500)
    # Of the Internet hosts that a source contacts on the port, the share that must have failed.
    internet_failed_share: float = 0.8

    def judge(self, view: View) -> pl.DataFrame:
        is_probe, is_outbound = pl.col("is_probe"), pl.col("src_local") & ~pl.col("dst_local")
        outbound = over_limits(
            view, _BY_SERVICE, _HOSTS, self.internet_hosts, is_probe & is_outbound & ~pl.col("is_p2p")
        )
        others = over_limits(view, _BY_SERVICE, _HOSTS, self.hosts, is_probe & ~is_outbound)
        if not len(sweeps := Episodes.joined([others, self._mostly_failing(outbound)], _BY_SERVICE)):
            return stacked([])
        services = view.contacts.select("src_host", "dst_port", "protocol")[sweeps.first_rows]
        is_broad = pl.struct("protocol", "dst_port").n_unique().over("src_host") > _MAX_FINDINGS_A_SOURCE
        sweeps = sweeps.with_facts(is_broad=services.select(is_broad).to_series())
        broad = Episodes.joined([sweeps.keep(pl.col("is_broad"))], By.SUBJECT_ALONE)
        found = [signals_of(episodes, ["src_ip", _swept]) for episodes in (sweeps.keep(~pl.col("is_broad")), broad)]
        return with_answers(stacked(found), view, "ports")

    def _mostly_failing(self, sweeps: Episodes) -> Episodes:
        if not len(sweeps):
            return sweeps
        minute, hosts, keys = pl.col("minute"), pl.col("dst_host").n_unique(), ["src_host", "protocol", "dst_port"]
        spans = (
            sweeps.frame(*keys, "dst_host", minute)
            .group_by("episode", *keys)
            .agg(begin=minute.min(), end=minute.max(), failing=hosts)
        )
        kept = (
            sweeps.view.contacts.lazy()
            .filter(pl.col("connections") > 0)
            .join(spans.lazy(), on=keys)
            .filter(minute.is_between("begin", "end"))
            .group_by("episode")
            .agg(share=pl.first("failing") / hosts)
            .filter(pl.col("share") >= self.internet_failed_share)
        )
        return sweeps.keep(np.isin(np.arange(len(sweeps)), kept.collect(engine="in-memory")["episode"]))

    def without_overlaps(self, signals: pl.DataFrame) -> pl.DataFrame:
        """A sweep that turned out to be of many ports takes in that day's sweeps of single ones."""
        day = "src_ip", "key_scopes", pl.col("first_us") // DAY_US
        return signals.filter(pl.col("is_broad") | ~pl.col("is_broad").any().over(*day))

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        return activities.with_columns(
            level=pl.when("src_local").then(raised(MEDIUM, pl.col("target_count") >= _WIDE_SWEEP_HOSTS)).otherwise(LOW),
            technique=pl.when("src_local").then(_FROM_INSIDE.expression()).otherwise(_FROM_OUTSIDE.expression()),
        )

    def summary(self, activity: Activity) -> str:
        service = activity.service if activity["port_count"] == 1 else counted(activity["port_count"], "port")
        tried = f"{activity.source} tried {service} on {activity.target} in {activity.lasted}"
        return f"{tried}; {len(found):,} answered." if (found := activity.union("answering_hosts")) else f"{tried}."

    def evidence(self, activity: Activity) -> Evidence:
        return {"measured": activity.against_limits("hosts"), "new_hosts": activity.growth("targets", "new_peers")}
