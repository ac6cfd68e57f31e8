"""One source tries many ports."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from flowwarden.detection.answers import Answers, answers_to
from flowwarden.detection.detector import Detector
from flowwarden.detection.incidents import INCIDENT, Distinct, Limits, describe, numbered, over_limits
from flowwarden.model.finding import Finding, Severity
from flowwarden.model.flow import UDP
from flowwarden.model.wording import counted

_TRACEROUTE_PORTS = (33434, 33534)
_WIDE_SCAN_PORTS = 100
_OPEN_PORTS_SHOWN = 10


@dataclass(frozen=True)
class PortScan(Detector):
    name = "port_scan"

    # Different ports that one source tries in vain.
    ports: Limits = Limits(minute=10, hour=15, day=20)

    def judge(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        port = pl.col("dst_port")
        is_traceroute = (pl.col("protocol") == UDP) & port.is_between(*_TRACEROUTE_PORTS)
        # An outsider's probes add up over all our hosts. Our own hosts are judged target by target,
        # because peer-to-peer programs also fail on many ports, though on one of each peer.
        is_inbound = ~pl.col("src_local") & pl.col("dst_local")
        keys = [pl.col("src_ip"), pl.col("dst_ip").hash() * ~is_inbound]
        scans = over_limits(
            contacts, keys, Distinct("dst_port"), self.ports, pl.col("is_probe"), port > 0, ~is_traceroute
        )
        if scans.is_empty():
            return
        scans = numbered(scans, ["src_ip"])
        answers = answers_to(scans, contacts, ["src_ip", "dst_ip"], "dst_port")
        for scan in describe(scans, ["src_ip"], "ports"):
            answered = answers.get(scan[INCIDENT], Answers())
            found = [number for number in answered.values if number]
            severity = Severity.LOW
            if scan["src_local"]:
                severity = Severity.HIGH if scan["ports"] >= _WIDE_SCAN_PORTS else Severity.MEDIUM
            yield scan.finding(
                "port_scan",
                severity,
                f"{scan.source} tried {counted(scan['ports'], 'port')} on {scan.target} in {scan.lasted}"
                + (f"; {len(found):,} answered." if found else "."),
                ("T1046", "Network Service Discovery") if scan["src_local"] else ("T1595", "Active Scanning"),
                scan.against_limits("ports"),
                handshakes=answered.handshakes,
                open_ports=found[:_OPEN_PORTS_SHOWN],
                new_ports=scan["growth"],
            )
