"""One source tries one service on many hosts."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from flowwarden.detection.activity import Activity
from flowwarden.detection.answers import with_answers
from flowwarden.detection.detector import Detector
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.rule import Technique, raised
from flowwarden.detection.signals import NO_SIGNALS, signals_of, stacked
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
        c = view.contacts
        outbound = over_limits(view, _BY_SERVICE, _HOSTS, self.internet_hosts, c.is_probe & c.is_outbound & ~c.is_p2p)
        others = over_limits(view, _BY_SERVICE, _HOSTS, self.hosts, c.is_probe & ~c.is_outbound)
        if not len(sweeps := Episodes.joined([others, self._mostly_failing(outbound)], _BY_SERVICE)):
            return NO_SIGNALS
        services = c.take(sweeps.first_rows).frame("src_host", "dst_port", "protocol")
        service_counts = services.select(pl.struct("protocol", "dst_port").n_unique().over("src_host")).to_series()
        sweeps = sweeps.with_facts(is_broad=(is_broad := service_counts.to_numpy() > _MAX_FINDINGS_A_SOURCE))
        narrow, broad = sweeps.keep(~is_broad), Episodes.joined([sweeps.keep(is_broad)], By.SUBJECT_ALONE)
        return with_answers(
            stacked([signals_of(episodes, ["src_ip", _swept]) for episodes in (narrow, broad)]), view, "ports"
        )

    def _mostly_failing(self, sweeps: Episodes) -> Episodes:
        if not len(sweeps):
            return sweeps
        minute, hosts, keys = pl.col("minute"), pl.col("dst_host").n_unique(), ["src_host", "protocol", "dst_port"]
        spans = (
            sweeps.frame(*keys, "dst_host", "minute")
            .group_by("episode", *keys)
            .agg(begin=minute.min(), end=minute.max(), failing=hosts)
        )
        view = sweeps.view
        theirs = view.where(view.is_among(view.subjects[sweeps.first_rows]) & (view.contacts.connections > 0))
        kept = (
            theirs.contacts.frame(*keys, "dst_host", "minute")
            .lazy()
            .join(spans.lazy(), on=keys)
            .filter(minute.is_between("begin", "end"))
            .group_by("episode")
            .agg(share=pl.first("failing") / hosts)
            .filter(pl.col("share") >= self.internet_failed_share)
        )
        return sweeps.keep(np.isin(np.arange(len(sweeps)), kept.collect(engine="in-memory")["episode"]))

    def before_merging(self, signals: pl.DataFrame) -> pl.DataFrame:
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
