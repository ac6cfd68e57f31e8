"""Password guessing: many short sessions with a service that takes logins."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from flowwarden.detectors.contacts import failed
from flowwarden.detectors.detector import Detector
from flowwarden.detectors.incidents import (
    INCIDENT,
    Incident,
    Limits,
    combined,
    describe,
    numbered,
    over_limits,
    varied_source_ports,
)
from flowwarden.detectors.services import ACCOUNT_SERVICES, LOGIN_SERVICES, service_name
from flowwarden.findings.finding import Finding, Severity
from flowwarden.findings.wording import counted
from flowwarden.flows.keys import hash_of
from flowwarden.flows.schema import TCP

_KEYS = ["src_ip", "dst_port"]
GUESSING = ("T1110.001", "Brute Force: Password Guessing")
_port, _short = pl.col("dst_port"), pl.col("short")
# Where the source gives no sizes, any session may be a guess.
_wordless = pl.col("empty") + pl.col("greeted") + pl.col("unknown")
is_login = (pl.col("protocol") == TCP) & (_port.is_in(list(LOGIN_SERVICES)) | pl.col("is_ssh"))


@dataclass(frozen=True)
class BruteForce(Detector):
    name = "brute_force"

    # Short sessions from outside with SSH, RDP and their like.
    sessions: Limits = Limits(minute=8, day=8)
    # The same from our own hosts, where scripts log in too.
    local_sessions: Limits = Limits(minute=15, hour=60)
    # Short sessions from outside with mail servers and databases.
    account_sessions: Limits = Limits(minute=20, hour=200)
    # Sessions in which the client sends nothing. Health checks make up to a dozen a minute.
    empty_sessions: Limits = Limits(minute=20)
    # Of a source's sessions, the share that must be short.
    short_share: float = 0.8

    def judge(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        rows = self.guessing(contacts)
        if rows.is_empty():
            return
        # A working session counts as a way in only once the guessing is under way.
        guesses_before = (_short + _wordless).cum_sum().over(INCIDENT)
        rows = rows.with_columns(
            entered=(pl.col("working") > 0) & (guesses_before >= min(self.sessions.by_span().values(), default=1))
        )
        began_guessing = pl.col("working").filter(~pl.col("entered")).sum() == 0
        for incident in describe(rows, _KEYS, entered=pl.col("entered").any() & began_guessing):
            yield _finding(incident)

    def guessing(self, contacts: pl.DataFrame) -> pl.DataFrame:
        """The numbered contacts of the sources that guess."""
        inside = pl.col("src_local")
        takes_accounts = (pl.col("protocol") == TCP) & _port.is_in(list(ACCOUNT_SERVICES)) & ~inside
        is_session = pl.col("connections") - failed + pl.col("working") > 0
        cases = [
            (is_login & ~inside, self.sessions),
            (is_login & inside, self.local_sessions),
            (takes_accounts & ~is_login, self.account_sessions),
        ]
        rows = combined([over_limits(contacts, _KEYS, _short, limits, case, is_session) for case, limits in cases])
        # Sessions with no words count for each target alone, and only where the short ones did not suffice.
        more = [
            is_login,
            is_session,
            ~hash_of([*_KEYS, "minute"]).is_in(rows.select(hash_of([*_KEYS, "minute"])).to_series().implode()),
        ]
        rows = combined(
            [rows, over_limits(contacts, [*_KEYS, "dst_ip"], _short + _wordless, self.empty_sessions, *more)]
        )
        if rows.is_empty():
            return rows
        rows = numbered(rows, _KEYS)
        share = (_short + _wordless).sum() / (pl.col("connections") - failed).sum()
        verdicts = rows.group_by(INCIDENT, maintain_order=True).agg(
            guesses=(share >= self.short_share) & varied_source_ports()
        )
        return rows.filter(verdicts["guesses"].gather(rows[INCIDENT] - 1))


def _finding(incident: Incident) -> Finding:
    sessions = incident["short"] + incident["empty"] + incident["greeted"] + incident["unknown"]
    severity = Severity.HIGH if incident["src_local"] else Severity.MEDIUM
    summary = (
        f"{incident.source} made {counted(sessions, 'short session')} with {service_name(incident['port'])} "
        f"on {incident.target} in {incident.lasted}, as password guessing does"
    )
    if incident["entered"]:
        severity = severity.shifted(1)
        summary += ", and then held a working session: it may have logged in"
    return incident.finding(
        "brute_force",
        severity,
        summary + ".",
        GUESSING,
        incident.against_limits("short sessions"),
        possible_login=incident["entered"],
    )
