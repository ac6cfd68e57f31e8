"""The flow tuples of Azure's VNet and NSG flow logs, once `envelopes` has taken them out of their JSON."""

import re

import polars as pl

from flowwarden.inputs.format import Cell, Format, by_symbol, field_or_null, has_all
from flowwarden.model.flow import TCP, UDP
from flowwarden.model.outcome import without_ethernet

_COUNTERS = ["packets_out", "bytes_out", "packets_back", "bytes_back"]
_FIELDS = {
    "tuple_time": Cell.TIME,
    **dict.fromkeys(["src_ip", "dst_ip"], Cell.ADDRESS),
    **dict.fromkeys(["src_port", "dst_port"], Cell.PORT),
    "protocol": Cell.PROTOCOL,
    **dict.fromkeys(["transport", "direction", "decision", "state"], Cell.SYMBOL),
    **dict.fromkeys(_COUNTERS, Cell.COUNT),
}
_ENDPOINTS = ["tuple_time", "src_ip", "dst_ip", "src_port", "dst_port"]
_START = r"\d{9,13},[\da-fA-F:.]+,[\da-fA-F:.]+,\d+,\d+,"
_LAYOUTS = {
    _START + "[TU],[IO],[AD]": ["transport", "direction", "decision"],
    _START + "[TU],[IO],[AD],[BCE]": ["transport", "direction", "decision", "state"],
    _START + r"[TU],[IO],[AD],[BCE](,\d*){4}": ["transport", "direction", "decision", "state", *_COUNTERS],
    _START + r"\d+,[IO],[BCED],\w+(,\d*){4}": ["protocol", "direction", "state", "encryption", *_COUNTERS],
}


def _layout(cells: list[str]) -> list[str] | None:
    line = ",".join(cells)
    return next((_ENDPOINTS + names for shape, names in _LAYOUTS.items() if re.fullmatch(shape, line)), None)


def _convert(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    field = field_or_null(frame, _FIELDS)
    transports = frame.select(field("transport")).to_series()
    # A tuple that begins a flow has zeros or blanks, which say nothing about its size.
    continues = ((field("state") == "C") | (field("state") == "E")).fill_null(False)
    sizes: dict[str, pl.Expr] = {}
    for prefix, way in [("", "out"), ("reverse_", "back")]:
        packets = pl.when(continues).then(field(f"packets_{way}"))
        # Azure counts whole frames: its tuples give a lone SYN 74 bytes.
        sizes |= {f"{prefix}packets": packets, f"{prefix}bytes": without_ethernet(field(f"bytes_{way}"), packets)}
    return frame.select(
        *_ENDPOINTS[1:],
        start="tuple_time",
        end="tuple_time",
        protocol=pl.coalesce(field("protocol"), by_symbol(transports, {"T": TCP, "U": UDP}.get, pl.UInt8())),
        **sizes,
        blocked=pl.coalesce(field("decision") == "D", field("state") == "D"),
        opens=True,
        continues=continues,
        # Both ends may log a flow, one as outbound and one as inbound, and so may both kinds of log.
        observer=pl.format("{} " + ("nsg" if "transport" in frame.columns else "vnet"), "direction").cast(
            pl.Categorical
        ),
        own_ip=pl.when(pl.col("direction") == "O").then("src_ip").otherwise("dst_ip"),
    )


AZURE = Format(
    name="azure",
    fields=_FIELDS,
    recognises=has_all(*_ENDPOINTS, "direction"),
    convert=_convert,
    headerless=_layout,
    mixed_layouts=True,
    one_way=True,
    lacks=lambda fields: {"flags"} | (set() if "bytes_out" in fields else {"sizes"}),
)
