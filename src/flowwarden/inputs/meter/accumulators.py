"""The running sums behind the CICFlowMeter statistics, and the columns made from them."""

import polars as pl

from flowwarden.kernels import Array, Record, step
from flowwarden.model.flow import TCP
from flowwarden.model.outcome import PSH, RST, URG
from flowwarden.model.statistics import STATISTIC_UNITS

IDLE_GAP_US = 5 * 10**6
BULK_GAP_US = SUBFLOW_GAP_US = 10**6
BULK_PACKETS = 4

_WAYS = ("fwd", "bwd")
_FLAG_NAMES = ("fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr")  # by bit
_SERIES_PARTS = ("count", "total", "spread", "min", "max")
_ONE_WAY_PARTS = (
    *(f"{series}_{part}" for series in ("packet_length", "iat") for part in _SERIES_PARTS),
    *("last_us", "header_length", "init_win_bytes", "psh_flags", "urg_flags", "rst_flags"),
    *("bulks", "bulk_packets", "bulk_bytes", "bulk_us"),
)
FIELDS = (
    *(f"{way}_{part}" for way in _WAYS for part in _ONE_WAY_PARTS),
    *(f"{series}_{part}" for series in ("flow_iat", "active", "idle") for part in _SERIES_PARTS),
    *(f"{flag}_flag_count" for flag in _FLAG_NAMES),
    *("flow_duration", "active_since_us", "subflows", "fwd_act_data_packets", "fwd_segment_size_min"),
    *("run_way", "run_packets", "run_bytes", "run_since_us", "run_last_us"),
)
_WAY_WIDTH = len(_ONE_WAY_PARTS)
_LENGTH, _IAT = 0, len(_SERIES_PARTS)
_LAST, _HEADERS, _WINDOW, _PSH, _URG, _RST, _BULKS, _BULK_PACKETS, _BULK_BYTES, _BULK_US = range(10, _WAY_WIDTH)
_FLOW_IAT, _ACTIVE, _IDLE, _FLAGS = map(
    FIELDS.index, ["flow_iat_count", "active_count", "idle_count", "fin_flag_count"]
)
_DURATION, _ACTIVE_SINCE, _SUBFLOWS, _DATA_PACKETS, _SMALLEST_HEADER = range(_FLAGS + 8, _FLAGS + 13)
_RUN_WAY, _RUN_PACKETS, _RUN_BYTES, _RUN_SINCE, _RUN_LAST = range(_FLAGS + 13, len(FIELDS))


@step
def _observe(sums: Array, series: int, value: float) -> None:
    """Welford's update: a plain sum of squares loses long, regular gaps to rounding."""
    count, total = sums[series], sums[series + 1]
    if count == 0:
        sums[series + 3] = sums[series + 4] = value
    else:
        sums[series + 2] += (value * count - total) ** 2 / (count * (count + 1))
        sums[series + 3] = min(sums[series + 3], value)
        sums[series + 4] = max(sums[series + 4], value)
    sums[series], sums[series + 1] = count + 1, total + value


@step
def accumulate(sums: Array, packet: Record, backward: bool, age_us: float) -> None:
    """Add a packet that came `age_us` after the flow's first."""
    way, payload = _WAY_WIDTH * backward, float(packet.payload_bytes)
    is_first = sums[_LENGTH] + sums[_WAY_WIDTH + _LENGTH] == 0
    if not is_first:
        _observe_gap(sums, age_us)
    if sums[way + _LENGTH]:
        _observe(sums, way + _IAT, age_us - sums[way + _LAST])
    if not backward:
        if sums[_LENGTH] == 0:
            sums[_SMALLEST_HEADER], sums[_WINDOW] = packet.header_bytes, packet.window
        sums[_SMALLEST_HEADER] = min(sums[_SMALLEST_HEADER], packet.header_bytes)
        sums[_DATA_PACKETS] += payload > 0 and not is_first
    elif sums[way + _WINDOW] == 0:
        sums[way + _WINDOW] = packet.window
    _observe(sums, way + _LENGTH, payload)
    sums[way + _LAST] = sums[_DURATION] = age_us
    sums[way + _HEADERS] += packet.header_bytes
    if packet.protocol == TCP:
        for bit in range(8):
            sums[_FLAGS + bit] += packet.flags >> bit & 1
        sums[way + _PSH] += packet.flags & PSH != 0
        sums[way + _URG] += packet.flags & URG != 0
        sums[way + _RST] += packet.flags & RST != 0
    if payload:
        _observe_bulk(sums, way, payload, age_us)


@step
def _observe_gap(sums: Array, age_us: float) -> None:
    gap_us = age_us - sums[_DURATION]
    _observe(sums, _FLOW_IAT, gap_us)
    sums[_SUBFLOWS] += gap_us > SUBFLOW_GAP_US
    if gap_us > IDLE_GAP_US:
        if sums[_DURATION] > sums[_ACTIVE_SINCE]:
            _observe(sums, _ACTIVE, sums[_DURATION] - sums[_ACTIVE_SINCE])
        _observe(sums, _IDLE, gap_us)
        sums[_ACTIVE_SINCE] = age_us


@step
def _observe_bulk(sums: Array, way: int, payload: float, age_us: float) -> None:
    if sums[_RUN_PACKETS] == 0 or sums[_RUN_WAY] != way or age_us - sums[_RUN_LAST] > BULK_GAP_US:
        sums[_RUN_WAY], sums[_RUN_PACKETS], sums[_RUN_BYTES], sums[_RUN_SINCE] = way, 0, 0, age_us
    sums[_RUN_PACKETS] += 1
    sums[_RUN_BYTES] += payload
    sums[_RUN_LAST] = age_us
    if sums[_RUN_PACKETS] >= BULK_PACKETS:
        begins = sums[_RUN_PACKETS] == BULK_PACKETS
        sums[way + _BULKS] += begins
        sums[way + _BULK_PACKETS] += BULK_PACKETS if begins else 1
        sums[way + _BULK_BYTES] += sums[_RUN_BYTES]
        sums[way + _BULK_US] += age_us - sums[_RUN_SINCE]
        sums[_RUN_BYTES], sums[_RUN_SINCE] = 0, age_us


def _ratio(numerator: pl.Expr, denominator: pl.Expr) -> pl.Expr:
    return pl.when(denominator > 0).then(numerator / denominator).otherwise(0.0)


def statistics_frame(sums: Array) -> pl.DataFrame:
    """One row of `FIELDS` a flow, to the statistics columns."""
    c = pl.col
    sent, received = c("fwd_packet_length_count"), c("bwd_packet_length_count")
    means = [_ratio(c(f"{way}_packet_length_total"), c(f"{way}_packet_length_count")) for way in _WAYS]
    both_ways = {
        "packet_length_count": sent + received,
        "packet_length_total": c("fwd_packet_length_total") + c("bwd_packet_length_total"),
        "packet_length_spread": c("fwd_packet_length_spread")
        + c("bwd_packet_length_spread")
        + (means[0] - means[1]) ** 2 * _ratio(sent * received, sent + received),
        "packet_length_max": pl.max_horizontal("fwd_packet_length_max", "bwd_packet_length_max"),
        "packet_length_min": pl.min_horizontal(
            pl.when(sent > 0).then("fwd_packet_length_min"),
            pl.when(received > 0).then("bwd_packet_length_min"),
        ),
    }
    duration_s = c("flow_duration") / 1e6
    derived = {
        "packet_length_variance": _ratio(c("packet_length_spread"), c("packet_length_count") - 1),
        "average_packet_size": _ratio(c("packet_length_total"), c("packet_length_count")),
        "flow_bytes_per_s": _ratio(c("packet_length_total"), duration_s),
        "flow_packets_per_s": _ratio(c("packet_length_count"), duration_s),
        "down_up_ratio": _ratio(received, sent),
    }
    one_way_series = [f"{way}_{series}" for way in _WAYS for series in ("packet_length", "iat")]
    for series in ["packet_length", "flow_iat", "active", "idle", *one_way_series]:
        derived[f"{series}_mean"] = _ratio(c(f"{series}_total"), c(f"{series}_count"))
        derived[f"{series}_std"] = _ratio(c(f"{series}_spread"), c(f"{series}_count") - 1).sqrt()
    for way, mean in zip(_WAYS, means, strict=True):
        packets, payload = c(f"{way}_packet_length_count"), c(f"{way}_packet_length_total")
        derived |= {
            f"total_{way}_packets": packets,
            f"total_{way}_length": payload,
            f"{way}_packets_per_s": _ratio(packets, duration_s),
            f"{way}_segment_size_avg": mean,
            f"{way}_bytes_per_bulk": _ratio(c(f"{way}_bulk_bytes"), c(f"{way}_bulks")).floor(),
            f"{way}_packets_per_bulk": _ratio(c(f"{way}_bulk_packets"), c(f"{way}_bulks")).floor(),
            f"{way}_bulk_rate_avg": _ratio(c(f"{way}_bulk_bytes") * 1e6, c(f"{way}_bulk_us")).floor(),
            f"subflow_{way}_packets": _ratio(packets, c("subflows")),
            f"subflow_{way}_bytes": _ratio(payload, c("subflows")),
        }
    raw = pl.from_numpy(sums, schema=list(FIELDS), orient="row").lazy()
    return raw.with_columns(**both_ways).with_columns(**derived).select(list(STATISTIC_UNITS)).collect()
