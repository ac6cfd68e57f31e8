"""One source tries one service on many hosts."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from flowwarden.detection.answers import Answers, answers_to
from flowwarden.detection.detector import Detector
from flowwarden.detection.incidents import INCIDENT, Distinct, Limits, combined, describe, numbered, over_limits
from flowwarden.model.finding import Finding, Severity
from flowwarden.model.wording import counted

_KEYS = ["src_ip", "protocol", "dst_port"]
_WIDE_SWEEP_HOSTS = 250
# A scanner that sweeps many ports has one finding, not one for each.
_MOST_FINDINGS_A_SOURCE = 3


@dataclass(frozen=True)
class HostSweep(Detector):
    name = "host_sweep"

    # Different hosts that one source tries in vain on one port.
    hosts: Limits = Limits(minute=15, hour=20, day=30)
    # The same for our hosts on the Internet, where clients of NTP pools and DNS also meet dead addresses.
    internet_hosts: Limits = Limits(minute=50, hour=100, day=500)
    # Of the Internet hosts that a source contacts on the port, the share that must have failed.
    internet_failed_share: float = 0.8

    def judge(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        hosts, is_probe = Distinct("dst_ip"), pl.col("is_probe")
        is_outbound = pl.col("src_local") & ~pl.col("dst_local")
        outbound = over_limits(
            contacts, _KEYS, hosts, self.internet_hosts, is_probe, is_outbound, ~pl.col("shares_files")
        )
        sweeps = combined(
            [
                over_limits(contacts, _KEYS, hosts, self.hosts, is_probe, ~is_outbound),
                self._mostly_failing(outbound, contacts),
            ]
        )
        if sweeps.is_empty():
            return
        is_broad = pl.struct("protocol", "dst_port").n_unique().over("src_ip") > _MOST_FINDINGS_A_SOURCE
        sweeps = sweeps.with_columns(
            swept=pl.when(~is_broad).then(pl.col("dst_port") + pl.col("protocol").cast(pl.Int32) * 2**16)
        )
        keys = ["src_ip", "swept"]
        sweeps = numbered(sweeps, keys)
        answers = answers_to(sweeps, contacts, _KEYS, "dst_ip")
        for sweep in describe(sweeps, keys, "targets"):
            answered = answers.get(sweep[INCIDENT], Answers())
            severity = Severity.LOW
            if sweep["src_local"]:
                severity = Severity.HIGH if sweep["targets"] >= _WIDE_SWEEP_HOSTS else Severity.MEDIUM
            service = sweep.service if sweep["ports"] == 1 else counted(sweep["ports"], "port")
            yield sweep.finding(
                "host_sweep",
                severity,
                f"{sweep.source} tried {service} on {sweep.target} in {sweep.lasted}"
                + (f"; {len(answered.values):,} answered." if answered.values else "."),
                ("T1018", "Remote System Discovery") if sweep["src_local"] else ("T1595.001", "Scanning IP Blocks"),
                sweep.against_limits("hosts"),
                handshakes=answered.handshakes,
                new_hosts=sweep["growth"],
            )

    def _mostly_failing(self, sweeps: pl.DataFrame, contacts: pl.DataFrame) -> pl.DataFrame:
        if sweeps.is_empty():
            return sweeps
        minute, hosts = pl.col("minute"), pl.col("dst_ip").n_unique()
        spans = sweeps.group_by(INCIDENT, *_KEYS).agg(begin=minute.min(), end=minute.max(), failing=hosts)
        kept = (
            contacts.filter(pl.col("connections") > 0)
            .join(spans, on=_KEYS)
            .filter(minute.is_between("begin", "end"))
            .group_by(INCIDENT)
            .agg(share=pl.first("failing") / hosts)
            .filter(pl.col("share") >= self.internet_failed_share)
        )
        return sweeps.join(kept, on=INCIDENT, how="semi")
