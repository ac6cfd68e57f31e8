"""A host that keeps in touch with one peer across the perimeter: on a timer, by endless retries, or by never hanging up."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from flowwarden.context.services import HOUSEKEEPING_UDP_PORTS, USUAL_PORTS
from flowwarden.detection.attempts import is_login
from flowwarden.detection.census import Census
from flowwarden.detection.contacts import FIRST, failed
from flowwarden.detection.detector import Detector
from flowwarden.detection.incidents import INCIDENT, Incident, describe, numbered, varied_source_ports
from flowwarden.detection.timing import at_log_window, regularity
from flowwarden.model import wording
from flowwarden.model.finding import Finding, Severity
from flowwarden.model.flow import TCP, UDP
from flowwarden.tables.keys import hash_of, reaching

_KEYS = ["src_ip", "dst_ip", "dst_port", "protocol"]
_SHORTEST_PERIOD_S, _SHORTEST_SPAN_MINUTES = 5, 5
# Calls are alike if they are within this factor of the median size.
_SIZE_FACTOR, _ALIKE_SHARE = 1.5, 0.5
# A check-in is small. A poll that fetches more than this each time is doing work.
_CHECK_IN_BYTES = 10_000
_FAILING_SHARE = 0.5
# A peer that this many of our hosts use, and not one of them in vain, is infrastructure.
_COMMON_PEER_HOSTS = 3
# At a log window's period, only a caller with about one connection in each can be on a timer.
_MOST_CONNECTIONS_A_WINDOW = 1.2
_connections, _port = pl.col("connections"), pl.col("dst_port")
_crosses = (pl.col("src_local") != pl.col("dst_local")) & (
    (pl.col("protocol") == TCP) | ((pl.col("protocol") == UDP) & ~_port.is_in(HOUSEKEEPING_UDP_PORTS))
)


@dataclass(frozen=True)
class Beacon(Detector):
    name = "beacon"

    # Of the gaps between calls, the share that must keep to the period.
    on_time_share: float = 0.7
    # Chance must give such timing less than once in e to this power.
    surprise: float = 10.0
    # Failed attempts to reach one peer, however irregular.
    retries: int = 50
    # How long one session may last on a usual port.
    session_hours: float = 4.0
    # And on an odd TCP port.
    odd_session_hours: float = 1.0

    def censuses(self) -> list[Census]:
        calls_out = pl.col("src_local") & _crosses
        return [Census("is_common_peer", pl.col("dst_ip"), calls_out, pl.n_unique("src_ip"), _COMMON_PEER_HOSTS)]

    def judge(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        # Outsiders' refused probes and guesses run on timers too, and have findings of their own.
        served = (_connections > failed + pl.col("empty")) & ~is_login
        shortest_s = 3600 * min(self.session_hours, self.odd_session_hours)
        least = min(self.surprise, self.retries)
        calls = _connections + (pl.col("held_s") >= shortest_s) * least
        rows = reaching(contacts.filter(_crosses, pl.col("src_local") | served), hash_of(_KEYS), calls, least)
        if rows.is_empty():
            return
        rows = numbered(rows, _KEYS)
        patterns = self._patterns(rows)
        rows = rows.join(patterns.drop("gaps_s"), on=INCIDENT, maintain_order="left")
        gaps = dict(patterns.select(INCIDENT, "gaps_s").iter_rows())
        facts = "period_s on_time_share surprise calls is_timed is_retried is_common_peer".split()
        firsts = {name: pl.first(name) for name in facts}
        for incident in describe(rows, _KEYS, shares_files=pl.all("shares_files"), **firsts):
            yield self._finding(incident, gaps[incident[INCIDENT]])

    def _patterns(self, rows: pl.DataFrame) -> pl.DataFrame:
        c = pl.col
        size = ((c("sent_bytes") + c("received_bytes")) / _connections).filter(_connections > 0)
        totals = rows.group_by(INCIDENT).agg(
            c("src_local", "dst_port", "protocol").first(),
            _connections.sum(),
            c("held_s").max(),
            failures=failed.sum(),
            failing_minutes=(failed > 0).sum(),
            alike=size.is_between(size.median() / _SIZE_FACTOR, size.median() * _SIZE_FACTOR).mean(),
            varied=varied_source_ports(),
            whole_seconds=(c(FIRST) // 2**16 % 10**6 == 0).all(),
        )
        period_s = c("period_s")
        is_timed = (
            (period_s >= _SHORTEST_PERIOD_S)
            & (c("on_time_s") >= 60 * _SHORTEST_SPAN_MINUTES)
            & (c("on_time_share") >= self.on_time_share)
            & (c("surprise") >= self.surprise)
            & (c("alike") >= _ALIKE_SHARE)
            & (c("varied") | (c("protocol") == UDP))
            & ~(at_log_window & (_connections > _MOST_CONNECTIONS_A_WINDOW * c("calls")))
        )
        is_retried = (
            c("src_local")
            & (c("protocol") == TCP)
            & (c("failures") >= (_FAILING_SHARE * _connections).clip(self.retries))
            & (c("failing_minutes") >= _SHORTEST_SPAN_MINUTES)
        )
        is_odd = ~_port.is_in(USUAL_PORTS) & (c("protocol") == TCP)
        longest_h = pl.when(is_odd).then(self.odd_session_hours).otherwise(self.session_hours)
        is_held = c("src_local") & (c("held_s") >= 3600 * longest_h) & (_connections > c("failures"))
        return (
            totals.join(regularity(rows), on=INCIDENT, how="left")
            .with_columns(is_timed=is_timed.fill_null(False), is_retried=is_retried)
            .filter(c("is_timed") | c("is_retried") | is_held)
            .select(INCIDENT, "period_s", "on_time_share", "surprise", "calls", "gaps_s", "is_timed", "is_retried")
        )

    def _finding(self, beacon: Incident, gaps_s: list[int] | None) -> Finding:
        peer, failures = wording.endpoint(beacon["target"], beacon["port"]), beacon["refused"] + beacon["silent"]
        is_odd, is_small = beacon["port"] not in USUAL_PORTS, True
        if beacon["is_timed"]:
            summary = f"called {peer} about every {wording.duration(beacon['period_s'])}, {beacon['calls']:,} times in {beacon.lasted}"
            measured = {
                "surprise of the timing": {"value": round(beacon["surprise"], 1), "threshold": self.surprise},
                "share of gaps on time": {"value": round(beacon["on_time_share"], 3), "threshold": self.on_time_share},
            }
            is_small = beacon["received_bytes"] <= _CHECK_IN_BYTES * beacon["connections"]
        elif beacon["is_retried"]:
            summary = f"kept trying {peer}, {beacon['connections']:,} times in {beacon.lasted}"
            measured = {"failed attempts": {"value": failures, "threshold": self.retries}}
        else:
            summary = f"held one session with {peer} for {wording.duration(beacon['held_s'])}"
            # Calls and games hold odd UDP ports for hours.
            is_odd = is_odd and beacon["protocol"] == TCP
            hours = self.odd_session_hours if is_odd else self.session_hours
            measured = {"hours of one session": {"value": round(beacon["held_s"] / 3600, 1), "threshold": hours}}
        signs = []
        if beacon["src_local"] and not beacon["shares_files"]:
            if failures >= max(_FAILING_SHARE * beacon["connections"], 2):
                signs.append(f"{failures:,} attempts failed")
            if is_odd and is_small and (signs or not beacon["is_common_peer"]):
                signs.append("the port is an odd one")
        timing = {"period_s": beacon["period_s"], "gaps_s": gaps_s} if gaps_s else {}
        return beacon.finding(
            "beacon",
            Severity.LOW.shifted(len(signs)),
            f"{beacon.source} {summary}" + (f"; {' and '.join(signs)}." if signs else "."),
            ("T1071", "Application Layer Protocol"),
            measured,
            further_signs=signs,
            **timing,
        )
