"""Many outsiders guess at one service, each too seldom to stand out."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from flowwarden.context.services import service_name
from flowwarden.detection.attempts import is_login, with_logged_outcomes
from flowwarden.detection.detector import Detector
from flowwarden.detection.incidents import Distinct, Limits, describe, over_limits
from flowwarden.model.addresses import to_text
from flowwarden.model.finding import Finding, Severity
from flowwarden.model.wording import counted
from flowwarden.tables.keys import hash_of

_KEYS = ["dst_ip", "dst_port"]
_NAMED_SOURCES = 10_000
_guesses = pl.col("login_refusals") + pl.col("key_exchanges") + pl.col("short")


@dataclass(frozen=True)
class DistributedGuessing(Detector):
    name = "distributed_guessing"

    # Sources that make only a few sessions, all of them short.
    sources: Limits = Limits(hour=15, day=30)
    # A source with more is judged alone, by brute_force.
    most_sessions_a_source: int = 7

    def shortlist(self, contacts: pl.DataFrame) -> pl.DataFrame:
        is_attempt, key = is_login & ~pl.col("src_local"), hash_of(["src_ip", *_KEYS])
        rows = with_logged_outcomes(contacts.filter(is_attempt))
        totals = rows.group_by(key=key).agg(pl.sum("logins"), guesses=_guesses.sum())
        quiet = totals.filter(pl.col("guesses").is_between(1, self.most_sessions_a_source), logins=0)["key"]
        return rows.filter(_guesses > 0, key.is_in(quiet.implode()))

    def judge_targets(self, shortlisted: pl.DataFrame) -> Iterator[Finding]:
        rows = over_limits(shortlisted, _KEYS, Distinct("src_ip"), self.sources)
        for attack in describe(rows, _KEYS, guesses=_guesses.sum(), addresses=pl.col("src_ip").unique().sort()):
            yield attack.finding(
                "brute_force",
                Severity.MEDIUM,
                f"{attack.source} made {counted(attack['guesses'], 'short session')} with {service_name(attack['port'])} "
                f"on {attack.target} in {attack.lasted}, a few each, as distributed guessing does.",
                ("T1110.003", "Brute Force: Password Spraying"),
                attack.against_limits("sources"),
                source_addresses=[to_text(address) for address in attack["addresses"][:_NAMED_SOURCES]],
            )
