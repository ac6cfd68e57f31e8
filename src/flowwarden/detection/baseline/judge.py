"""Departures from a baseline, and what it changes in the other findings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from flowwarden.detection.baseline.habits import (
    HOURLY,
    first_networks,
    hour,
    hourly,
    merge_hours,
    serves_port,
    uses_port,
)
from flowwarden.detection.baseline.learn import is_notable_port, is_notable_service
from flowwarden.detection.baseline.model import Baseline, departures_from_usual
from flowwarden.detection.detector import findings_in
from flowwarden.detection.incidents import Incident, combined, describe, numbered
from flowwarden.model import wording
from flowwarden.model.addresses import format_addresses, network_of, parse_addresses
from flowwarden.model.finding import Finding, Severity
from flowwarden.tables.parts import Parts, gathered

KIND = "unusual_activity"
# More new ports than this on one host are one finding.
_MOST_FINDINGS_A_HOST = 3
_PORTS_SHOWN, _FEATURES_SHOWN = 20, 3
_UPLOAD_QUIET_MINUTES = 180
# A new peer says something only about a host that meets few: in a day of the training, and in the input now.
_FEW_NEW_NETWORKS = 6


class BaselineJudge:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._hosts = baseline.frames["hosts"]

    def judge(self, parts: Parts, others: list[Finding]) -> list[Finding]:
        """The other findings, weighed anew, and the departures."""
        findings = list(self._reweighed(others, parts))
        known = self._baseline.frames["services"].rename({"host": "dst_ip"})
        unknown = parts.then(lambda part: part.filter(serves_port).join(known, on=known.columns, how="anti"))
        findings += findings_in(unknown.regrouped(pl.col("dst_ip")), self._new_services)
        findings += findings_in(parts, self._new_destinations)
        if len(odd_hours := self._odd_hours(parts)):
            rows = parts.then(partial(_contacts_in, odd_hours)).regrouped(pl.col("host"))
            findings += findings_in(rows, partial(self._hour_findings, odd_hours))
        return findings

    def _new_services(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        for new in self._new_ports(contacts.filter(serves_port), "dst_ip", "services", is_notable_service):
            used = new["connections"] > new["refused"] + new["silent"] + new["empty"]
            summary = f"{new.target} answered on {_ports(new)}, where it never did before, for {new.source}."
            yield self._port_finding(new, "new service", summary, used)

    def _new_destinations(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        for new in self._new_ports(
            contacts.filter(uses_port), "src_ip", "ports", is_notable_port & ~pl.col("shares_files")
        ):
            summary = f"{new.source} connected to {_ports(new)}, which it never used before, on {new.target}."
            yield self._port_finding(new, "new destination port", summary, True)

    def _new_ports(self, rows: pl.DataFrame, host: str, table: str, notable: pl.Expr) -> Iterator[Incident]:
        known = self._baseline.frames[table].rename({"host": host})
        rates = self._hosts.select(pl.col("host").alias(host), rate=f"new_{table}")
        rows = rows.join(known, on=[host, "protocol", "dst_port"], how="anti").join(rates, on=host)
        if rows.is_empty():
            return
        usual = known.group_by(host).agg(usual=pl.col("dst_port").unique().sort().head(_PORTS_SHOWN))
        rows = rows.with_columns(notable=notable, table=pl.lit(table))
        is_many = pl.n_unique("dst_port").over(host, "notable") > _MOST_FINDINGS_A_HOST
        rows = rows.with_columns(new_port=pl.when(~is_many).then("dst_port"))
        keys, seen = [host, "table", "notable", "new_port"], pl.col("dst_port").unique().sort().head(_PORTS_SHOWN)
        usual_by_host = dict(usual.iter_rows())
        for new in describe(
            numbered(rows, keys),
            keys,
            seen=seen,
            host=pl.first(host),
            rate=pl.first("rate"),
            notable=pl.first("notable"),
        ):
            yield Incident(new.facts | {"usual": usual_by_host.get(new["host"], [])})

    def _port_finding(self, new: Incident, departure: str, summary: str, used: bool) -> Finding:
        # A host that keeps meeting new ports would spend the whole budget on them.
        is_steady = new["rate"] <= self._baseline.alerts_a_host_day
        return new.finding(
            KIND,
            Severity.MEDIUM if used and new["notable"] and is_steady else Severity.LOW,
            summary,
            ("T1571", "Non-Standard Port"),
            {"new ports": {"value": new["ports"], "threshold": 1}},
            departure=departure,
            usual={"ports": new["usual"], "new ones a day": round(new["rate"], 2)},
            seen={"ports": new["seen"]},
        )

    def _odd_hours(self, parts: Parts) -> pl.DataFrame:
        """The host-hours with a large upload or a high novelty score."""
        if (hours := gathered(parts, hourly)).is_empty():
            return hours
        hours = merge_hours(hours).join(self._hosts, on="host", maintain_order="left")
        hours = hours.with_columns(novelty=self._baseline.novelty.apply(departures_from_usual(hours)))
        hours = hours.with_columns(is_upload=pl.col("sent_bytes") > pl.col("upload_threshold"))
        return hours.filter(pl.col("is_upload") | (pl.col("novelty") > self._baseline.novelty_threshold))

    def _hour_findings(self, odd_hours: pl.DataFrame, rows: pl.DataFrame) -> Iterator[Finding]:
        keys, by_hour = (
            ["host", "is_upload"],
            {(row["host"], row["hour"]): row for row in odd_hours.iter_rows(named=True)},
        )
        rows = numbered(
            rows.with_columns(name=format_addresses(rows["host"]), peer=format_addresses(rows["dst_ip"])),
            keys,
            _UPLOAD_QUIET_MINUTES,
        )
        top_peer = pl.col("peer").filter(pl.col("sent_bytes") == pl.max("sent_bytes")).min()
        firsts = {name: pl.first(name) for name in (*keys, "name")}
        for spell in describe(rows, keys, **firsts, hours=pl.col("hour").unique().sort(), top_peer=top_peer):
            hours = [by_hour[spell["host"], number] for number in spell["hours"]]
            worst = max(hours, key=lambda row: row["sent_bytes" if spell["is_upload"] else "novelty"])
            yield self._upload(spell, worst) if spell["is_upload"] else self._novelty(spell, worst)

    def _upload(self, spell: Incident, worst: dict[str, float]) -> Finding:
        sent, peak = worst["sent_bytes"], worst["upload_peak"]
        return spell.finding(
            KIND,
            Severity.MEDIUM,
            f"{spell['name']} sent {wording.size(sent)} in one hour, most of it at once to {spell['top_peer']}; "
            f"its busy hours are about {wording.size(peak)}.",
            ("T1048", "Exfiltration Over Alternative Protocol"),
            {"bytes sent in one hour": {"value": sent, "threshold": round(worst["upload_threshold"])}},
            departure="upload",
            usual={"bytes sent": round(peak)},
            seen={"bytes sent": sent},
        )

    def _novelty(self, spell: Incident, worst: dict[str, float]) -> Finding:
        names = sorted(HOURLY, key=lambda name: (worst[f"usual_{name}"] + 1) / (worst[name] + 1))[:_FEATURES_SHOWN]
        usual, seen = (
            {name.replace("_", " "): round(worst[prefix + name]) for name in names} for prefix in ("usual_", "")
        )
        changes = ", ".join(f"{seen[name]:,} {name} (usually {usual[name]:,})" for name in seen)
        return spell.finding(
            KIND,
            Severity.LOW,
            f"{spell['name']} had an unusual hour: {changes}.",
            ("T1071", "Application Layer Protocol"),
            {
                "novelty score": {
                    "value": round(worst["novelty"], 1),
                    "threshold": round(self._baseline.novelty_threshold, 1),
                }
            },
            departure="novelty",
            usual=usual,
            seen=seen,
        )

    def _reweighed(self, findings: list[Finding], parts: Parts) -> Iterator[Finding]:
        """Lower what has always been there, and raise a timer to a new peer."""
        familiar = set(map(tuple, self._baseline.familiar))
        new_peers = self._new_peers(
            [f for f in findings if f.kind == "beacon" and f.severity == Severity.LOW and f.is_from_inside], parts
        )
        for finding in findings:
            if (finding.kind, finding.source, finding.target, finding.port) in familiar:
                step, reason = -1, "It was there throughout the baseline."
            elif finding.id in new_peers:
                step, reason = 1, "The peer is new to this host."
            else:
                yield finding
                continue
            evidence = finding.evidence | {"baseline": reason}
            yield replace(
                finding,
                severity=finding.severity.shifted(step),
                summary=f"{finding.summary} {reason}",
                evidence=evidence,
            )

    def _new_peers(self, beacons: list[Finding], parts: Parts) -> set[str]:
        if not beacons:
            return set()
        ends = {"host": [beacon.source for beacon in beacons], "peer": [beacon.target for beacon in beacons]}
        pairs = pl.DataFrame(
            [
                pl.Series("id", [beacon.id for beacon in beacons]),
                *(parse_addresses(pl.Series(*end)) for end in ends.items()),
            ]
        )
        steady = self._hosts.filter(pl.col("new_networks") <= _FEW_NEW_NETWORKS)
        if (met := gathered(parts, first_networks)).is_empty():
            return set()
        met = met.join(steady, on="host", how="semi")
        new = met.join(self._baseline.frames["networks"], on=["host", "network"], how="anti")
        telling = new.filter(pl.len().over("host") <= _FEW_NEW_NETWORKS)
        return set(pairs.with_columns(network=network_of(pl.col("peer"))).join(telling, on=["host", "network"])["id"])


def _ports(new: Incident) -> str:
    return new.service if new["port"] and new["protocol"] else wording.counted(new["ports"], "port")


def _contacts_in(odd_hours: pl.DataFrame, contacts: pl.DataFrame) -> pl.DataFrame:
    """What the hosts did in those hours. If one mostly served, that is what its clients did."""
    serving = ~pl.col("is_upload") & (
        pl.col("connections_taken") - pl.col("usual_connections_taken")
        > (pl.col("connections_made") - pl.col("usual_connections_made")).clip(0)
    )
    timed = contacts.with_columns(hour)
    return combined(
        [
            timed.with_columns(host=end).join(
                odd_hours.filter(case).select("host", "hour", "is_upload"), on=["host", "hour"]
            )
            for end, case in [("src_ip", ~serving), ("dst_ip", serving)]
        ]
    )
