"""Far more attempts or packets than a service could want, from one source or from many."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from flowwarden.detection.census import Census
from flowwarden.detection.contacts import FIRST, MAXIMA, SUMS, failed
from flowwarden.detection.detector import Detector
from flowwarden.detection.incidents import INCIDENT, Incident, describe, numbered
from flowwarden.model.finding import Finding, Severity
from flowwarden.model.flow import TCP
from flowwarden.tables.keys import hash_of, reaching

# A scan touches each port once or twice, however fast it is.
_FEWEST_HITS_A_PORT = 5
_FUTILE_SHARE = 0.8
_FEWEST_REFLECTORS = 10
# Logs, metrics and media stream one way inside a network.
_INTERNAL_STREAM_FACTOR = 20
_SEVERE_FACTOR = 10
_QUIET_MINUTES = 60
_PAIR = ["src_ip", "dst_ip"]
_futile = failed + pl.col("empty")
_trouble = _futile + pl.col("one_way_packets") + pl.col("stray_packets")
_is_stray = pl.col("stray_packets") > 0
_reflects = (_is_stray & hash_of([*_PAIR, "minute", _is_stray]).is_first_distinct()).cast(pl.UInt32)


@dataclass(frozen=True)
class Flood(Detector):
    name = "flood"

    # Connections to one host in a minute that fail or stay empty.
    futile_connections: int = 1000
    # TCP connections in a minute from one outside source, even if they are served.
    connections: int = 3000
    # Packets to one host in a minute that get no answer.
    packets: int = 10_000
    # The rate that they must also reach while they last.
    packets_per_s: int = 500

    def censuses(self) -> list[Census]:
        least = min(self.futile_connections, self.packets)
        return [Census("is_pressed", hash_of(["dst_ip", "minute"]), _trouble > 0, _trouble.sum(), least)]

    def judge(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        return self._findings(self._alone(contacts), _PAIR)

    def shortlist(self, contacts: pl.DataFrame) -> pl.DataFrame:
        """A million sources would not fit in one part, so they are added up here, where each is whole."""
        if (pressed := contacts.filter("is_pressed")).is_empty():
            return pressed
        if len(alone := self._alone(pressed)):
            pressed = pressed.join(alone, on=[*_PAIR, "minute"], how="anti")
        pressed = numbered(pressed.with_columns(is_trouble=_trouble > 0), [*_PAIR, "is_trouble"], _QUIET_MINUTES)
        return _added_up(
            pressed.with_columns(sources=pl.col(INCIDENT).diff().ne_missing(0).cast(pl.UInt32), reflectors=_reflects)
        )

    def judge_targets(self, shortlisted: pl.DataFrame) -> Iterator[Finding]:
        # Ordinary clients of a flooded host are no part of the flood.
        together = self._flooding(_added_up(shortlisted), ["dst_ip"]).filter("is_trouble")
        return self._findings(together, ["dst_ip"])

    def _alone(self, contacts: pl.DataFrame) -> pl.DataFrame:
        load, least = (
            pl.col("connections") + pl.col("one_way_packets"),
            min(self.futile_connections, self.connections, self.packets),
        )
        key = hash_of([*_PAIR, "minute"])
        # Only a source with that much load in all can have it in one minute.
        busy = reaching(reaching(contacts, pl.col("src_ip").hash(), load, least), key, load, least)
        return self._flooding(busy.with_columns(reflectors=0), _PAIR) if len(busy) else busy

    def _findings(self, rows: pl.DataFrame, keys: list[str]) -> Iterator[Finding]:
        mostly_inside = 2 * pl.col("flows").filter("src_local").sum() > pl.sum("flows")
        for flood in describe(numbered(rows, keys, _QUIET_MINUTES), keys, mostly_inside=mostly_inside):
            yield self._finding(Incident(flood.facts | {"src_local": flood["mostly_inside"]}))

    def _flooding(self, rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
        c = pl.col
        is_internal = (c("src_local") & c("dst_local") & (c("protocol") != TCP)).all()
        reflected = pl.when(c("reflectors").sum() >= _FEWEST_REFLECTORS)
        stray = reflected.then(c("stray_packets").filter(~c("src_local")).sum()).otherwise(0)
        is_served = ~c("src_local") & (c("protocol") == TCP) & ("src_ip" in keys)
        minutes = rows.group_by(*keys, "minute").agg(
            peak_futile=_futile.sum(),
            peak_connections=c("connections").filter(is_served).sum(),
            peak_packets=c("one_way_packets").sum() + stray,
            peak_rate=c("one_way_packets_per_s").sum() + stray // 60,
            all_connections=c("connections").sum(),
            hit_ports=c("dst_port").filter(c("connections") + c("one_way_packets") > 0).n_unique(),
            factor=pl.when(is_internal).then(_INTERNAL_STREAM_FACTOR).otherwise(1),
        )
        spread = c("hit_ports") * _FEWEST_HITS_A_PORT
        flooded = minutes.filter(
            (c("peak_futile") >= spread.clip(self.futile_connections))
            & (c("peak_futile") >= _FUTILE_SHARE * c("all_connections"))
            | (c("peak_connections") >= spread.clip(self.connections))
            | (c("peak_packets") >= spread.clip(self.packets)) & (c("peak_rate") >= self.packets_per_s * c("factor"))
        )
        return rows.join(flooded, on=[*keys, "minute"])

    def _finding(self, flood: Incident) -> Finding:
        measured = {
            "futile connections in one minute": {
                "value": flood["peak_futile"],
                "threshold": self.futile_connections,
            },
            "connections in one minute": {"value": flood["peak_connections"], "threshold": self.connections},
            "unanswered packets in one minute": {"value": flood["peak_packets"], "threshold": self.packets},
        }
        unit, worst = max(measured.items(), key=lambda entry: entry[1]["value"] / entry[1]["threshold"])
        is_severe = flood["src_local"] or worst["value"] >= _SEVERE_FACTOR * worst["threshold"]
        service = f" on {flood.service}" if flood["protocol"] else ""
        return flood.finding(
            "flood",
            Severity.HIGH if is_severe else Severity.MEDIUM,
            f"{flood.source} flooded {flood.target}{service} for {flood.lasted}, with {worst['value']:,} {unit}.",
            ("T1498.001", "Direct Network Flood"),
            {name: entry for name, entry in measured.items() if entry["value"]},
        )


def _added_up(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each target, port and minute, which keeps the source that came first."""
    keys, first = ["dst_ip", "minute", "dst_port", "protocol", "src_local", "dst_local", "is_trouble"], pl.col(FIRST)
    earliest = pl.col("src_ip").filter(first == first.min()).min()
    return rows.group_by(keys).agg(earliest, first.min(), pl.max(*MAXIMA), pl.sum(*SUMS, "sources", "reflectors"))
