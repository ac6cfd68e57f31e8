"""Far more attempts or packets than a service could want, from one source or from many."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from flowwarden.detection.activity import Activity
from flowwarden.detection.contacts import Contacts
from flowwarden.detection.detector import Detector
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.rule import NOTHING, Revisit, Surveyed, Technique, raised
from flowwarden.detection.signals import NO_SIGNALS, signals_of
from flowwarden.detection.view import By, View
from flowwarden.detection.windows import Limits, over_limits
from flowwarden.kernels import Array, kernel
from flowwarden.model.contact import AMOUNTS, COUNTS, MAXIMA, MINUTE_US, failed_or_empty
from flowwarden.model.evidence import Evidence, Measurement
from flowwarden.model.finding import MEDIUM
from flowwarden.model.flow import TCP
from flowwarden.model.hosts import BUCKETS

_TECHNIQUE = Technique("T1498.001", "Direct Network Flood")
# A scan touches each port once or twice, however fast it is.
_MIN_HITS_A_PORT = 5
_FAILED_SHARE = 0.8
_MIN_REFLECTORS = 10
# Logs, metrics and media stream one way inside a network.
_INTERNAL_STREAM_FACTOR = 20
_SEVERE_FACTOR = 10
# Each target's load in a minute is added up in one of this many cells. Where two share a cell, we look more closely in vain.
_CELLS = 2**18
# A load of 1 reaches a limit. Shares leave out their lightest cells, which over two minutes may hide some of it.
_HIDDEN_LOAD = 0.4
_MIN_SURVEYED_LOAD, _FULL_LOAD = _HIDDEN_LOAD / 2 / BUCKETS, 1 - _HIDDEN_LOAD
_PEAKS = ["max_failed", "max_connections", "max_packets"]


@dataclass(frozen=True)
class Flood(Detector):
    name = kind = "flood"
    quiet_minutes = 60

    # Connections to one host in a minute that fail or stay empty.
    futile_connections: int = 1000
    # TCP connections in a minute from one outside source, even if they are served.
    connections: int = 3000
    # Packets to one host in a minute that get no answer.
    packets: int = 10_000
    # The rate that they must also reach while they last.
    packets_per_s: int = 500

    def judge(self, view: View) -> pl.DataFrame:
        return self._signals(self._from_one_source(view), By.PEER, ["src_ip", "dst_ip"])

    def _from_one_source(self, view: View) -> View:
        """The contacts of the minutes in which one source flooded one target."""
        c = view.contacts
        load = np.maximum(c.one_way_packets, np.where(c.src_local, c.failed_or_empty, c.connections))
        lowest = min(self.futile_connections, self.connections, self.packets)
        is_busy = view.subject_totals(load) >= lowest
        # A minute's load may lie in two contacts, of which one then has half.
        pairs = over_limits(view, By.PEER, load, Limits(minute=max(lowest // 2, 1)), is_busy)
        # A scan is as fast, but spreads over ports.
        pairs = pairs.keep(pairs.highest(load) >= _MIN_HITS_A_PORT / 2)
        if not len(busy := view.take(np.sort(pairs.rows))):
            return busy
        flooding = self._flooding(busy.contacts.frame().with_columns(reflectors=0), ["src_host", "dst_host"])
        return replace(view, contacts=Contacts.of(flooding))

    def survey(self, view: View) -> pl.DataFrame:
        c, loads = view.contacts, np.zeros(_CELLS)
        columns = _cells(view), c.failed_or_empty, c.one_way_packets, c.stray_packets
        _add_loads(*columns, 1 / self.futile_connections, 1 / self.packets, loads)
        filled = np.flatnonzero(loads >= _MIN_SURVEYED_LOAD)
        return pl.DataFrame({"cell": filled, "load": loads[filled]})

    def judge_targets(self, surveyed: Surveyed, revisit: Revisit) -> pl.DataFrame:
        loads = np.bincount(surveyed.today["cell"].to_numpy(), surveyed.today["load"].to_numpy(), _CELLS)
        if 2 * loads.max() < _FULL_LOAD:
            return NO_SIGNALS
        # A flood may reach over into the minute before or after.
        is_pressed = loads + np.maximum(np.roll(loads, 1), np.roll(loads, -1)) >= _FULL_LOAD
        if not is_pressed.any() or (rows := revisit(partial(self._shortlist, is_pressed))).is_empty():
            return NO_SIGNALS
        # Ordinary clients of a flooded host are no part of the flood.
        flooding = self._flooding(_added_up(rows), ["dst_ip", "dst_scope"]).filter("is_load")
        return self._signals(View.of_named(surveyed.day, flooding, "dst"), By.SUBJECT_ALONE, ["dst_ip"])

    def _shortlist(self, is_pressed: Array, view: View) -> pl.DataFrame:
        """A million sources would not fit in one place, so they are added up here, where each is whole."""
        if not len(view := view.where(is_pressed[_cells(view)])):
            return NOTHING
        if len(alone := self._from_one_source(view)):
            pair_minute = ["src_host", "dst_host", "minute"]
            rows = view.contacts.frame(*pair_minute).with_row_index()
            view = view.take(
                np.sort(rows.join(alone.contacts.frame(*pair_minute), on=pair_minute, how="anti")["index"])
            )
        c = view.contacts
        is_load = c.failed_or_empty + c.one_way_packets + c.stray_packets > 0
        new_sources, reflectors = np.zeros((2, len(view)), np.uint32)
        new_sources[Episodes.of(view, By.PEER, is_load, self.quiet_minutes).first_rows] = 1
        reflectors[Episodes.of(view, By.PEER, c.stray_packets > 0, quiet_minutes=0).first_rows] = 1
        return _added_up(view.with_columns(is_load=is_load, new_sources=new_sources, reflectors=reflectors).named())

    def _flooding(self, rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
        c = pl.col

        def total(amount: pl.Expr) -> pl.Expr:
            return (amount * c("weight")).sum().round().cast(pl.Int64)

        is_internal = (c("src_local") & c("dst_local") & (c("protocol") != TCP)).all()
        reflected = pl.when(c("reflectors").sum() >= _MIN_REFLECTORS)
        stray = reflected.then(c("stray_packets").filter(~c("src_local"), c("is_whole")).sum()).otherwise(0)
        is_served = ~c("src_local") & (c("protocol") == TCP) & ("src_host" in keys)
        spread = c("hit_ports") * _MIN_HITS_A_PORT
        windows = _in_windows(rows.with_row_index())
        flooded = (
            windows.group_by(*keys, "window")
            .agg(
                "index",
                max_failed=total(failed_or_empty),
                max_connections=total(pl.when(is_served).then("connections")),
                max_packets=total(c("one_way_packets")) + stray,
                rate=total(c("one_way_packets_per_s")) + stray // 60,
                all_connections=total(c("connections")),
                hit_ports=c("dst_port").filter(c("connections") + c("one_way_packets") > 0).n_unique(),
                factor=pl.when(is_internal).then(_INTERNAL_STREAM_FACTOR).otherwise(1),
            )
            .filter(
                (c("max_failed") >= spread.clip(self.futile_connections))
                & (c("max_failed") >= _FAILED_SHARE * c("all_connections"))
                | (c("max_connections") >= spread.clip(self.connections))
                | (c("max_packets") >= spread.clip(self.packets)) & (c("rate") >= self.packets_per_s * c("factor"))
            )
        )
        peaks = (
            flooded.select("index", *_PEAKS)
            .explode("index")
            .group_by("index")
            .max()
            .sort("index")
            .collect(engine="in-memory")
        )
        return rows[peaks["index"]].with_columns(peaks.drop("index"))

    def _signals(self, view: View, by: By, key: list[str]) -> pl.DataFrame:
        if not len(floods := Episodes.of(view, by, quiet_minutes=self.quiet_minutes)):
            return NO_SIGNALS
        floods = floods.with_facts(**{name: floods.highest(view.contacts[name]) for name in _PEAKS})
        totals = {
            "inside_flows": np.where(view.contacts.src_local, view.contacts.flows, 0),
            "new_sources": np.zeros(len(view), np.uint32) if by == By.PEER else view.contacts.new_sources,
        }
        return signals_of(floods, key, totals)

    def merged_facts(self) -> dict[str, pl.Expr]:
        return {
            **{name: pl.max(name) for name in _PEAKS},
            "src_local": 2 * pl.sum("inside_flows") > pl.sum("flows"),
            "source_count": pl.sum("new_sources").clip(1),
        }

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        limits = self.futile_connections, self.connections, self.packets
        strength = pl.max_horizontal(pl.col(name) / limit for name, limit in zip(_PEAKS, limits, strict=True))
        level = raised(MEDIUM, pl.col("src_local") | (strength >= _SEVERE_FACTOR))
        return activities.with_columns(level=level, strength=strength, technique=_TECHNIQUE.expression())

    def summary(self, activity: Activity) -> str:
        unit, worst = max(self._measured(activity).items(), key=lambda entry: entry[1]["value"] / entry[1]["threshold"])
        service = f" on {activity.service}" if activity["protocol"] else ""
        return f"{activity.source} flooded {activity.target}{service} for {activity.lasted}, with {worst['value']:,} {unit}."

    def evidence(self, activity: Activity) -> Evidence:
        return {"measured": self._measured(activity)}

    def _measured(self, flood: Activity) -> dict[str, Measurement]:
        measured: dict[str, Measurement] = {
            "futile connections in one minute": {"value": flood["max_failed"], "threshold": self.futile_connections},
            "connections in one minute": {"value": flood["max_connections"], "threshold": self.connections},
            "unanswered packets in one minute": {"value": flood["max_packets"], "threshold": self.packets},
        }
        return {name: entry for name, entry in measured.items() if entry["value"]}


def _cells(view: View) -> Array:
    """A target's successive minutes have successive cells."""
    targets = view.hosts.listed["hash"][pl.Series(view.contacts.dst_host)].to_numpy()
    return ((targets + view.contacts.minute) & (_CELLS - 1)).view(np.int64)


@kernel
def _add_loads(
    cells: Array, futile: Array, one_way: Array, stray: Array, a_connection: float, a_packet: float, loads: Array
) -> None:
    for row in range(len(cells)):
        loads[np.uint64(cells[row])] += futile[row] * a_connection + (one_way[row] + stray[row]) * a_packet


def _in_windows(rows: pl.DataFrame) -> pl.LazyFrame:
    """Windows of a minute begin every half minute. A contact is in its own minute's, and by its `weight` in the two beside it."""
    seconds, minute = pl.col("seconds"), pl.col("minute").cast(pl.Int64)
    late_seconds = (seconds // 2**30).bitwise_count_ones() / seconds.bitwise_count_ones()
    late = (
        pl.when(seconds > 0)
        .then(late_seconds)
        .when(pl.col("first_us") % MINUTE_US >= MINUTE_US / 2)
        .then(1)
        .otherwise(0)
    )
    # A log that stamps ten minutes alike does not show that they were one.
    scale = 60 / pl.col("resolution_s").clip(60)
    shares = {-1: 1 - late, 0: pl.lit(1.0), 1: late}
    return pl.concat(
        rows.lazy().with_columns(window=2 * minute + shift, weight=share * scale, is_whole=shift == 0)
        for shift, share in shares.items()
    ).filter(pl.col("weight") > 0)


def _added_up(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each target, port and minute, which keeps the source that came first."""
    keys = ["dst_ip", "dst_scope", "minute", "dst_port", "protocol", "src_local", "dst_local", "is_load"]
    earliest = (
        pl.col("src_ip", "src_scope", "first_us", "first_src_port").sort_by("first_us", "src_ip", "src_scope").first()
    )
    return rows.group_by(keys).agg(
        earliest,
        pl.max("last_us", *MAXIMA),
        pl.sum(*COUNTS, *AMOUNTS, "new_sources", "reflectors"),
        pl.col("seconds").bitwise_or(),
    )
