"""Learning a baseline from traffic that may hold attacks."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import polars as pl

from flowwarden.context.services import EVERYDAY_PORTS
from flowwarden.detection.baseline.habits import HOURLY, Habits
from flowwarden.detection.baseline.model import Baseline, as_columns, departures_from_usual
from flowwarden.errors import FlowwardenError
from flowwarden.learning.novelty import Distance
from flowwarden.model.addresses import ADDRESS, to_number
from flowwarden.model.finding import Finding, Severity
from flowwarden.model.flow import TCP
from flowwarden.model.outcome import FIRST_EPHEMERAL_PORT
from flowwarden.tables.parts import Parts

# An upload's threshold lies between these multiples of the host's busiest usual hour, and is never trivial.
_LEAST_FACTOR, _MOST_FACTOR, _LEAST_UPLOAD_BYTES = 3, 5, 50_000
_PEAK_QUANTILE, _KEPT_SHARE, _RIDGE = 0.95, 0.95, 0.25
_MAD_TO_DEVIATION = 1.4826
# What no number of hours would make ordinary.
_NEVER_FAMILIAR = ("flood", "listed_address")
_port = pl.col("dst_port")
# Calls, games and NAT traversal pick new UDP ports all day, and passive FTP new high TCP ones.
is_notable_service = (pl.col("protocol") == TCP) & (_port < FIRST_EPHEMERAL_PORT)
is_notable_port = (pl.col("protocol") == TCP) & ~_port.is_in(EVERYDAY_PORTS)


def learn_baseline(by_source: Parts, findings: Sequence[Finding], local: list[str], budget: float) -> Baseline:
    """`findings` are the behaviours' in the same traffic. Their flows are left out, unless they were there all along."""
    spans = list(by_source.map(lambda part: (part["minute"].min(), part["minute"].max())))
    span_s = 60 * (int(np.ptp(np.array(spans))) + 1) if spans else 0
    ours = [finding for finding in findings if finding.is_from_inside and finding.source]
    familiar = [finding for finding in ours if finding.kind not in _NEVER_FAMILIAR and finding.span_s >= span_s / 2]
    attacks = [
        finding
        for finding in ours
        if finding.severity.level > (Severity.MEDIUM if finding in familiar else Severity.LOW).level
    ]
    habits = Habits.of(by_source.then(lambda part: _without(part, attacks)))
    if habits is None or habits.hours.is_empty():
        raise FlowwardenError("the input shows no traffic of local hosts to learn from; name them with --local")
    hosts = _host_figures(habits, budget)
    departures = departures_from_usual(habits.hours.join(hosts, on="host", maintain_order="left"))
    # A second fit leaves out the oddest hours, so that an attack which no behaviour saw does not stretch the first.
    distances = Distance.fit(departures, _RIDGE).apply(departures)
    novelty = Distance.fit(departures[distances <= np.quantile(distances, _KEPT_SHARE)], _RIDGE)
    # With few hours, their own quantile says little; a Gaussian's tail is the least that the threshold can be.
    tail = len(HOURLY) * (1 + _deviations(budget) * np.sqrt(2 / len(HOURLY))) ** 2
    threshold = np.clip(np.quantile(novelty.apply(departures), max(1 - budget / 24, 0)), tail, 4 * tail)
    frames = {"hosts": hosts, "services": habits.services, "ports": habits.ports, "networks": habits.networks}
    return Baseline(
        local,
        span_s / 3600,
        budget,
        {name: as_columns(name, frame) for name, frame in frames.items()},
        [[finding.kind, finding.source, finding.target, finding.port] for finding in familiar],
        novelty,
        float(threshold),
    )


def _deviations(budget: float) -> float:
    """How far above its mean a Gaussian goes, in `budget` of a day's hours."""
    return NormalDist().inv_cdf(1 - min(max(budget / 24, 1e-9), 0.5))


def _without(part: pl.DataFrame, attacks: Sequence[Finding]) -> pl.DataFrame:
    if not attacks:
        return part
    rows = [
        (
            to_number(f.source),
            f.target and to_number(f.target),
            f.port,
            f.first_seen.timestamp() // 60,
            f.last_seen.timestamp() // 60,
        )
        for f in attacks
        if f.source and f.first_seen and f.last_seen
    ]
    schema = {"src_ip": ADDRESS, "target": ADDRESS, "port": pl.UInt16, "begin": pl.Float64, "end": pl.Float64}
    hit = (
        part.with_row_index()
        .join(pl.DataFrame(rows, schema, orient="row"), on="src_ip")
        .filter(
            pl.col("minute").is_between("begin", "end"),
            (pl.col("target") == pl.col("dst_ip")).fill_null(True),
            (pl.col("port") == _port).fill_null(True),
        )
    )
    return part.with_row_index().join(hit, on="index", how="anti").drop("index")


def _host_figures(habits: Habits, budget: float) -> pl.DataFrame:
    sent = pl.col("sent_bytes")
    logged = sent.log1p()
    spread = _MAD_TO_DEVIATION * (logged - logged.median()).abs().median()
    peak = pl.col("upload_peak")
    hosts = (
        habits.hours.group_by("host")
        .agg(
            pl.col(HOURLY).median().name.prefix("usual_"),
            upload_peak=sent.quantile(_PEAK_QUANTILE, "lower"),
            tail=(logged.median() + _deviations(budget) * spread).exp(),
            halfway=(pl.min("hour") + pl.max("hour") + 1) / 2,
            half_days=(pl.max("hour") - pl.min("hour") + 1) / 48,
        )
        .with_columns(
            upload_threshold=pl.col("tail").clip(_LEAST_FACTOR * peak, _MOST_FACTOR * peak).clip(_LEAST_UPLOAD_BYTES)
        )
    )
    # What a host first did in the second half of the training tells how often it does something new.
    firsts = {
        "new_services": habits.services.filter(is_notable_service),
        "new_ports": habits.ports.filter(is_notable_port),
        "new_networks": habits.networks,
    }
    for name, table in firsts.items():
        late = table.join(hosts, on="host").filter(pl.col("hour") >= pl.col("halfway")).group_by("host").len(name)
        hosts = hosts.join(late, on="host", how="left").with_columns(pl.col(name).fill_null(0) / pl.col("half_days"))
    return hosts.sort("host")
