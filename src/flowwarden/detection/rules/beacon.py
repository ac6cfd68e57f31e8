"""A host that keeps in touch with one peer across the perimeter: on a timer, by endless retries, or by never hanging up."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from flowwarden.context.services import HOUSEKEEPING_UDP_PORTS, IS_USUAL_PORT, USUAL_PORTS, port_table
from flowwarden.detection.activity import Activity
from flowwarden.detection.contacts import Contacts
from flowwarden.detection.detector import Detector
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.rule import Surveyed, Technique, raised
from flowwarden.detection.sessions import MIN_PIECE_S, longest_sessions
from flowwarden.detection.signals import NO_SIGNALS, signals_of
from flowwarden.detection.timing import LATEST, Regularity, at_log_window, regularity, sorted_within, surprise
from flowwarden.detection.view import By, View
from flowwarden.kernels import Array
from flowwarden.model import wording
from flowwarden.model.contact import DAY_US, HOUR_US, failed
from flowwarden.model.evidence import Evidence, Measurement
from flowwarden.model.finding import LOW
from flowwarden.model.flow import TCP, UDP

CALLING_HOME = Technique("T1071", "Application Layer Protocol")
_MIN_PERIOD_S, _MIN_SPAN_MINUTES = 5, 5
# A timer this slow makes too few calls in two days to be sure of. From this many, the days are added up.
_SLOW_PERIOD_S, _MIN_SLOW_CALLS = 3600, 3
# A check-in is small. A poll that fetches more than this each time is doing work.
_CHECK_IN_BYTES = 10_000
_FAILING_SHARE = 0.5
# A peer that this many of our hosts use, and not one of them in vain, is infrastructure.
_COMMON_PEER_HOSTS = 3
# At a log window's period, only a caller with about one connection in each can be on a timer.
_MAX_CONNECTIONS_A_WINDOW = 1.2
# Calls are alike if they are within this factor of the median size.
_SIZE_FACTOR, _ALIKE_SHARE = 1.5, 0.5
_IS_HOUSEKEEPING_PORT = port_table(HOUSEKEEPING_UDP_PORTS)
_connections = pl.col("connections")


@dataclass(frozen=True)
class Beacon(Detector):
    name = kind = "beacon"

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

    def judge(self, view: View) -> pl.DataFrame:
        c = view.contacts
        # Outsiders' refused probes and guesses run on timers too, and have findings of their own.
        crosses = c.is_outbound | (c.dst_local & ~c.src_local & c.was_served & ~c.is_login)
        if not len(edges := self._candidates(Episodes.of(view, By.EDGE, crosses))):
            return NO_SIGNALS
        timing, (begin_us, end_us) = regularity(edges), longest_sessions(edges)
        patterns = {
            "is_timed": self._is_timed(edges, timing),
            "is_retried": self._is_retried(edges),
            "is_held": self._is_held(edges, begin_us, end_us),
        }
        edges = edges.with_facts(
            **patterns,
            period_s=timing.period_s,
            gaps_s=timing.first_gaps_s,
            session_begin_us=begin_us,
            session_end_us=end_us,
            is_p2p=edges.total(~edges.view.contacts.is_p2p) == 0,
        )
        beacons = edges.keep(np.logical_or.reduce([*patterns.values()]))
        return signals_of(
            beacons,
            ["src_ip", "dst_ip", "dst_port", "protocol"],
            {"gaps": timing.gaps, "on_time_gaps": timing.on_time_gaps},
        )

    def _candidates(self, edges: Episodes) -> Episodes:
        """Those with enough calls, or a long one."""
        c, firsts = edges.view.contacts, edges.view.contacts.take(edges.first_rows)
        span_us = c.last_us[edges.last_rows] - firsts.first_us
        min_calls = np.where(span_us >= _SLOW_PERIOD_S * 10**6, _MIN_SLOW_CALLS, min(self.surprise, self.retries))
        is_long = firsts.src_local & (edges.highest(c.held_s) >= MIN_PIECE_S)
        return edges.keep(_is_eligible(firsts) & ((edges.total(c.connections) >= min_calls) | is_long)).narrowed()

    def _is_timed(self, edges: Episodes, timing: Regularity) -> Array:
        c, period_s = edges.view.contacts, timing.period_s
        gaps, on_time_gaps = edges.total(timing.gaps), edges.total(timing.on_time_gaps)
        is_slow = (period_s >= _SLOW_PERIOD_S) & (on_time_gaps >= _MIN_SLOW_CALLS - 1)
        is_timed = (
            (period_s >= _MIN_PERIOD_S)
            & (timing.on_time_s >= 60 * _MIN_SPAN_MINUTES)
            & (on_time_gaps >= self.on_time_share * gaps)
            & (is_slow | (surprise(gaps, on_time_gaps) >= self.surprise))
            & (edges.has_varied_source_ports() | (c.protocol[edges.first_rows] == UDP))
            & ~(at_log_window(edges, period_s) & (edges.total(c.connections) > _MAX_CONNECTIONS_A_WINDOW * (gaps + 1)))
        )
        is_timed[is_timed] = _are_alike(edges.keep(is_timed))
        return is_timed

    def _is_retried(self, edges: Episodes) -> Array:
        c, firsts = edges.view.contacts, edges.view.contacts.take(edges.first_rows)
        keeps_failing = edges.total(c.failed) >= np.maximum(_FAILING_SHARE * edges.total(c.connections), self.retries)
        return (
            firsts.src_local
            & (firsts.protocol == TCP)
            & keeps_failing
            & (edges.total(c.failed > 0) >= _MIN_SPAN_MINUTES)
        )

    def _is_held(self, edges: Episodes, begin_us: Array, end_us: Array) -> Array:
        c, firsts = edges.view.contacts, edges.view.contacts.take(edges.first_rows)
        connections, began_earlier = edges.total(c.connections), begin_us < edges.view.start_us - DAY_US
        opened_out_of_view = (connections == 0) & (edges.total(c.received_bytes) > 0) & began_earlier
        was_open = (connections > edges.total(c.failed)) | opened_out_of_view
        return firsts.src_local & was_open & (end_us - begin_us >= HOUR_US * self._session_hours(firsts))

    def _session_hours(self, services: Contacts) -> Array:
        """Calls and games hold odd UDP ports for hours."""
        is_odd = ~IS_USUAL_PORT[services.dst_port] & (services.protocol == TCP)
        return np.where(is_odd, self.odd_session_hours, self.session_hours)

    def survey(self, view: View) -> pl.DataFrame:
        outbound = view.where(view.contacts.is_outbound)
        return outbound.where(_is_eligible(outbound.contacts)).pairs()

    def in_context(self, signals: pl.DataFrame, surveyed: Surveyed) -> pl.DataFrame:
        callers = surveyed.both.filter(pl.col("dst_ip").is_in(signals["dst_ip"].implode())).unique()
        common = callers.filter(pl.len().over("dst_ip") >= _COMMON_PEER_HOSTS)["dst_ip"]
        return signals.with_columns(is_common_peer=pl.col("dst_ip").is_in(common.implode()))

    def merged_facts(self) -> dict[str, pl.Expr]:
        c, is_timed = pl.col, pl.col("is_timed")
        longest_us = (c("session_end_us") - c("session_begin_us")).max()
        whole_us = c("session_end_us").max() - c("session_begin_us").filter(c("session_end_us") > 0).min()
        return {
            **{name: c(name).filter(is_timed).sum() for name in ("gaps", "on_time_gaps")},
            **{name: c(name).any() for name in ("is_retried", "is_held", "is_common_peer")},
            "is_p2p": pl.all("is_p2p"),
            "period_s": c("period_s").filter(is_timed).last(),
            "shortest_period_s": c("period_s").filter(is_timed).min(),
            "longest_period_s": c("period_s").filter(is_timed).max(),
            "held_s": pl.when(_connections.sum() == 1).then(whole_us).otherwise(longest_us) // 10**6,
        }

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        c, is_timed, is_retried = pl.col, pl.col("is_timed"), pl.col("is_retried")
        # A few slow calls look regular by chance on some days, but not with one period.
        is_steady = (c("shortest_period_s") < _SLOW_PERIOD_S) | (
            c("longest_period_s") <= LATEST * c("shortest_period_s")
        )
        is_suspect = c("src_local") & ~c("is_p2p")
        is_small = ~is_timed | (c("received_bytes") <= _CHECK_IN_BYTES * _connections)
        is_odd = (
            ~c("dst_port").is_in(USUAL_PORTS)
            & (is_timed | is_retried | (c("protocol") == TCP))
            & is_small
            & (c("is_failing") | ~c("is_common_peer"))
        )
        timer_strength = pl.max_horizontal(
            c("surprise").round(1) / self.surprise, c("on_time_share") / self.on_time_share
        )
        return (
            activities.with_columns(
                surprise=surprise(activities["gaps"].to_numpy(), activities["on_time_gaps"].to_numpy()),
                on_time_share=(c("on_time_gaps") / c("gaps")).round(3),
                failures=failed,
                held_hours=(c("held_s") / 3600).round(1),
                session_hours=self._session_hours(Contacts.of(activities)),
                is_failing=is_suspect & (failed >= (_FAILING_SHARE * _connections).clip(2)),
            )
            .with_columns(is_timed=((c("surprise") >= self.surprise) & is_steady).fill_null(False))
            .filter(is_timed | is_retried | c("is_held"))
            .with_columns(is_odd=is_suspect & is_odd)
            .with_columns(
                level=raised(LOW, c("is_failing"), c("is_odd")),
                technique=CALLING_HOME.expression(),
                strength=pl.when(is_timed)
                .then(timer_strength)
                .when(is_retried)
                .then(c("failures") / self.retries)
                .otherwise(c("held_hours") / c("session_hours")),
            )
        )

    def summary(self, activity: Activity) -> str:
        peer = wording.endpoint(activity["target"], activity["port"])
        if activity["is_timed"]:
            did = f"called {peer} about every {wording.duration(activity['period_s'])}, {activity['gaps'] + 1:,} times in {activity.lasted}"
        elif activity["is_retried"]:
            did = f"kept trying {peer}, {activity['connections']:,} times in {activity.lasted}"
        else:
            did = f"held one session with {peer} for {wording.duration(activity['held_s'])}"
        return (
            f"{activity.source} {did}; {' and '.join(signs)}."
            if (signs := _signs(activity))
            else f"{activity.source} {did}."
        )

    def evidence(self, activity: Activity) -> Evidence:
        evidence: Evidence = {"measured": self._measured(activity), "further_signs": _signs(activity)}
        if activity["is_timed"]:
            shown = ([gap_s for gap_s in one["gaps_s"] if gap_s] for one in activity.signals if one["is_timed"])
            evidence |= {"period_s": activity["period_s"], "gaps_s": max(shown, key=len)}
        return evidence

    def _measured(self, activity: Activity) -> dict[str, Measurement]:
        if activity["is_timed"]:
            return {
                "surprise of the timing": {"value": round(activity["surprise"], 1), "threshold": self.surprise},
                "share of gaps on time": {"value": activity["on_time_share"], "threshold": self.on_time_share},
            }
        if activity["is_retried"]:
            return {"failed attempts": {"value": activity["failures"], "threshold": self.retries}}
        return {"hours of one session": {"value": activity["held_hours"], "threshold": activity["session_hours"]}}


def _signs(beacon: Activity) -> list[str]:
    signs = {
        f"{beacon['failures']:,} attempts failed": beacon["is_failing"],
        "the port is an odd one": beacon["is_odd"],
    }
    return [sign for sign, is_shown in signs.items() if is_shown]


def _is_eligible(c: Contacts) -> Array:
    return (c.protocol == TCP) | ((c.protocol == UDP) & ~_IS_HOUSEKEEPING_PORT[c.dst_port])


def _are_alike(edges: Episodes) -> Array:
    """Each edge must have connections."""
    c = edges.view.contacts
    calls, counts = c.take(edges.rows[c.connections[edges.rows] > 0]), edges.total(c.connections > 0)
    bounds = np.append(0, np.cumsum(counts))
    sizes = sorted_within(((calls.sent_bytes + calls.received_bytes) // calls.connections).clip(0, 2**32 - 1), bounds)
    medians = np.repeat((sizes[bounds[:-1] + (counts - 1) // 2] + sizes[bounds[:-1] + counts // 2]) / 2, counts)
    alike = np.append(0, np.cumsum((sizes >= medians / _SIZE_FACTOR) & (sizes <= medians * _SIZE_FACTOR)))
    return np.diff(alike[bounds]) >= _ALIKE_SHARE * counts
