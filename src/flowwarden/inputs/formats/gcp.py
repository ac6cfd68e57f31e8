"""Google Cloud's VPC flow logs."""

import polars as pl

from flowwarden.inputs.format import Cell, Format, field_or_null, has_all
from flowwarden.model.flow import TCP
from flowwarden.model.headers import BARE_TCP_HEADER_BYTES, UDP_HEADER_BYTES
from flowwarden.model.outcome import ip_header_bytes

_PAYLOAD_FIELDS = {
    **dict.fromkeys(["connection/src_ip", "connection/dest_ip"], Cell.ADDRESS),
    **dict.fromkeys(["connection/src_port", "connection/dest_port"], Cell.PORT),
    "connection/protocol": Cell.PROTOCOL,
    **dict.fromkeys(["start_time", "end_time"], Cell.TIME),
    **dict.fromkeys(["bytes_sent", "packets_sent", "bytes_dropped", "packets_dropped"], Cell.COUNT),
    **dict.fromkeys(["reporter", "disposition"], Cell.SYMBOL),
    **{f"{end}_{name}": Cell.SYMBOL for end in ("src", "dest") for name in ("instance/vm_name", "vpc/vpc_name")},
    **dict.fromkeys(["src_vpc/project_id", "dest_vpc/project_id"], Cell.SYMBOL),
}
_FIELDS = {f"jsonPayload/{name}": kind for name, kind in _PAYLOAD_FIELDS.items()}


def _convert(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    def field(name: str) -> pl.Expr:
        return field_or_null(frame, _FIELDS)(f"jsonPayload/{name}")

    by_sender = field("reporter").cast(pl.String).str.starts_with("SRC")

    def reporters(name: str) -> pl.Expr:
        return pl.when(by_sender).then(field(f"src_{name}")).otherwise(field(f"dest_{name}"))

    source, target, protocol = (field(f"connection/{name}") for name in ("src_ip", "dest_ip", "protocol"))
    packets = pl.coalesce(field("packets_sent"), field("packets_dropped"))
    payload_bytes = pl.coalesce(field("bytes_sent"), field("bytes_dropped"), 0)
    # Only payload is logged, so the least that the headers take is added.
    headers = packets * (
        ip_header_bytes(source) + pl.when(protocol == TCP).then(BARE_TCP_HEADER_BYTES).otherwise(UDP_HEADER_BYTES)
    )
    # Every project may have a network called "default".
    project, name = reporters("vpc/project_id"), reporters("vpc/vpc_name")
    network = pl.coalesce(pl.concat_str(project, name, separator="/"), name.cast(pl.String))
    return frame.select(
        start=field("start_time"),
        end=pl.coalesce(field("end_time"), field("start_time")),
        src_ip=source,
        dst_ip=target,
        src_port=field("connection/src_port"),
        dst_port=field("connection/dest_port"),
        protocol=protocol,
        packets=packets,
        bytes=payload_bytes + headers,
        payload_bytes=payload_bytes,
        sampled=True,
        blocked=field("disposition").eq_missing("DROPPED"),
        observer=field("reporter"),
        own_ip=pl.when(field("reporter") == "SRC").then(source).when(field("reporter") == "DEST").then(target),
        account_id=project,
        vpc_id=network.cast(pl.Categorical),
        instance_id=reporters("instance/vm_name"),
    )


GCP = Format(
    name="gcp-vpc",
    fields=_FIELDS,
    recognises=has_all("jsonPayload/connection/src_ip", "jsonPayload/connection/dest_ip", "jsonPayload/start_time"),
    convert=_convert,
    aliases={name: f"jsonPayload/{name}" for name in _PAYLOAD_FIELDS},
    sparse_fields=list(_FIELDS),
    one_way=True,
    lacks=lambda fields: {"flags", "every packet"},
)
