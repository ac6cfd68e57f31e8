"""One source tries many ports."""

from dataclasses import dataclass

import polars as pl

from flowwarden.detection.activity import Activity
from flowwarden.detection.answers import with_answers
from flowwarden.detection.detector import Detector
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.rule import Technique, raised
from flowwarden.detection.signals import signals_of
from flowwarden.detection.view import By, View
from flowwarden.detection.windows import Distinct, Limits, over_limits
from flowwarden.model.evidence import Evidence
from flowwarden.model.finding import LOW, MEDIUM
from flowwarden.model.flow import UDP
from flowwarden.model.wording import counted

_FROM_INSIDE, _FROM_OUTSIDE = Technique("T1046", "Network Service Discovery"), Technique("T1595", "Active Scanning")
_TRACEROUTE_PORTS = (33434, 33534)
_WIDE_SCAN_PORTS = 100
_OPEN_PORTS_SHOWN = 10


@dataclass(frozen=True)
class PortScan(Detector):
    name = kind = "port_scan"

    # Different ports that one source tries in vain.
    ports: Limits = Limits(minute=10, hour=15, day=20)

    def judge(self, view: View) -> pl.DataFrame:
        c = view.contacts
        is_traceroute = (
            (c.protocol == UDP) & (c.dst_port >= _TRACEROUTE_PORTS[0]) & (c.dst_port <= _TRACEROUTE_PORTS[1])
        )
        is_probe = c.is_probe & (c.dst_port > 0) & ~is_traceroute
        # An outsider's probes add up over all our hosts. Our own hosts are judged target by target,
        # because peer-to-peer programs also fail on many ports, though on one of each peer.
        is_inbound = ~c.src_local & c.dst_local
        scans = [
            over_limits(view, By.SUBJECT_ALONE, Distinct(By.PORT), self.ports, is_probe & is_inbound),
            over_limits(view, By.PEER, Distinct(By.PORT), self.ports, is_probe & ~is_inbound),
        ]
        return with_answers(signals_of(Episodes.joined(scans, By.SUBJECT_ALONE), ["src_ip"]), view, "targets")

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        return activities.with_columns(
            level=pl.when("src_local").then(raised(MEDIUM, pl.col("port_count") >= _WIDE_SCAN_PORTS)).otherwise(LOW),
            technique=pl.when("src_local").then(_FROM_INSIDE.expression()).otherwise(_FROM_OUTSIDE.expression()),
        )

    def summary(self, activity: Activity) -> str:
        tried = f"{activity.source} tried {counted(activity['port_count'], 'port')} on {activity.target} in {activity.lasted}"
        return f"{tried}; {len(found):,} answered." if (found := _open_ports(activity)) else f"{tried}."

    def evidence(self, activity: Activity) -> Evidence:
        return {
            "measured": activity.against_limits("ports"),
            "open_ports": _open_ports(activity)[:_OPEN_PORTS_SHOWN],
            "new_ports": activity.growth("ports", "new_ports"),
        }


def _open_ports(scan: Activity) -> list[int]:
    return [port for port in scan.union("open_ports") if port]
