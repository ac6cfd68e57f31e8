"""The per-flow statistics of CICFlowMeter, under our names."""

_MOMENTS = ("max", "min", "mean", "std")
_FLAGS = ("fin", "syn", "rst", "psh", "ack", "urg", "cwr", "ece")


def _each_way(template: str) -> list[str]:
    return [template.format(way) for way in ("fwd", "bwd")]


_BY_UNIT = {
    "microseconds": [
        "flow_duration",
        *(f"{series}_{moment}" for series in ("flow_iat", "fwd_iat", "bwd_iat") for moment in _MOMENTS),
        *_each_way("{}_iat_total"),
        *(f"{series}_{moment}" for series in ("active", "idle") for moment in _MOMENTS),
    ],
    "packets": [
        *_each_way("total_{}_packets"),
        *(name for flag in ("psh", "urg", "rst") for name in _each_way(f"{{}}_{flag}_flags")),
        *(f"{flag}_flag_count" for flag in _FLAGS),
        *_each_way("{}_packets_per_bulk"),
        *_each_way("subflow_{}_packets"),
        "fwd_act_data_packets",
    ],
    "bytes": [
        *_each_way("total_{}_length"),
        *(f"{way}packet_length_{moment}" for way in ("fwd_", "bwd_", "") for moment in _MOMENTS),
        *_each_way("{}_header_length"),
        "average_packet_size",
        *_each_way("{}_segment_size_avg"),
        *_each_way("{}_bytes_per_bulk"),
        *_each_way("subflow_{}_bytes"),
        *_each_way("{}_init_win_bytes"),
        "fwd_segment_size_min",
    ],
    "square bytes": ["packet_length_variance"],
    "bytes a second": ["flow_bytes_per_s", *_each_way("{}_bulk_rate_avg")],
    "packets a second": ["flow_packets_per_s", *_each_way("{}_packets_per_s")],
    "ratio": ["down_up_ratio"],
}
STATISTIC_UNITS = {name: unit for unit, names in _BY_UNIT.items() for name in names}

# The meters that write these columns. Ours follows the corrected one.
CORRECTED, ORIGINAL, VERSION_4, PYPI = "cic-corrected", "cic-original", "cic-v4", "cic-pypi"
