import random
from ipaddress import ip_address, ip_network

import pytest

from flowwarden.model.finding import Finding, Severity
from flowwarden.triage.suppression import Suppression, Suppressions

NETWORKS = [ip_network("198.51.100.0/24"), ip_network("2001:db8::/120")]


def guessing(source, target, port=22):
    return Finding("id", "brute_force", Severity.MEDIUM, source, target, port, None, None, 1, "")


def any_address(chance):
    return str(chance.choice(NETWORKS)[chance.randrange(256)])


def any_network(chance):
    address = ip_address(any_address(chance))
    return str(ip_network((address, address.max_prefixlen - chance.randrange(7)), strict=False))


def any_rule(chance):
    ends = chance.choice([["source"], ["target"], ["source", "target"]])
    return Suppression(port=chance.choice([None, 22, 80]), **{end: any_network(chance) for end in ends})


@pytest.mark.parametrize("seed", range(5))
def test_filed_rules_hide_what_trying_each_rule_would(seed):
    chance = random.Random(seed)
    rules = [*(any_rule(chance) for _ in range(20)), Suppression(port=3389)]
    findings = [
        guessing(chance.choice([any_address(chance), None]), any_address(chance), chance.choice([22, 80, 3389]))
        for _ in range(500)
    ]
    expected = [any(rule.hides(finding) for rule in rules) for finding in findings]
    assert list(map(Suppressions(rules, 0).hides, findings)) == expected and set(expected) == {True, False}


def test_a_finding_meets_only_the_rules_for_its_own_networks():
    tried = []

    class Counted(Suppression):
        def hides(self, finding):
            tried.append(self.source)
            return super().hides(finding)

    rules = [Counted(source=str(network), port=80) for network in ip_network("10.0.0.0/14").subnets(new_prefix=24)]
    assert not Suppressions(rules, 0).hides(guessing("10.2.3.4", "192.0.2.1"))
    assert tried == ["10.2.3.0/24"]
