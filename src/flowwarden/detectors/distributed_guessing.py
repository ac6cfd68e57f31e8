"""Many outsiders guess at one service, each too seldom to stand out."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from flowwarden.detectors.brute_force import is_login
from flowwarden.detectors.detector import Detector
from flowwarden.detectors.incidents import Distinct, Limits, describe, over_limits
from flowwarden.detectors.services import service_name
from flowwarden.findings.finding import Finding, Severity
from flowwarden.findings.wording import counted
from flowwarden.flows.keys import hash_of

_KEYS = ["dst_ip", "dst_port"]


@dataclass(frozen=True)
class DistributedGuessing(Detector):
    name = "distributed_guessing"

    # Sources that make only a few sessions, all of them short.
    sources: Limits = Limits(hour=15, day=30)
    # A source with more is judged alone, by brute_force.
    most_sessions_a_source: int = 7

    def shortlist(self, contacts: pl.DataFrame) -> pl.DataFrame:
        short, sessions = pl.col("short"), pl.col("connections")
        is_attempt, key = is_login & ~pl.col("src_local") & (sessions > 0), hash_of(["src_ip", *_KEYS])
        totals = contacts.lazy().filter(is_attempt).group_by(key=key).agg(pl.sum("short", "working"))
        quiet = totals.filter(short.is_between(1, self.most_sessions_a_source), working=0).collect()["key"]
        return contacts.filter(is_attempt, short > 0, key.is_in(quiet.implode()))

    def judge_targets(self, shortlisted: pl.DataFrame) -> Iterator[Finding]:
        for attack in describe(over_limits(shortlisted, _KEYS, Distinct("src_ip"), self.sources), _KEYS):
            yield attack.finding(
                "brute_force",
                Severity.MEDIUM,
                f"{attack.source} made {counted(attack['short'], 'short session')} with {service_name(attack['port'])} "
                f"on {attack.target} in {attack.lasted}, a few each, as distributed guessing does.",
                ("T1110.003", "Brute Force: Password Spraying"),
                attack.against_limits("sources"),
            )
