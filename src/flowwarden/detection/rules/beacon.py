"""A host that keeps in touch with one peer across the perimeter: on a timer, by endless retries, or by never hanging up."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from flowwarden.context.services import HOUSEKEEPING_UDP_PORTS, USUAL_PORTS
from flowwarden.detection.activity import Activity
from flowwarden.detection.detector import Detector
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.rule import Surveyed, Technique, raised
from flowwarden.detection.signals import NO_SIGNALS, signals_of
from flowwarden.detection.timing import LATEST, at_log_window, has_whole_seconds, regularity, surprise
from flowwarden.detection.view import By, View
from flowwarden.model import wording
from flowwarden.model.contact import DAY_US, HOUR_US, failed, was_served
from flowwarden.model.evidence import Evidence, Measurement
from flowwarden.model.finding import LOW
from flowwarden.model.flow import TCP, UDP

CALLING_HOME = Technique("T1071", "Application Layer Protocol")
_MIN_PERIOD_S, _MIN_SPAN_MINUTES = 5, 5
# A timer this slow makes too few calls in two days to be sure of. From this many, the days are added up.
_SLOW_PERIOD_S, _MIN_SLOW_CALLS = 3600, 3
# Calls are alike if they are within this factor of the median size.
_SIZE_FACTOR, _ALIKE_SHARE = 1.5, 0.5
# A check-in is small. A poll that fetches more than this each time is doing work.
_CHECK_IN_BYTES = 10_000
_FAILING_SHARE = 0.5
# A peer that this many of our hosts use, and not one of them in vain, is infrastructure.
_COMMON_PEER_HOSTS = 3
# At a log window's period, only a caller with about one connection in each can be on a timer.
_MAX_CONNECTIONS_A_WINDOW = 1.2
# Briefer flows are not pieces of one session.
_MIN_PIECE_S = 600
_connections, _port, _is_tcp = pl.col("connections"), pl.col("dst_port"), pl.col("protocol") == TCP
_is_eligible = _is_tcp | ((pl.col("protocol") == UDP) & ~_port.is_in(HOUSEKEEPING_UDP_PORTS))
_is_odd = ~_port.is_in(USUAL_PORTS)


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
        # Outsiders' refused probes and guesses run on timers too, and have findings of their own.
        crosses = (pl.col("src_local") != pl.col("dst_local")) & (
            pl.col("src_local") | (was_served & ~pl.col("is_login"))
        )
        if not len(edges := self._candidates(Episodes.of(view, By.EDGE, crosses))):
            return NO_SIGNALS
        timing = regularity(edges)
        edges = edges.with_facts(
            **{name: edges.first(name) for name in ("src_local", "dst_port", "protocol")},
            **{name: edges.total(name) for name in ("connections", "received_bytes")},
            **_longest_sessions(edges),
            failures=edges.total(failed),
            failing_minutes=edges.total(failed > 0),
            gaps=edges.total(timing.gaps),
            on_time_gaps=edges.total(timing.on_time_gaps),
            period_s=timing.period_s,
            on_time_s=timing.on_time_s,
            gaps_s=timing.first_gaps_s,
            is_varied=edges.has_varied_source_ports(),
            has_whole_seconds=has_whole_seconds(edges),
            is_p2p=edges.total(~pl.col("is_p2p")) == 0,
        )
        patterns = {"is_timed": self._is_timed(), "is_retried": self._is_retried(), "is_held": self._is_held(view)}
        edges = edges.with_facts(**patterns).keep(pl.any_horizontal(*patterns))
        edges = edges.with_facts(is_timed=edges.facts["is_timed"] & _are_alike(edges)).keep(
            pl.any_horizontal(*patterns)
        )
        kept = [*patterns, "period_s", "gaps_s", "session_begin_us", "session_end_us", "is_p2p"]
        edges = edges.without_facts(*(name for name in edges.facts.columns if name not in kept))
        totals = {"gaps": timing.gaps, "on_time_gaps": timing.on_time_gaps}
        return signals_of(edges, ["src_ip", "dst_ip", "dst_port", "protocol"], totals)

    def _candidates(self, edges: Episodes) -> Episodes:
        """Those with enough calls, or a long one."""
        view, firsts = edges.view, edges.first_rows
        span_us = view.array("last_us")[edges.last_rows] - view.array("first_us")[firsts]
        min_calls = np.where(span_us >= _SLOW_PERIOD_S * 10**6, _MIN_SLOW_CALLS, min(self.surprise, self.retries))
        is_long = view.array("src_local")[firsts] & (edges.highest("held_s").to_numpy() >= _MIN_PIECE_S)
        edges = edges.keep((edges.total("connections").to_numpy() >= min_calls) | is_long)
        services = view.contacts[["dst_port", "protocol"]][edges.first_rows]
        return edges.keep(services.select(_is_eligible).to_series()).narrowed()

    def _is_timed(self) -> pl.Expr:
        c = pl.col
        is_slow = (c("period_s") >= _SLOW_PERIOD_S) & (c("on_time_gaps") >= _MIN_SLOW_CALLS - 1)
        return (
            (c("period_s") >= _MIN_PERIOD_S)
            & (c("on_time_s") >= 60 * _MIN_SPAN_MINUTES)
            & (c("on_time_gaps") >= self.on_time_share * c("gaps"))
            & (is_slow | (surprise(c("gaps"), c("on_time_gaps")) >= self.surprise))
            & (c("is_varied") | ~_is_tcp)
            & ~(at_log_window & (_connections > _MAX_CONNECTIONS_A_WINDOW * (c("gaps") + 1)))
        )

    def _is_retried(self) -> pl.Expr:
        keeps_failing = pl.col("failures") >= (_FAILING_SHARE * _connections).clip(self.retries)
        return pl.col("src_local") & _is_tcp & keeps_failing & (pl.col("failing_minutes") >= _MIN_SPAN_MINUTES)

    def _is_held(self, view: View) -> pl.Expr:
        begin_us, end_us = pl.col("session_begin_us"), pl.col("session_end_us")
        opened_out_of_view = (_connections == 0) & (pl.col("received_bytes") > 0) & (begin_us < view.start_us - DAY_US)
        was_open = (_connections > pl.col("failures")) | opened_out_of_view
        return pl.col("src_local") & was_open & (end_us - begin_us >= HOUR_US * self._session_hours())

    def _session_hours(self) -> pl.Expr:
        """Calls and games hold odd UDP ports for hours."""
        return pl.when(_is_odd & _is_tcp).then(self.odd_session_hours).otherwise(self.session_hours)

    def survey(self, view: View) -> pl.DataFrame:
        return view.pairs(view.array("src_local") & ~view.array("dst_local"), _is_eligible)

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
        is_odd = _is_odd & (is_timed | is_retried | _is_tcp) & is_small & (c("is_failing") | ~c("is_common_peer"))
        timer_strength = pl.max_horizontal(
            c("surprise").round(1) / self.surprise, c("on_time_share") / self.on_time_share
        )
        return (
            activities.with_columns(
                surprise=surprise(c("gaps"), c("on_time_gaps")),
                on_time_share=(c("on_time_gaps") / c("gaps")).round(3),
                failures=failed,
                held_hours=(c("held_s") / 3600).round(1),
                session_hours=self._session_hours(),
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


def _are_alike(edges: Episodes) -> pl.Series:
    sizes = edges.frame(
        size=pl.when(_connections > 0).then((pl.col("sent_bytes") + pl.col("received_bytes")) / _connections)
    )
    size = pl.col("size")
    share = size.is_between(size.median() / _SIZE_FACTOR, size.median() * _SIZE_FACTOR).mean()
    return (
        sizes.group_by("episode", maintain_order=True).agg(share.alias("share"))["share"].fill_null(0) >= _ALIKE_SHARE
    )


def _longest_sessions(edges: Episodes) -> dict[str, pl.Series]:
    """When each began and ended, or zeros. Logs may give a session in pieces, which overlap and share their source port."""
    begin_us, end_us, session = pl.col("session_begin_us"), pl.col("session_end_us"), ["episode", "first_src_port"]
    pieces = edges.frame("first_src_port", "held_s", "src_local", session_end_us=pl.col("end_us")).filter(
        "src_local", pl.col("held_s") >= _MIN_PIECE_S
    )
    if pieces.is_empty():
        return dict.fromkeys(["session_begin_us", "session_end_us"], pl.zeros(len(edges), pl.Int64, eager=True))
    longest = (
        pieces.lazy()
        .with_columns(session_begin_us=end_us - pl.col("held_s").cast(pl.Int64) * 10**6)
        .sort(*session, begin_us)
        .with_columns(number=(begin_us > end_us.cum_max().shift().over(session)).fill_null(True).cum_sum())
        .group_by("episode", "number")
        .agg(begin_us.min(), end_us.max())
        .sort(end_us - begin_us, end_us)
        .unique("episode", keep="last")
    )
    every = pl.LazyFrame({"episode": np.arange(len(edges), dtype=np.uint32)})
    return (
        every.join(longest, on="episode", how="left", maintain_order="left")
        .select(begin_us, end_us)
        .fill_null(0)
        .collect(engine="in-memory")
        .to_dict()
    )
