import base64
import gzip
import json

import polars as pl
import pytest

import flowwarden
from flowwarden.errors import FlowwardenError
from flowwarden.model.ingest_stats import LOST_BY_AWS
from tests.support import traffic
from tests.support.renderers import AWS_FIELDS, aws, aws_lines, aws_records, lines
from tests.support.tables import detect, kinds_and_sources, read

CONNECTIONS = traffic.browsing(flows=20)
RECORDS = list(aws_records(CONNECTIONS))
LINES = aws_lines(RECORDS)


def flows_of(content, **options):
    flows, stats = read(content, **options)
    assert not stats.incomplete
    return flows.sort("src_port")


def subscription(messages, kind="DATA_MESSAGE"):
    return json.dumps({"messageType": kind, "logEvents": [{"id": "1", "message": line} for line in messages]}).encode()


def encoded(content):
    return base64.b64encode(content).decode()


UNDERSCORED = pl.DataFrame(RECORDS).drop("tcp-flags").rename(lambda name: name.replace("-", "_"))
DELIVERIES = {
    "headerless": lines(LINES),
    "any order and future fields": aws(CONNECTIONS, ["quantum-path", *AWS_FIELDS[::-1], "ecs-task-id"]),
    "export with a leading time": lines(f"2026-01-01T12:00:00.000Z {line}" for line in LINES),
    "console csv": lines(["timestamp,message", *(f"1767268800000,{line}" for line in LINES)]),
    "athena csv": UNDERSCORED.write_csv(quote_style="always").encode(),
    "json lines": UNDERSCORED.write_ndjson().encode(),
    "subscription": subscription(LINES),
    "subscriptions run together": subscription(["hello"], "CONTROL_MESSAGE")
    + subscription(LINES[:9])
    + subscription(LINES[9:]),
    "lambda event": json.dumps({"awslogs": {"data": encoded(gzip.compress(subscription(LINES)))}}).encode(),
    "firehose to s3": b"".join(json.dumps({"message": line}).encode() for line in LINES),
    "firehose over http": json.dumps(
        {
            "requestId": "1",
            "records": [{"data": encoded(json.dumps({"message": line}).encode())} for line in LINES],
        }
    ).encode(),
    "command line": json.dumps({"events": [{"timestamp": 1, "message": line} for line in LINES]}, indent=4).encode(),
}


@pytest.mark.parametrize("name", DELIVERIES)
def test_every_delivery_gives_the_same_flows(name):
    assert flows_of(DELIVERIES[name]).equals(flows_of(aws(CONNECTIONS)))


def test_parquet_in_hive_folders(tmp_path):
    narrow = UNDERSCORED.with_columns(pl.col("version", "srcport", "dstport", "protocol").cast(pl.Int32))
    for hour, part in enumerate([narrow[:15], narrow[15:]]):
        (folder := tmp_path / f"aws-account-id=1/year=2026/hour={hour}").mkdir(parents=True)
        part.write_parquet(folder / "a.log.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert flows_of(tmp_path).equals(flows_of(aws(CONNECTIONS)))


@pytest.mark.parametrize("swap", [("srcport", "srcaddr"), ("packets", "bytes")])
def test_a_headerless_custom_format_is_never_guessed(swap):
    fields = [dict([swap, swap[::-1]]).get(name, name) for name in AWS_FIELDS]
    with pytest.raises(FlowwardenError, match="--log-format"):
        read(lines(aws_lines(RECORDS, fields)))
    stated = " ".join(f"${{{name}}}" for name in fields)
    assert flows_of(lines(aws_lines(RECORDS, fields)), log_format=stated).equals(flows_of(aws(CONNECTIONS)))


def test_nodata_and_skipdata_are_valid_and_counted():
    silent = [
        f"2 012345678901 eni-0aa11111 - - - - - - - 1767268800 1767268860 - {status}"
        for status in ("NODATA", "SKIPDATA")
    ]
    flows, stats = read(lines(silent * 30 + LINES))
    assert len(flows) == 20 and not stats.incomplete and stats.skipped[LOST_BY_AWS] == 30 and stats.records == 100


def test_transit_gateway_rows_may_be_mixed_in():
    gateway = "6 TransitGateway 012345678901 tgw-1 tgw-attach-1 " + "- " * 11
    gateway += "10.1.0.1 10.2.0.1 40000 443 6 3 180 1767268800 1767268860 OK IPv4 0 0 0 0 2 us-east-1 ingress - -"
    flows = flows_of(lines([*LINES[:5], gateway, *LINES[5:]]))
    assert len(flows) == 21 and flows.filter(src_ip="10.1.0.1")["outcome"].item() == "unanswered"


def test_the_packets_own_addresses_are_preferred():
    behind_nat = [{**record, "pkt-srcaddr": record["srcaddr"], "srcaddr": "10.0.0.200"} for record in RECORDS]
    fields = [*AWS_FIELDS, "pkt-srcaddr", "pkt-dstaddr"]
    assert flows_of(lines([" ".join(fields), *aws_lines(behind_nat, fields)])).equals(flows_of(aws(CONNECTIONS)))


@pytest.mark.parametrize("scanner", [traffic.OUTSIDER, traffic.CLIENT])
def test_findings_carry_the_resource_ids(scanner):
    def with_ids(connections):
        fields = [*AWS_FIELDS, "vpc-id", "instance-id"]
        records = [record | {"vpc-id": "vpc-1", "instance-id": "i-1"} for record in aws_records(connections)]
        return lines([" ".join(fields), *aws_lines(records, fields)])

    (finding,) = detect(traffic.scan(scanner), with_ids)
    expected = {
        "account_id": "012345678901",
        "vpc_id": "vpc-1",
        "interface_id": "eni-0aa11111",
        "instance_id": "i-1",
    }
    assert finding.evidence["resource"] == expected


@pytest.mark.parametrize(
    ("path", "stated", "region"),
    [
        ("a.log", "eu-west-1", "eu-west-1"),
        ("AWSLogs/1/vpcflowlogs/us-gov-west-1/2026/01/01/a.log", "-", "us-gov-west-1"),
        ("aws-service=vpcflowlogs/aws-region=ap-south-2/year=2026/a.log", "-", "ap-south-2"),
        ("012345678901_vpcflowlogs_sa-east-1_fl-1_20260101T1200Z_ab.log", "-", "sa-east-1"),
        ("vpcflowlogs/us-east-1/a.log", "eu-west-1", "eu-west-1"),
        ("us-east-1/a.log", "-", None),
    ],
)
def test_findings_carry_the_region_of_the_records_or_of_the_standard_path(path, stated, region, tmp_path):
    fields = AWS_FIELDS if stated == "-" else [*AWS_FIELDS, "region"]
    records = [record | {"region": stated} for record in aws_records(traffic.scan())]
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_bytes(lines([" ".join(fields), *aws_lines(records, fields)]))
    (finding,) = flowwarden.detect(tmp_path).findings
    assert finding.evidence["resource"].get("region") == region


def with_direction(connections, interface_address):
    """As logged by an interface that passes on the packets of other addresses."""
    fields, records = [*AWS_FIELDS, "pkt-srcaddr", "pkt-dstaddr", "flow-direction"], []
    for record in aws_records(connections):
        leaves = record["srcaddr"].startswith("10.")
        own = {"pkt-srcaddr": record["srcaddr"], "pkt-dstaddr": record["dstaddr"]}
        for end, direction in interface_address(leaves):
            records.append(record | own | {end: "10.0.0.200", "flow-direction": direction})
    return lines([" ".join(fields), *aws_lines(records, fields)])


@pytest.mark.parametrize(
    "legs",
    [
        lambda leaves: [("srcaddr", "egress") if leaves else ("dstaddr", "ingress")],
        lambda leaves: [("dstaddr", "ingress") if leaves else ("srcaddr", "egress")],
    ],
    ids=["a pod's node", "a NAT gateway"],
)
@pytest.mark.parametrize("peer", ["8.8.4.4", "93.184.216.34"])
def test_the_outside_peer_of_a_forwarding_interface_is_not_local(legs, peer):
    upload = [traffic.Connection(0, traffic.CLIENT, peer, 4444, sent=30_000_000, received=900)]
    findings = detect(upload, lambda connections: with_direction(connections, legs))
    assert kinds_and_sources(findings) == {("exfiltration", traffic.CLIENT)}


def test_a_nodata_line_does_not_show_the_order_of_the_others():
    fields = [{"packets": "bytes", "bytes": "packets"}.get(name, name) for name in AWS_FIELDS]
    silent = "2 012345678901 eni-0aa11111 - - - - - - - 1767268800 1767268860 - NODATA"
    with pytest.raises(FlowwardenError, match="--log-format"):
        read(lines([silent, *aws_lines(RECORDS, fields)]))
