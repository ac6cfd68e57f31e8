"""Password guessing: many sessions that end at a service's login.

A finding needs only sessions that could be guesses. A block needs grounds: refused logins, or a volume that no
ordinary client reaches, from a source that had not logged in before.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from flowwarden.context.services import ports_of, service_name
from flowwarden.detection.attempts import (
    SERVICE,
    as_lone_sessions,
    as_visits,
    is_login,
    takes_accounts,
    with_logged_outcomes,
    with_schedules,
    with_transfers,
)
from flowwarden.detection.detector import Detector
from flowwarden.detection.grounds import grounds_in
from flowwarden.detection.incidents import (
    INCIDENT,
    Incident,
    Limits,
    combined,
    describe,
    numbered,
    over_limits,
    varied_source_ports,
)
from flowwarden.model.finding import Finding, Severity
from flowwarden.model.grounds import Grounds
from flowwarden.model.locality import PLATFORM
from flowwarden.model.wording import counted
from flowwarden.tables.keys import hash_of, reaching

_KEYS = ["src_ip", "dst_port"]
GUESSING = ("T1110.001", "Brute Force: Password Guessing")
# Refusals are all alike, but the answers to real requests are not.
_ALIKE_FACTOR = 1.1

_port, _inside = pl.col("dst_port"), pl.col("src_local")
_refusals, _short, _logins = pl.col("login_refusals"), pl.col("short"), pl.col("logins")
_is_ssh = pl.col("is_ssh") | _port.is_in(ports_of("SSH"))
_attempts = _refusals + _short
# A session that ends with the key exchange is what ssh-keyscan makes. Only many with one host are suspect.
_attempts_on_one_host = _attempts + as_visits(pl.col("key_exchanges"))
# Where the source gives no sizes, any session may be a guess.
_without_payload = pl.col("empty") + pl.col("greeted") + pl.col("unknown")
_suspects = _attempts + pl.col("key_exchanges") + _without_payload


@dataclass(frozen=True)
class BruteForce(Detector):
    name = "brute_force"
    # Refused or short sessions from outside with SSH, RDP and their like.
    sessions: Limits = Limits(minute=8, day=8)
    # The same from our own hosts, where scripts log in too.
    local_sessions: Limits = Limits(minute=15, hour=60)
    # Short sessions from outside with mail servers and databases.
    account_sessions: Limits = Limits(minute=20, hour=200)
    # Sessions in which the client sends nothing. Health checks make up to a dozen a minute.
    empty_sessions: Limits = Limits(minute=20)
    # Sessions from outside with one host, in logs that give no sizes.
    unsized_sessions: Limits = Limits(hour=300)
    # Of a source's sessions, the share that must be short.
    short_share: float = 0.8
    # To block: refused logins. People who are mending a key or a password make a dozen.
    blocking_refusals: Limits = Limits(day=20)
    # Or short sessions with one host's SSH, RDP, VNC or Telnet, whatever their outcome.
    blocking_sessions: Limits = Limits(minute=120, hour=3000)
    # Or short sessions, all of one size, with one host's mail, database, FTP or WinRM.
    blocking_account_sessions: Limits = Limits(minute=1000)

    def judge(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        sessions = with_logged_outcomes(contacts.filter(is_login | (takes_accounts & ~_inside)))
        sessions = with_transfers(sessions.filter(_suspects + _logins > 0), contacts)
        if (rows := self._guessing(sessions)).is_empty():
            return
        if (rows := self._mostly_guesses(self._with_logins(rows, sessions))).is_empty():
            return
        grounds = self._grounds(rows := with_schedules(rows))
        totals = {
            "suspects": _suspects.sum(),
            "refusals": _refusals.sum(),
            "undecided_ssh": _short.filter(_is_ssh).sum(),
            "scheduled": _suspects.filter("is_scheduled").sum(),
        }
        flags = {name: pl.col(name).any() for name in ("is_known", "is_mostly_logins", "entered")}
        for incident in describe(rows, _KEYS, **flags, **totals):
            yield _finding(incident, grounds.get(incident[INCIDENT], []))

    def _guessing(self, sessions: pl.DataFrame) -> pl.DataFrame:
        """The numbered contacts of the sources that reach a bar."""
        sessions, outside = sessions.with_row_index("session"), is_login & ~_inside
        bars = [
            (_KEYS, _attempts, self.sessions, outside),
            (_KEYS, _attempts, self.local_sessions, _inside),
            (_KEYS, _attempts, self.account_sessions, takes_accounts),
        ]
        host_bars = [
            (SERVICE, _attempts_on_one_host, self.sessions, outside),
            (SERVICE, _attempts_on_one_host, self.local_sessions, _inside),
            (SERVICE, _suspects, self.empty_sessions, is_login),
            (SERVICE, pl.col("unknown"), self.unsized_sessions, outside & ~PLATFORM.holds(pl.col("src_ip"))),
        ]
        # These find nothing more where every session counted above.
        mixed = reaching(sessions, hash_of(SERVICE), _suspects - _attempts, 1)
        found = [*(over_limits(sessions, *bar) for bar in bars), *(over_limits(mixed, *bar) for bar in host_bars)]
        if (rows := combined(found)).is_empty():
            return rows
        return numbered(rows.filter(pl.col("session").is_first_distinct()), _KEYS)

    def _mostly_guesses(self, rows: pl.DataFrame) -> pl.DataFrame:
        """However much a guesser does once it is in, its guesses came first. Many refusals among logins are kept too."""
        failures = _refusals + pl.col("key_exchanges")
        failed_first = failures.filter(pl.col("minute") < pl.col("first_login_minute")).sum() >= _fewest(self.sessions)
        are_guesses = (_suspects.sum() / (_suspects + _logins).sum() >= self.short_share) | failed_first
        verdicts = rows.group_by(INCIDENT, maintain_order=True).agg(
            is_mostly_logins=~are_guesses,
            is_kept=(are_guesses | (_refusals.sum() >= _fewest(self.blocking_refusals))) & varied_source_ports(),
        )
        return rows.hstack(verdicts.drop(INCIDENT)[rows[INCIDENT] - 1]).filter("is_kept")

    def _with_logins(self, rows: pl.DataFrame, sessions: pl.DataFrame) -> pl.DataFrame:
        """A source that logged in before its guessing was under way `is_known`. One that does so later has `entered`."""
        minute = pl.col("minute")
        is_under_way = _suspects.cum_sum().over(INCIDENT) >= _fewest(self.sessions)
        under_way_minute = pl.when(is_under_way).then(minute).min().over(INCIDENT)
        first_logins = sessions.filter(_logins > 0).group_by(_KEYS).agg(first_login_minute=minute.min())
        # Elsewhere than in SSH, a session that is merely not short may still be a refusal.
        got_in = pl.when(_is_ssh).then(_logins).otherwise("working") > 0
        return (
            rows.join(first_logins, on=_KEYS, how="left", maintain_order="left")
            .with_columns(is_known=(pl.col("first_login_minute") < under_way_minute).fill_null(False))
            .with_columns(entered=got_in & is_under_way & ~pl.col("is_known"))
        )

    def _grounds(self, rows: pl.DataFrame) -> dict[int, list[Grounds]]:
        """One real session must not let forged ones make up the rest, so none counts without its handshake."""
        is_client, service = pl.col("is_known") | pl.col("is_mostly_logins"), hash_of(SERVICE)
        key_exchanges = as_lone_sessions(pl.col("key_exchanges"))
        is_repeated = key_exchanges.sum().over(service) >= _fewest(self.blocking_refusals)
        inferred = as_visits(_refusals) + pl.when(is_repeated).then(key_exchanges).otherwise(0)
        # A job may be taken for a guesser by its sizes, but not by a logged outcome.
        refused = pl.when("is_scheduled").then("logged_refusals").otherwise(inferred)
        is_for_people = pl.col("is_ssh") | _port.is_in(ports_of("SSH", "RDP", "VNC", "Telnet"))
        any_attempt = pl.when(is_client).then(_refusals).otherwise(_suspects - pl.col("empty"))
        are_alike = pl.col("largest_reply_bytes") * pl.col("flows") <= _ALIKE_FACTOR * pl.col("received_bytes")
        busy = reaching(rows, service, _suspects, _fewest(self.blocking_sessions, self.blocking_account_sessions))
        busiest_host = pl.col("dst_ip").sort_by("load", "dst_ip").last().over(INCIDENT)
        volume = busy.with_columns(load=_suspects.sum().over(service)).filter(pl.col("dst_ip") == busiest_host)
        bars = [
            (rows.filter(~is_client), refused, self.blocking_refusals, "refused logins"),
            (volume.filter(is_for_people), any_attempt, self.blocking_sessions, "short sessions"),
            (
                volume.filter(~is_for_people, ~is_client, are_alike),
                _short,
                self.blocking_account_sessions,
                "short sessions",
            ),
        ]
        found: dict[int, list[Grounds]] = {}
        for chosen, count, limits, what in bars:
            for incident, grounds in grounds_in(chosen, pl.min_horizontal(count, "handshakes"), limits, what).items():
                found.setdefault(incident, []).extend(grounds)
        return found


def _fewest(*limits: Limits) -> int:
    return min((limit for one in limits for limit in one.by_span().values()), default=1)


def _finding(incident: Incident, grounds: list[Grounds]) -> Finding:
    sessions, doubt = incident["suspects"], "" if grounds else _doubt(incident)
    severity = Severity.LOW if doubt else Severity.HIGH if incident["src_local"] else Severity.MEDIUM
    summary = (
        f"{incident.source} made {counted(sessions, 'short session')} with {service_name(incident['port'])} "
        f"on {incident.target} in {incident.lasted}, as password guessing does"
    )
    entered = incident["entered"] and not (doubt or incident["is_mostly_logins"])
    if entered:
        severity = severity.shifted(1)
        summary += ", and then held a working session: it may have logged in"
    return incident.finding(
        "brute_force",
        severity,
        f"{summary}; but {doubt}." if doubt else f"{summary}.",
        GUESSING,
        incident.against_limits("short sessions"),
        possible_login=entered,
        refused_logins=incident["refusals"],
        logged_in_before=incident["is_known"] or incident["is_mostly_logins"],
        on_schedule=2 * incident["scheduled"] > sessions,
        grounds=[vars(one) for one in grounds],
    )


def _doubt(incident: Incident) -> str:
    """Why an ordinary client is the likelier cause, if it is."""
    half = incident["suspects"] / 2
    if incident["is_mostly_logins"]:
        return "many of its other sessions logged in"
    if incident["refusals"] >= half:
        return ""
    if incident["is_known"]:
        return "it had logged in before"
    if incident["scheduled"] > half:
        return "it keeps to the clock, as a monitor or a job does"
    return "their sizes would fit logins too" if incident["undecided_ssh"] > half else ""
