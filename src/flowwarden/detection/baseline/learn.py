"""Learning a baseline from traffic that may hold attacks."""

from collections.abc import Sequence
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from flowwarden.context.services import EVERYDAY_PORTS
from flowwarden.detection.baseline.model import Baseline, as_columns, departures_from_usual
from flowwarden.detection.baseline.usage import HOURLY, Usage, usage_tables
from flowwarden.detection.judging import Sites, view_of_day
from flowwarden.detection.share import Share
from flowwarden.errors import FlowwardenError
from flowwarden.learning.novelty import Distance
from flowwarden.model.addresses import ADDRESS, to_number
from flowwarden.model.finding import LOW, MEDIUM, Finding
from flowwarden.model.flow import TCP
from flowwarden.model.outcome import FIRST_EPHEMERAL_PORT
from flowwarden.tables.parts import Parts

# An upload's threshold lies between these multiples of the host's busiest usual hour, and is never trivial.
_MIN_FACTOR, _MAX_FACTOR, _MIN_UPLOAD_BYTES = 3, 5, 50_000
_PEAK_QUANTILE, _KEPT_SHARE, _RIDGE = 0.95, 0.95, 0.25
# An attack among the training hours must not put the threshold out of reach.
_MAX_TAIL_FACTOR = 4
_MAD_TO_DEVIATION = 1.4826
# What no number of hours would make ordinary.
_NEVER_FAMILIAR = ("flood", "listed_address")
_port = pl.col("dst_port")
# Calls, games and NAT traversal pick new UDP ports all day, and passive FTP new high TCP ones.
is_notable_service = (pl.col("protocol") == TCP) & (_port < FIRST_EPHEMERAL_PORT)
is_notable_port = (pl.col("protocol") == TCP) & ~_port.is_in(EVERYDAY_PORTS)


def learn_baseline(
    shares: Parts[Share],
    sites: Sites,
    findings: Sequence[Finding],
    local: list[str],
    budget: float,
    earlier: Baseline | None = None,
) -> Baseline:
    """From the days of `sites`. The flows of `findings` are left out, unless they were there all along.

    What began after an `earlier` baseline never becomes familiar, however long it lasts.
    """
    spans = [
        span
        for of_share in shares.map(partial(_minutes_seen, [min(sites), max(sites)] if sites else []))
        for span in of_share
    ]
    span_s = 60 * (max(spans) - min(spans) + 1) if spans else 0
    ours = [finding for finding in findings if finding.is_from_inside and finding.source]
    familiar = (
        earlier.familiar
        if earlier
        else [_parties(one) for one in ours if one.kind not in _NEVER_FAMILIAR and one.span_s >= span_s / 2]
    )
    known = set(map(tuple, familiar))
    attacks = _spans_of(
        [one for one in ours if one.severity.level > (MEDIUM if tuple(_parties(one)) in known else LOW)]
    )

    def of_share(share: Share) -> list[list[pl.DataFrame]]:
        days = (view_of_day(share, day, site).named() for day, site in sites.items())
        return [usage_tables(_without(contacts, attacks)) for contacts in days]

    tables = [of_day for days in shares.map(of_share) for of_day in days]
    if not tables or (usage := Usage.of(tables)).hours.is_empty():
        raise FlowwardenError("the input shows no traffic of local hosts to learn from; name them with --local")
    hosts = _host_figures(usage, budget)
    departures = departures_from_usual(usage.hours.join(hosts, on="host", maintain_order="left"))
    # A second fit leaves out the oddest hours, so that an attack which no behaviour saw does not stretch the first.
    distances = Distance.fit(departures, _RIDGE).apply(departures)
    novelty = Distance.fit(departures[distances <= np.quantile(distances, _KEPT_SHARE)], _RIDGE)
    # With few hours, their own quantile says little; a Gaussian's tail is the least that the threshold can be.
    tail = len(HOURLY) * (1 + _deviations(budget) * np.sqrt(2 / len(HOURLY))) ** 2
    threshold = np.clip(np.quantile(novelty.apply(departures), max(1 - budget / 24, 0)), tail, _MAX_TAIL_FACTOR * tail)
    frames = {"hosts": hosts, "services": usage.services, "ports": usage.ports, "networks": usage.networks}
    return Baseline(
        local,
        span_s / 3600,
        budget,
        {name: as_columns(name, frame) for name, frame in frames.items()},
        familiar,
        novelty,
        float(threshold),
    )


def _deviations(budget: float) -> float:
    """How far above its mean a Gaussian goes, in `budget` of a day's hours."""
    return NormalDist().inv_cdf(1 - min(max(budget / 24, 1e-9), 0.5))


def _parties(finding: Finding) -> list[Any]:
    return [finding.kind, finding.source, finding.target, finding.port]


def _minutes_seen(days: list[int], share: Share) -> list[int]:
    """The first and the last of each day."""
    minutes = [share.contacts(day)["minute"].to_numpy() for day in days]
    return [int(edge) for of_day in minutes if len(of_day) for edge in (of_day.min(), of_day.max())]


def _spans_of(attacks: Sequence[Finding]) -> pl.DataFrame:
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
    return pl.DataFrame(rows, schema, orient="row")


def _without(part: pl.DataFrame, attacks: pl.DataFrame) -> pl.DataFrame:
    hit = (
        part.with_row_index()
        .join(attacks, on="src_ip")
        .filter(
            pl.col("minute").is_between("begin", "end"),
            (pl.col("target") == pl.col("dst_ip")).fill_null(True),
            (pl.col("port") == _port).fill_null(True),
        )
    )
    return part.with_row_index().join(hit, on="index", how="anti").drop("index")


def _host_figures(usage: Usage, budget: float) -> pl.DataFrame:
    sent = pl.col("sent_bytes")
    logged = sent.log1p()
    spread = _MAD_TO_DEVIATION * (logged - logged.median()).abs().median()
    peak = pl.col("upload_peak")
    hosts = (
        usage.hours.group_by("host")
        .agg(
            pl.col(HOURLY).median().name.prefix("usual_"),
            upload_peak=sent.quantile(_PEAK_QUANTILE, "lower"),
            tail=(logged.median() + _deviations(budget) * spread).exp(),
            halfway=(pl.min("hour") + pl.max("hour") + 1) / 2,
            half_days=(pl.max("hour") - pl.min("hour") + 1) / 48,
        )
        .with_columns(
            upload_threshold=pl.col("tail").clip(_MIN_FACTOR * peak, _MAX_FACTOR * peak).clip(_MIN_UPLOAD_BYTES)
        )
    )
    # What a host first did in the second half of the training tells how often it does something new.
    firsts = {
        "new_services": usage.services.filter(is_notable_service),
        "new_ports": usage.ports.filter(is_notable_port),
        "new_networks": usage.networks,
    }
    for name, table in firsts.items():
        late = table.join(hosts, on="host").filter(pl.col("hour") >= pl.col("halfway")).group_by("host").len(name)
        hosts = hosts.join(late, on="host", how="left").with_columns(pl.col(name).fill_null(0) / pl.col("half_days"))
    return hosts.sort("host")
