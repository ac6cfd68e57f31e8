"""Many outsiders guess at one service, each too seldom to stand out."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from flowwarden.detectors.brute_force import is_login
from flowwarden.detectors.detector import Detector
from flowwarden.detectors.incidents import Limits, describe, over_limits
from flowwarden.detectors.services import service_name
from flowwarden.findings.finding import Finding, Severity
from flowwarden.findings.wording import counted

_KEYS = ["dst_ip", "dst_port"]


@dataclass(frozen=True)
class DistributedGuessing(Detector):
    name = "distributed_guessing"
    partition = "dst_ip"

    # Sources that make only a few sessions, all of them short.
    sources: Limits = Limits(hour=15, day=30)
    most_sessions_a_source: int = 7

    def judge(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        short, sessions = pl.col("short"), pl.col("connections")
        logins = contacts.filter(is_login, ~pl.col("src_local"), sessions > 0)
        quiet = short.sum().is_between(1, self.most_sessions_a_source) & (pl.sum("working") == 0)
        rows = logins.filter(quiet.over("src_ip", *_KEYS), short > 0)
        for attack in describe(over_limits(rows, _KEYS, pl.n_unique("src_ip"), self.sources), _KEYS):
            yield attack.finding(
                "brute_force",
                Severity.MEDIUM,
                f"{attack.source} made {counted(attack['short'], 'short session')} with {service_name(attack['port'])} "
                f"on {attack.target} in {attack.lasted}, a few each, as distributed guessing does.",
                ("T1110.003", "Brute Force: Password Spraying"),
                attack.against_limits("sources"),
            )
