"""AWS VPC and Transit Gateway flow logs."""

import re
from dataclasses import replace

import polars as pl

from flowwarden.errors import FlowwardenError, UnreadableError
from flowwarden.inputs.format import SKIP, Cell, Format, by_symbol, column_or_nulls, first_known
from flowwarden.model.ingest_stats import LOST_BY_AWS, SILENT_INTERFACE, SILENT_OR_LOST
from flowwarden.model.locality import PRIVATE
from flowwarden.model.outcome import continues_connection

_RESOURCE_FIELDS = ("account-id", "vpc-id", "interface-id", "instance-id", "region")
_FIELDS = {
    **dict.fromkeys(["srcaddr", "dstaddr", "pkt-srcaddr", "pkt-dstaddr"], Cell.ADDRESS),
    **dict.fromkeys(["srcport", "dstport"], Cell.PORT),
    "protocol": Cell.PROTOCOL,
    **dict.fromkeys(["packets", "bytes", "tcp-flags"], Cell.COUNT),
    **dict.fromkeys(["start", "end"], Cell.TIME),
    **dict.fromkeys(["action", "log-status", "flow-direction"], Cell.SYMBOL),
    **dict.fromkeys([*_RESOURCE_FIELDS, "tgw-attachment-id"], Cell.SYMBOL),
}
# Names in the table definitions that the Athena guide has given.
_ATHENA_NAMES = {
    "sourceaddress": "srcaddr", "destinationaddress": "dstaddr", "sourceport": "srcport",
    "destinationport": "dstport", "numpackets": "packets", "numbytes": "bytes", "starttime": "start",
    "endtime": "end", "account": "account-id",
}  # fmt: skip
_COMMON_NAMES = {"sourceaddress", "starttime"}
_ONLY_IN_AWS = {"interface-id", "log-status", "account-id", "vpc-id", "numpackets", "numbytes"}
DEFAULT_LAYOUT = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action log-status"
).split()
_GATEWAY_LAYOUT = (
    "version resource-type account-id tgw-id tgw-attachment-id tgw-src-vpc-account-id tgw-dst-vpc-account-id "
    "tgw-src-vpc-id tgw-dst-vpc-id tgw-src-subnet-id tgw-dst-subnet-id tgw-src-eni tgw-dst-eni tgw-src-az-id "
    "tgw-dst-az-id tgw-pair-attachment-id srcaddr dstaddr srcport dstport protocol packets bytes start end "
    "log-status type packets-lost-no-route packets-lost-blackhole packets-lost-mtu-exceeded "
    "packets-lost-ttl-expired tcp-flags region flow-direction pkt-src-aws-service pkt-dst-aws-service"
).split()
_TRAFFIC = r"(?:[\da-fA-F:.]+ [\da-fA-F:.]+ \d+ \d+ \d{1,3} (\d+) (\d+)|- - - - - - -) (\d{9,}) (\d{9,})"
_DEFAULT_LINE = re.compile(rf"2 \S+ \S+ {_TRAFFIC} (?:ACCEPT|REJECT|-) (?:OK|NODATA|SKIPDATA)", re.IGNORECASE)
_GATEWAY_LINE = re.compile(rf"6 TransitGateway\S* (?:\S+ ){{14}}{_TRAFFIC}(?: \S+){{11}}")
_EXPORT_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+)?")
# AWS names the region in the folders of a delivery to S3, and again in each file's name.
_REGION_IN_PATH = r"vpcflowlogs[_/](?:aws-region=)?([a-z]{2,4}(?:-[a-z]+)+-\d+)[_/]"
_SIGNS_OF_AWS = re.compile(r"(^| )(eni-\w{8,}|tgw-\w{8,}|ACCEPT|REJECT|NODATA|SKIPDATA)( |$)")


def _default_layout(cells: list[str]) -> list[str] | None:
    """Only the two default formats are recognised: nothing in a line shows a custom format's order."""
    prefix = ["exported"] if _EXPORT_TIME.fullmatch(cells[0]) else []
    line = " ".join(cells[len(prefix) :])
    for pattern, layout in [(_DEFAULT_LINE, DEFAULT_LAYOUT), (_GATEWAY_LINE, _GATEWAY_LAYOUT)]:
        if match := pattern.fullmatch(line):
            packets, size_bytes = match.group(1, 2)
            return prefix + layout if packets is None or int(packets[:20]) <= int(size_bytes[:20]) else None
    return None


def refuse_custom_format(lines: list[str]) -> None:
    if any(_SIGNS_OF_AWS.search(line) and len(line.split()) > 3 for line in lines[:5]):
        raise UnreadableError(
            "looks like AWS flow records in a custom format with no header; "
            "give its fields with --log-format '${version} ${srcaddr} ...'"
        )


def with_log_format(log_format: str) -> Format:
    names = [re.sub(r"[${}]", "", name) for name in re.split(r"[\s,]+", log_format.strip())]
    if not _has_endpoints(set(AWS.fields_of(names))):
        raise FlowwardenError("--log-format needs at least ${srcaddr}, ${dstaddr} and ${start}")

    def stated_layout(cells: list[str]) -> list[str] | None:
        if len(cells) == len(names) + 1 and _EXPORT_TIME.fullmatch(cells[0]):
            return ["exported", *names]
        is_row = len(cells) == len(names) and any(cell.isdigit() for cell in cells)
        return names if is_row else _default_layout(cells)

    return replace(AWS, headerless=stated_layout)


def _convert(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    field, present = column_or_nulls(frame, _FIELDS), frame.columns

    def equals(name: str, meanings: dict[str, object], dtype: pl.DataType) -> pl.Series:
        return by_symbol(frame[name], lambda symbol: meanings.get(symbol.upper()), dtype)

    known: dict[str, pl.Expr | pl.Series] = {
        name.replace("-", "_"): frame[name] for name in _RESOURCE_FIELDS if name in present
    }
    if field("packets").has_nulls() and "log-status" in present:
        reasons: dict[str, object] = {"NODATA": SILENT_INTERFACE, "SKIPDATA": LOST_BY_AWS}
        known[SKIP] = pl.when(field("packets").is_null()).then(equals("log-status", reasons, pl.Categorical()))
    elif field("packets").has_nulls():
        silent = field("srcaddr").is_null() & field("pkt-srcaddr").is_null() & field("packets").is_null()
        known[SKIP] = pl.when(silent & field("start").is_not_null()).then(pl.lit(SILENT_OR_LOST))
    if "action" in present:
        known["blocked"] = equals("action", {"ACCEPT": False, "REJECT": True}, pl.Boolean())
    if "tcp-flags" in present:
        flags = pl.col("tcp-flags").cast(pl.UInt8, strict=False)
        known |= {"flags": flags, "continues": continues_connection(pl.lit(field("protocol")), flags)}
    if "tgw-attachment-id" in present:
        known["observer"] = frame["tgw-attachment-id"]
    elif "flow-direction" in present:
        egress = equals("flow-direction", {"EGRESS": True, "INGRESS": False}, pl.Boolean())
        interface, packet = (
            _our_side(egress, field(source), field(target))
            for source, target in [("srcaddr", "dstaddr"), ("pkt-srcaddr", "pkt-dstaddr")]
        )
        known["own_ip"] = _own_address(interface, packet)
    return frame.select(
        start=first_known(field("start"), field("end")),
        end=first_known(field("end"), field("start")),
        # The plain fields show a NAT gateway's or a node's address in place of the packet's own.
        src_ip=first_known(field("pkt-srcaddr"), field("srcaddr")),
        dst_ip=first_known(field("pkt-dstaddr"), field("dstaddr")),
        src_port=field("srcport"),
        dst_port=field("dstport"),
        protocol=field("protocol"),
        packets=field("packets"),
        bytes=field("bytes"),
        **known,
    )


def _our_side(egress: pl.Series, source: pl.Series, target: pl.Series) -> pl.Series:
    side = source.zip_with(egress, target)
    return side.set(egress.is_null(), None) if egress.has_nulls() else side


def _own_address(interface: pl.Series, packet: pl.Series) -> pl.Series | pl.Expr:
    """Behind an interface may be a pod, or the whole Internet if it is a NAT gateway's."""
    is_same = packet.eq_missing(interface) | packet.is_null()
    if is_same.all():
        return interface
    return pl.when(is_same).then(interface).when(PRIVATE.holds(pl.lit(packet))).then(packet)


def _is_aws(fields: set[str]) -> bool:
    """Firewalls and Argus also have a "source address" or a "start time", and mean other things by their rows."""
    return _has_endpoints(fields) and (not fields & _COMMON_NAMES or bool(fields & _ONLY_IN_AWS))


def _has_endpoints(fields: set[str]) -> bool:
    choices = [{"srcaddr", "pkt-srcaddr"}, {"dstaddr", "pkt-dstaddr"}, {"start", "end"}]
    return all(fields & choice for choice in choices)


def _lacks(fields: set[str]) -> set[str]:
    needed = {
        "flags": {"tcp-flags"},
        "ports": {"srcport", "dstport", "protocol"},
        "sizes": {"packets", "bytes"},
    }
    return {"exact times"} | {fact for fact, names in needed.items() if not names <= fields}


AWS = Format(
    name="aws-vpc",
    fields=_FIELDS,
    recognises=_is_aws,
    signs=[*_COMMON_NAMES, "numpackets", "numbytes"],
    convert=_convert,
    aliases=_ATHENA_NAMES,
    headerless=_default_layout,
    mixed_layouts=True,
    one_way=True,
    in_path={"region": _REGION_IN_PATH},
    lacks=_lacks,
)
