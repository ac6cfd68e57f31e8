"""Password guessing: many sessions that end at a service's login.

A finding needs only sessions that could be guesses. A block needs grounds: refused logins, or a volume that no
ordinary client reaches, from a source that had not logged in before.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from flowwarden.context.services import port_table, ports_of, service_name
from flowwarden.detection.activity import Activity
from flowwarden.detection.attempts import (
    as_lone_sessions,
    as_visits,
    scheduled_rows,
    with_logged_outcomes,
    with_transfers,
)
from flowwarden.detection.detector import Detector
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.grounds import Met, by_episode, grounds_in, latest_grounds
from flowwarden.detection.rule import Technique, raised
from flowwarden.detection.signals import NO_SIGNALS, noted_before, notes_of, signals_of, stacked
from flowwarden.detection.view import By, View
from flowwarden.detection.windows import Limits, over_limits
from flowwarden.kernels import Array
from flowwarden.model.evidence import Evidence
from flowwarden.model.finding import LOW, MEDIUM
from flowwarden.model.locality import PLATFORM
from flowwarden.model.wording import counted

_TECHNIQUE = Technique("T1110.001", "Brute Force: Password Guessing")
# Refusals are all alike, but the answers to real requests are not.
_ALIKE_FACTOR = 1.1
# What a server with an RSA host key sends in a refusal, at most, headers included.
_RSA_REFUSAL_IP_BYTES = 3400
_IS_SSH_PORT = port_table(ports_of("SSH"))
_IS_FOR_PEOPLE = port_table(ports_of("SSH", "RDP", "VNC", "Telnet"))
_KEY = ["src_ip", "dst_port"]
_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class BruteForce(Detector):
    name = kind = "brute_force"
    makes_notes = True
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

    def judge(self, view: View) -> pl.DataFrame:
        c = view.contacts
        if not len(sessions := view.where(c.is_login | (c.takes_accounts & ~c.src_local))):
            return NO_SIGNALS
        c = (sessions := with_transfers(with_logged_outcomes(sessions), view)).contacts
        sessions = sessions.with_columns(
            is_ssh=c.is_ssh | _IS_SSH_PORT.take(c.dst_port),
            # Where the source gives no sizes, any session may be a guess.
            suspects=c.login_refusals + c.short + c.key_exchanges + c.no_payload + c.banner_only + c.unknown,
        )
        logins = Episodes.of(sessions, By.PORT, (sessions.contacts.logins > 0) & (c.first_us >= view.start_us))
        return stacked([self._guesses(sessions), notes_of(logins, _KEY)])

    def _guesses(self, sessions: View) -> pl.DataFrame:
        if not len(guessing := self._guessing(sessions)):
            return NO_SIGNALS
        guessing, c = self._with_logins(guessing), sessions.contacts
        is_scheduled = scheduled_rows(sessions, guessing.mask())
        # Sessions this small are refusals unless they were very quick, which a log of aggregation windows does not show.
        lacks_only_times = (c.resolution_s > 0) & (c.largest_reply_bytes <= _RSA_REFUSAL_IP_BYTES)
        totals = {
            "suspects": c.suspects,
            "refusals": c.login_refusals,
            "undecided_ssh": np.where(c.is_ssh & ~lacks_only_times, c.short, 0),
            "scheduled": np.where(is_scheduled, c.suspects, 0),
        }
        services = Episodes.of(sessions, By.SERVICE, guessing.mask())
        busiest = _busiest_targets(services, min(self.blocking_sessions.lowest, self.blocking_account_sessions.lowest))
        is_client = guessing.spread(guessing.facts["is_known"] | guessing.facts["is_mostly_logins"])
        grounds = [
            *self._refusals(guessing, services, is_client, is_scheduled),
            *self._volume(guessing, busiest, is_client),
        ]
        # A login of an earlier day is not in view, and may yet show that it is a client.
        as_client = list(self._volume(guessing, busiest, np.ones(len(sessions), bool)))
        guessing = guessing.with_facts(
            grounds=by_episode(grounds, len(guessing)), grounds_as_client=by_episode(as_client, len(guessing))
        )
        return signals_of(guessing, _KEY, totals)

    def _guessing(self, view: View) -> Episodes:
        """Of the sources that reach a bar."""
        c = view.contacts
        attempts, outside, counts = c.login_refusals + c.short, c.is_login & ~c.src_local, c.suspects + c.logins > 0
        bars = [(self.sessions, outside), (self.local_sessions, c.src_local), (self.account_sessions, c.takes_accounts)]
        found = [over_limits(view, By.PORT, attempts, limits, where & counts) for limits, where in bars]
        for episodes in found:
            counts[episodes.rows] = False
        # A session that ends with the key exchange is what ssh-keyscan makes. Only many with one host are suspect.
        on_one_host = attempts + as_visits(c, c.key_exchanges)
        host_bars = [
            (on_one_host, self.sessions, outside),
            (on_one_host, self.local_sessions, c.src_local),
            (c.suspects, self.empty_sessions, c.is_login),
        ]
        if c.unknown.any():
            host_bars.append((c.unknown, self.unsized_sessions, outside & ~view.hosts.among(PLATFORM).take(c.src_host)))
        found += [over_limits(view, By.SERVICE, count, limits, where & counts) for count, limits, where in host_bars]
        return Episodes.joined(found, By.PORT)

    def _with_logins(self, guessing: Episodes) -> Episodes:
        """A source that logged in before its guessing was under way `is_known`. One that does so later has `entered`.

        One whose sessions were mostly logins is left out, unless its guesses came first or many were refused.
        """
        c, bounds = guessing.view.contacts, guessing.bounds
        so_far = np.append(0, np.cumsum(c.suspects[guessing.rows], dtype=np.int64))
        places = np.searchsorted(so_far, so_far[bounds[:-1]] + self.sessions.lowest) - 1
        minutes = c.minute[guessing.rows[places.clip(max=len(guessing.rows) - 1)]].astype(np.int64)
        under_way_minute, first_login_minute = np.where(places < bounds[1:], minutes, _NEVER), _first_logins(guessing)
        is_known = (first_login_minute < under_way_minute) & (under_way_minute != _NEVER)
        # Elsewhere than in SSH, a session that is merely not short may still be a refusal.
        last_login_minute = guessing.highest(np.where(np.where(c.is_ssh, c.logins, c.working) > 0, c.minute, 0))
        is_before_login = c.minute < guessing.spread(np.where(first_login_minute == _NEVER, 0, first_login_minute))
        failed_first = guessing.total(np.where(is_before_login, c.login_refusals + c.key_exchanges, 0))
        suspects = guessing.total(c.suspects)
        are_guesses = (suspects >= self.short_share * (suspects + guessing.total(c.logins))) | (
            failed_first >= self.sessions.lowest
        )
        is_kept = are_guesses | (guessing.total(c.login_refusals) >= self.blocking_refusals.lowest)
        entered = (last_login_minute >= under_way_minute) & ~is_known
        weighed = guessing.with_facts(is_known=is_known, entered=entered, is_mostly_logins=~are_guesses)
        return weighed.keep(is_kept & guessing.has_varied_source_ports())

    def _refusals(self, guessing: Episodes, services: Episodes, is_client: Array, is_scheduled: Array) -> Iterator[Met]:
        c = guessing.view.contacts
        key_exchanges = as_lone_sessions(c, c.key_exchanges)
        is_repeated = services.spread(services.total(key_exchanges) >= self.blocking_refusals.lowest)
        inferred = as_visits(c, c.login_refusals) + np.where(is_repeated, key_exchanges, 0)
        # A job may be taken for a guesser by its sizes, but not by a logged outcome.
        refusals = np.where(is_scheduled, c.logged_refusals, inferred)
        return _met(guessing, ~is_client, refusals, self.blocking_refusals, "refused logins")

    def _volume(self, guessing: Episodes, busiest: Episodes, is_client: Array) -> Iterator[Met]:
        if not len(busiest):
            return
        c = guessing.view.contacts
        is_busiest, is_for_people = busiest.mask(), c.is_ssh | _IS_FOR_PEOPLE.take(c.dst_port)
        any_attempt = np.where(is_client, c.login_refusals, c.suspects - c.no_payload)
        yield from _met(guessing, is_busiest & is_for_people, any_attempt, self.blocking_sessions, "short sessions")
        are_alike = c.largest_reply_bytes * c.flows <= _ALIKE_FACTOR * c.received_bytes
        with_accounts = is_busiest & ~is_for_people & ~is_client & are_alike
        yield from _met(guessing, with_accounts, c.short, self.blocking_account_sessions, "short sessions")

    def before_merging(self, signals: pl.DataFrame) -> pl.DataFrame:
        return noted_before(signals, "was_known")

    def merged_facts(self) -> dict[str, pl.Expr]:
        return {
            **{name: pl.sum(name) for name in ("suspects", "refusals", "undecided_ssh", "scheduled")},
            "is_known": pl.first("is_known") | pl.first("was_known"),
            "is_mostly_logins": pl.col("is_mostly_logins").all(),
            "entered": pl.col("entered").any(),
            "was_known": pl.first("was_known"),
            "has_grounds": pl.when(pl.first("was_known"))
            .then("grounds_as_client")
            .otherwise("grounds")
            .is_not_null()
            .any(),
        }

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        is_sure = pl.col("doubt").is_null()
        entered = pl.col("entered") & is_sure & ~pl.col("is_known") & ~pl.col("is_mostly_logins")
        return activities.with_columns(doubt=_doubt()).with_columns(
            level=pl.when(is_sure).then(raised(MEDIUM, pl.col("src_local"), entered)).otherwise(LOW),
            possible_login=entered,
            technique=_TECHNIQUE.expression(),
        )

    def summary(self, activity: Activity) -> str:
        summary = (
            f"{activity.source} made {counted(activity['suspects'], 'short session')} with {service_name(activity['port'])} "
            f"on {activity.target} in {activity.lasted}, as password guessing does"
        )
        if activity["possible_login"]:
            return f"{summary}, and then held a working session: it may have logged in."
        return f"{summary}; but {activity['doubt']}." if activity["doubt"] else f"{summary}."

    def evidence(self, activity: Activity) -> Evidence:
        return {
            "measured": activity.against_limits("short sessions"),
            "possible_login": activity["possible_login"],
            "refused_logins": activity["refusals"],
            "logged_in_before": activity["is_known"] or activity["is_mostly_logins"],
            "on_schedule": 2 * activity["scheduled"] > activity["suspects"],
            "grounds": latest_grounds(activity, "grounds_as_client" if activity["was_known"] else "grounds"),
        }


def _met(guessing: Episodes, where: Array, sessions: Array, limits: Limits, what: str) -> Iterator[Met]:
    """One real session must not let forged ones make up the rest, so none counts without its handshake."""
    return grounds_in(
        guessing, np.where(where, np.minimum(sessions, guessing.view.contacts.handshakes), 0), limits, what
    )


def _source_and_port(view: View, rows: Array) -> Array:
    """As one number."""
    return view.contacts.src_host[rows].astype(np.int64) << 16 | view.contacts.dst_port[rows]


def _first_logins(guessing: Episodes) -> Array:
    """The minute of each source's first login on the port, in the whole view."""
    view = guessing.view
    logins, wanted = np.flatnonzero(view.contacts.logins), _source_and_port(view, guessing.first_rows)
    keys, firsts = np.unique(_source_and_port(view, logins), return_index=True)
    minutes = np.append(view.contacts.minute[logins[firsts]].astype(np.int64), _NEVER)
    return np.where(np.isin(wanted, keys), minutes[np.searchsorted(keys, wanted)], _NEVER)


def _busiest_targets(services: Episodes, min_sessions: int) -> Episodes:
    """Of each source and port, the target with the most suspect sessions."""
    view = services.view
    loads = services.total(view.contacts.suspects)
    services, loads = services.keep(loads >= min_sessions), loads[loads >= min_sessions]
    # The hash of the address settles a tie the same way in every run.
    targets = view.hosts.table["hash"][view.contacts.dst_host[services.first_rows]]
    ranked = np.lexsort([targets, -loads])
    _, busiest = np.unique(_source_and_port(view, services.first_rows[ranked]), return_index=True)
    return services.keep(np.isin(np.arange(len(services)), ranked[busiest]))


def _doubt() -> pl.Expr:
    """Why an ordinary client is the likelier cause, if it is."""
    half = pl.col("suspects") / 2
    return (
        pl.when("has_grounds")
        .then(None)
        .when("is_mostly_logins")
        .then(pl.lit("many of its other sessions logged in"))
        .when(pl.col("refusals") >= half)
        .then(None)
        .when("is_known")
        .then(pl.lit("it had logged in before"))
        .when(pl.col("scheduled") > half)
        .then(pl.lit("it keeps to the clock, as a monitor or a job does"))
        .when(pl.col("undecided_ssh") > half)
        .then(pl.lit("their sizes would fit logins too"))
    )
