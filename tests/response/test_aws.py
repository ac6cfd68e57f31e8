import json
import time
from ipaddress import ip_address, ip_network

import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ClientError

from flowwarden.errors import FlowwardenError
from flowwarden.response.enforcers.aws_nacl import AwsNacl
from flowwarden.response.enforcers.aws_waf import AwsWaf
from flowwarden.response.responder import Responder
from flowwarden.response.settings import Response
from flowwarden.state.blocks import active_blocks
from flowwarden.state.database import State

NOW_S = time.time()


@pytest.fixture
def state(tmp_path):
    with State(tmp_path, create=True) as state:
        yield state


@pytest.fixture
def acl(aws):
    ec2 = aws("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    name = ec2.create_network_acl(VpcId=vpc)["NetworkAcl"]["NetworkAclId"]
    for number, action, cidr in [(2, "deny", "192.0.2.9/32"), (100, "allow", "0.0.0.0/0")]:
        ec2.create_network_acl_entry(
            NetworkAclId=name, RuleNumber=number, Protocol="-1", RuleAction=action, Egress=False, CidrBlock=cidr
        )
    return name


def denied(aws, acl):
    entries = aws("ec2").describe_network_acls(NetworkAclIds=[acl])["NetworkAcls"][0]["Entries"]
    return {
        e.get("CidrBlock") or e["Ipv6CidrBlock"] for e in entries if e["RuleAction"] == "deny" and e["RuleNumber"] < 100
    }


def block(responder, state, address, priority=1, length_s=60):
    number = responder.block(address, length_s, "", "someone", NOW_S).id
    state.update("blocks", number, priority=priority)
    responder.reconcile(NOW_S)


def statuses(state):
    return {block.address: block.status for block in active_blocks(state, NOW_S)}


def test_an_acl_keeps_the_worst_expires_them_and_spares_other_rules(aws, acl, state):
    responder = Responder(state, Response(aws_nacl=AwsNacl(id=acl, slots=3)), [], "aws-nacl")
    for address, priority, length_s in [("203.0.113.1", 1, 900), ("2001:db8::2", 2, 900), ("203.0.113.3", 3, 60)]:
        block(responder, state, address, priority, length_s)
    assert denied(aws, acl) == {"192.0.2.9/32", "2001:db8::2/128", "203.0.113.3/32"}
    assert statuses(state)["203.0.113.1"] == "failed"
    responder.reconcile(NOW_S + 61)
    assert denied(aws, acl) == {"192.0.2.9/32", "2001:db8::2/128", "203.0.113.1/32"}
    responder.reconcile(NOW_S + 901)
    assert denied(aws, acl) == {"192.0.2.9/32"}


def test_at_the_acls_quota_a_worse_offender_takes_a_milder_ones_place(aws, acl, state):
    def refuse_a_third(**call):
        if len(denied(aws, acl)) >= 2:
            raise ClientError({"Error": {"Code": "NetworkAclEntryLimitExceeded"}}, "CreateNetworkAclEntry")

    (enforcer := AwsNacl(id=acl)).ec2.meta.events.register("before-call.ec2.CreateNetworkAclEntry", refuse_a_third)
    responder = Responder(state, Response(aws_nacl=enforcer), [], "aws-nacl")
    block(responder, state, "203.0.113.1", 1)
    block(responder, state, "203.0.113.2", 2)
    assert statuses(state) == {"203.0.113.2": "applied", "203.0.113.1": "failed"}
    assert denied(aws, acl) == {"192.0.2.9/32", "203.0.113.2/32"}


class Body(bytes):
    def stream(self):
        yield self


@pytest.mark.parametrize(("refusals", "status"), [(2, "applied"), (5, "failed")])
def test_throttling_is_retried_and_then_shown_and_then_overcome(aws, acl, state, refusals, status, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    body = Body(b"<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>")
    replies = [AWSResponse("", 503, {}, body) for _ in range(refusals)]
    enforcer = AwsNacl(id=acl)
    enforcer.ec2.meta.events.register(
        "before-send.ec2.CreateNetworkAclEntry", lambda **_: (replies and replies.pop()) or None
    )
    block(responder := Responder(state, Response(aws_nacl=enforcer), [], "aws-nacl"), state, "203.0.113.1")
    assert statuses(state) == {"203.0.113.1": status}
    responder.reconcile(NOW_S + 6)
    assert statuses(state) == {"203.0.113.1": "applied"} and not responder.errors


def test_a_range_behind_the_allow_rule_is_refused(acl):
    with pytest.raises(FlowwardenError, match="allow rule"):
        AwsNacl(id=acl, first_rule=200).prepare()


def test_a_nat_gateway_and_reserved_addresses_are_never_blocked(aws, acl, state):
    ec2 = aws("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.5.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.5.1.0/24")["Subnet"]["SubnetId"]
    address = ec2.allocate_address()
    gateway = ec2.create_nat_gateway(SubnetId=subnet, AllocationId=address["AllocationId"])["NatGateway"]
    responder = Responder(state, Response(aws_nacl=AwsNacl(id=acl)), [], "aws-nacl")
    for protected, word in [(gateway["NatGatewayAddresses"][0]["PrivateIp"], "gateway"), ("10.5.1.2", "reserved")]:
        with pytest.raises(FlowwardenError, match=word):
            responder.block(protected, 60, "", "someone", NOW_S)


def test_a_waf_set_keeps_what_others_put_there_even_in_a_race(aws, state):
    waf, name = aws("wafv2"), {"Name": "blocked", "Scope": "REGIONAL"}
    made = waf.create_ip_set(**name, IPAddressVersion="IPV4", Addresses=["192.0.2.9/32"])["Summary"]
    name["Id"], raced = made["Id"], []

    def race(**call):
        if not raced:
            raced.append(
                waf.update_ip_set(**name, Addresses=["192.0.2.9/32", "192.0.2.10/32"], LockToken=made["LockToken"])
            )

    (enforcer := AwsWaf(ip_sets=[made["ARN"]])).clients[made["ARN"]].meta.events.register(
        "before-call.*.UpdateIPSet", race
    )
    responder = Responder(state, Response(aws_waf=enforcer), [], "aws-waf")
    for address in ("203.0.113.1", "192.0.2.9", "2001:db8::2"):
        block(responder, state, address)
    assert statuses(state) == {"203.0.113.1": "applied", "192.0.2.9": "applied", "2001:db8::2": "failed"}
    assert len(waf.get_ip_set(**name)["IPSet"]["Addresses"]) == 3
    responder.reconcile(NOW_S + 61)
    assert set(waf.get_ip_set(**name)["IPSet"]["Addresses"]) == {"192.0.2.9/32", "192.0.2.10/32"}


def test_removing_needs_no_configuration(aws, acl, command, tmp_path):
    (config := tmp_path / "c.toml").write_text(f"response.aws_nacl.id = '{acl}'")
    command("blocks", "add", "203.0.113.1", "--state", tmp_path, "--enforce", "aws-nacl", "--config", config)
    assert json.loads(command("blocks", "list", "--state", tmp_path, "--format", "json").out)["status"] == "applied"
    assert command("blocks", "remove", "203.0.113.1", "--state", tmp_path).status == 0
    assert denied(aws, acl) == {"192.0.2.9/32"}


def allow(aws, acl, number, cidr):
    aws("ec2").create_network_acl_entry(
        NetworkAclId=acl, RuleNumber=number, Protocol="-1", RuleAction="allow", Egress=False, CidrBlock=cidr
    )


def action_on(aws, acl, address):
    entries = aws("ec2").describe_network_acls(NetworkAclIds=[acl])["NetworkAcls"][0]["Entries"]
    matching = [e for e in entries if not e["Egress"] and ip_address(address) in ip_network(e["CidrBlock"])]
    return min(matching, key=lambda entry: entry["RuleNumber"])["RuleAction"]


@pytest.mark.parametrize("allowed", ["203.0.0.0/16", "203.0.113.1/32"])
def test_a_block_behind_a_narrow_allow_rule_fails_with_the_cause_and_takes_no_slot(aws, acl, state, allowed):
    allow(aws, acl, 10, allowed)
    responder = Responder(state, Response(aws_nacl=AwsNacl(id=acl, first_rule=20, slots=1)), [], "aws-nacl")
    block(responder, state, "203.0.113.0/28", 2)
    block(responder, state, "198.51.100.1", 1)
    assert statuses(state) == {"203.0.113.0/28": "failed", "198.51.100.1": "applied"}
    assert f"rule 10 allows {allowed}" in responder.failures["203.0.113.0/28"]


def test_blocks_move_so_that_each_comes_before_the_allow_rules_that_cover_it(aws, acl, state):
    responder = Responder(state, Response(aws_nacl=AwsNacl(id=acl, first_rule=10, slots=6)), [], "aws-nacl")
    allow(aws, acl, 11, "203.0.0.0/16")
    block(responder, state, "198.51.100.1", 3, 900)
    block(responder, state, "203.0.113.1", 2, 900)
    block(responder, state, "203.0.113.2", 1, 900)
    assert statuses(state) == {"198.51.100.1": "applied", "203.0.113.1": "applied", "203.0.113.2": "failed"}
    assert [action_on(aws, acl, address) for address in ("198.51.100.1", "203.0.113.1")] == ["deny", "deny"]
    allow(aws, acl, 5, "198.51.100.0/24")
    responder.reconcile(NOW_S + 61)
    assert statuses(state)["198.51.100.1"] == "failed"


def test_every_listing_asks_for_pages_of_an_allowed_size(acl):
    sizes = {}

    def note(params, model, **call):
        bounds = model.input_shape.members["MaxResults"].metadata
        sizes[model.name] = bounds["min"] <= params.get("MaxResults", 0) <= bounds["max"]

    (enforcer := AwsNacl(id=acl)).ec2.meta.events.register("provide-client-params", note)
    enforcer.protected()
    assert list(sizes.values()) == [True] * 3


def test_a_reply_that_is_not_from_aws_is_one_line(acl, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    reply = AWSResponse("", 403, {}, Body(b"<!doctype html>A proxy says no"))
    (enforcer := AwsNacl(id=acl)).ec2.meta.events.register("before-send", lambda **_: reply)
    with pytest.raises(FlowwardenError, match="Unable to parse"):
        enforcer.prepare()


def test_an_allow_rule_for_everything_that_is_added_later_is_named_as_the_cause(aws, acl, state):
    responder = Responder(state, Response(aws_nacl=AwsNacl(id=acl, first_rule=20)), [], "aws-nacl")
    block(responder, state, "203.0.113.1", length_s=900)
    allow(aws, acl, 10, "0.0.0.0/0")
    responder.reconcile(NOW_S + 61)
    assert "rule 10 allows 0.0.0.0/0" in responder.failures["203.0.113.1/32"]
