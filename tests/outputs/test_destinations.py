import json
import re
import socket
import time
from dataclasses import replace

import jsonschema
import pytest
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from flowwarden.model.finding import Finding, Severity
from flowwarden.outputs.delivery import deliver, enqueue_alerts, start_delivery
from flowwarden.outputs.destinations.file import File
from flowwarden.outputs.destinations.security_hub import SecurityHub
from flowwarden.outputs.destinations.syslog import Syslog
from flowwarden.outputs.destinations.webhook import Webhook
from flowwarden.outputs.ocsf import SCHEMA_VERSION, as_ocsf
from flowwarden.state.findings import Alert
from flowwarden.state.health import health
from tests.support import renderers, traffic
from tests.support.tables import detect


@pytest.fixture(scope="module")
def findings():
    return detect(traffic.eventful_day() + traffic.periodic(port=4444), renderers.aws)


def send(state, destination, findings=()):
    enqueue_alerts(state, [destination], [Alert(finding, 1e9, 1e9) for finding in findings])
    start_delivery(state, [destination])
    deliver(state, destination, time.time() + 20)
    return health(state, time.time())


def test_ocsf_events_fit_the_schema(findings):
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=SCHEMA_VERSION)).get_class_schema("detection_finding")
    validator = jsonschema.Draft202012Validator(schema)
    bare = Finding("1", "classified_attack", Severity.LOW, None, None, None, None, None, 3, "Three rows.")
    for finding in [*findings, bare]:
        validator.validate(as_ocsf(finding, time.time()))
    assert not validator.is_valid(as_ocsf(bare, 0) | {"severity_id": 17})


def test_a_failing_webhook_keeps_its_secret(state, receiver, findings):
    receiver.answer, webhook = lambda body: (404, {}), Webhook(url=receiver.url)
    report = send(state, webhook, findings)
    assert not report["healthy"] and "s3cret" not in f"{report}{webhook}{state.pairs('SELECT * FROM notes')}"


def test_slack_gets_text_and_no_markup(state, receiver, findings):
    send(state, Webhook(url=receiver.url, format="slack"), [replace(findings[0], summary="<!channel>")])
    assert "&lt;!channel&gt;" in receiver.bodies[0]["text"]


def test_syslog_over_tcp_counts_octets(state, findings):
    with socket.create_server(("127.0.0.1", 0)) as server:
        send(state, Syslog(host="127.0.0.1", port=server.getsockname()[1], transport="tcp"), findings[:1])
        with server.accept()[0] as peer:
            length, message = peer.recv(4096).split(b" ", 1)
    assert int(length) == len(message) and message.startswith(b"<27>1 2001-09-09T01:46:40Z ")
    assert json.loads(message.split(b" ", 7)[7])["id"] == findings[0].id


def test_a_file_grows_by_lines(state, findings, tmp_path):
    for finding in findings[:2]:
        send(state, File(path=str(tmp_path / "events")), [finding])
    assert [json.loads(line)["class_uid"] for line in (tmp_path / "events").read_text().splitlines()] == [2004] * 2


def test_security_hub_gets_batches_and_what_it_refuses_is_sent_again(state, aws, findings):
    hub, sizes = SecurityHub(), []

    def refuse_one(parsed, **call):
        if len(sizes) == 1:
            parsed["FailedFindings"] = [{"Id": "7", "ErrorCode": "InternalException", "ErrorMessage": "later"}]

    hub.client.meta.events.register(
        "provide-client-params", lambda params, **call: sizes.append(len(params["Findings"]))
    )
    hub.client.meta.events.register("after-call", refuse_one)
    many = [replace(findings[0], id=str(number), summary="long " * 999) for number in range(230)]
    assert send(state, hub, many)["outbox"] == {"security_hub": 1}
    assert send(state, hub)["healthy"] and sizes == [100, 100, 30, 1]
    first = aws("securityhub").get_findings(MaxResults=1)["Findings"][0]
    assert len(first["Description"]) == 1024 and first["Resources"][0]["Type"] == "AwsEc2NetworkInterface"


def test_detect_with_state_sends_each_finding_once(command, receiver, tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK", receiver.url)
    (config := tmp_path / "c.toml").write_text("[[outputs.webhook]]\nurl_env = 'HOOK'")
    (log := tmp_path / "conn.log").write_bytes(renderers.zeek(traffic.guessing()))
    for _ in range(2):
        assert command("detect", log, "--state", tmp_path / "state", "--config", config).status == 0
    assert [body["kind"] for body in receiver.bodies] == ["brute_force"]


def about(finding, **resource):
    return replace(finding, evidence=finding.evidence | {"resource": resource})


@pytest.mark.parametrize(
    ("resource", "expected"),
    [
        (
            {"account_id": "111122223333", "instance_id": "i-0abc", "region": "eu-west-1"},
            ("AwsEc2Instance", "arn:aws:ec2:eu-west-1:111122223333:instance/i-0abc", "eu-west-1"),
        ),
        (
            {"account_id": "111122223333", "vpc_id": "vpc-0abc", "region": "cn-north-1"},
            ("AwsEc2Vpc", "arn:aws-cn:ec2:cn-north-1:111122223333:vpc/vpc-0abc", "cn-north-1"),
        ),
        (
            {"account_id": "unknown", "instance_id": "i-0abc"},
            ("AwsEc2Instance", "arn:aws:ec2:us-east-1:123456789012:instance/i-0abc", "us-east-1"),
        ),
        ({"account_id": "shop-prod", "vpc_id": "vpc-1"}, ("Other", "shop-prod/vpc/vpc-1", None)),
        ({"instance_id": "web-1"}, ("Other", "instance/web-1", None)),
    ],
)
def test_security_hub_resources_are_where_the_log_says(state, aws, findings, resource, expected):
    hub, sent = SecurityHub(), []
    hub.client.meta.events.register("provide-client-params", lambda params, **call: sent.extend(params["Findings"]))
    assert send(state, hub, [about(findings[0], **resource)])["healthy"]
    assert [(one["Type"], one["Id"], one.get("Region")) for one in sent[0]["Resources"]] == [expected]
    assert ":securityhub:us-east-1:" in sent[0]["ProductArn"]


def test_a_region_is_no_ocsf_resource(findings):
    event = as_ocsf(about(findings[0], instance_id="i-0abc", region="eu-west-1"), 0)
    assert event["resources"] == [{"uid": "i-0abc", "type": "instance"}]


@pytest.mark.parametrize(("kind", "end"), [(socket.SOCK_DGRAM, b""), (socket.SOCK_STREAM, b"\0")])
def test_a_local_syslog_socket_gets_what_the_c_library_would_write(state, findings, tmp_path, kind, end):
    with socket.socket(socket.AF_UNIX, kind) as server:
        server.bind(path := str(tmp_path / "log"))
        server.settimeout(5)
        if kind == socket.SOCK_STREAM:
            server.listen()
        assert send(state, Syslog(host=path), findings[:1])["healthy"]
        with server.accept()[0] if kind == socket.SOCK_STREAM else server as peer:
            message = peer.recv(4096)
    parts = re.fullmatch(rb"<27>Sep  [89] \d\d:\d\d:40 flowwarden\[\d+\]: (\{.*\})" + end, message)
    assert json.loads(parts[1])["id"] == findings[0].id


def test_a_udp_port_where_nothing_listens_keeps_even_a_single_alert(state, findings):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        syslog = Syslog(host="127.0.0.1", port=server.getsockname()[1])
        assert send(state, syslog, findings[:1])["healthy"] and server.recv(4096).startswith(b"<27>1 ")
    assert "refused" in send(state, syslog, findings[:1])["problems"][0]
