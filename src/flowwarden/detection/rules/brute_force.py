"""Password guessing: many sessions that end at a service's login.

A finding needs only sessions that could be guesses. A block needs grounds: refused logins, or a volume that no
ordinary client reaches, from a source that had not logged in before.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from flowwarden.context.services import ports_of, service_name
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
from flowwarden.detection.grounds import by_episode, grounds_in, latest_grounds
from flowwarden.detection.rule import Technique, raised
from flowwarden.detection.signals import NO_SIGNALS, signals_of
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

_port, _inside, _is_login = pl.col("dst_port"), pl.col("src_local"), pl.col("is_login")
_refusals, _short, _logins = pl.col("login_refusals"), pl.col("short"), pl.col("logins")
_is_ssh = pl.col("is_ssh") | pl.any_horizontal(_port == port for port in ports_of("SSH"))
# Sessions this small are refusals unless they were very quick, which a log of aggregation windows does not show.
_lacks_only_times = (pl.col("resolution_s") > 0) & (pl.col("largest_reply_bytes") <= _RSA_REFUSAL_IP_BYTES)
_attempts = _refusals + _short
# A session that ends with the key exchange is what ssh-keyscan makes. Only many with one host are suspect.
_attempts_on_one_host = _attempts + as_visits(pl.col("key_exchanges"))
# Where the source gives no sizes, any session may be a guess.
_suspects = _attempts + pl.col("key_exchanges") + pl.col("no_payload") + pl.col("banner_only") + pl.col("unknown")


@dataclass(frozen=True)
class BruteForce(Detector):
    name = kind = "brute_force"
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
        if not (chosen := view.array("is_login") | (view.array("takes_accounts") & ~view.array("src_local"))).any():
            return NO_SIGNALS
        sessions = with_logged_outcomes(view.contacts.filter(chosen))
        view = view.changed(with_transfers(sessions, view.contacts).with_columns(suspects=_suspects))
        if not len(guessing := self._guessing(view)) or not len(
            guessing := self._mostly_guesses(self._with_logins(guessing))
        ):
            return NO_SIGNALS
        is_scheduled = scheduled_rows(view, guessing.mask())
        totals: dict[str, pl.Expr | Array] = {
            "suspects": pl.col("suspects"),
            "refusals": _refusals,
            "undecided_ssh": pl.when(_is_ssh & ~_lacks_only_times).then(_short).otherwise(0),
            "scheduled": np.where(is_scheduled, view.array("suspects"), 0),
        }
        return signals_of(
            guessing.with_facts(grounds=self._grounds(guessing, is_scheduled)), ["src_ip", "dst_port"], totals
        )

    def _guessing(self, view: View) -> Episodes:
        """Of the sources that reach a bar."""
        counts, outside = pl.col("suspects") + _logins > 0, _is_login & ~_inside
        bars = [
            (self.sessions, outside),
            (self.local_sessions, _inside),
            (self.account_sessions, pl.col("takes_accounts")),
        ]
        found = [over_limits(view, By.PORT, _attempts, limits, where & counts) for limits, where in bars]
        is_left = view.array(counts) & ~np.logical_or.reduce([episodes.mask() for episodes in found])
        host_bars = [
            (_attempts_on_one_host, self.sessions, outside),
            (_attempts_on_one_host, self.local_sessions, _inside),
            (pl.col("suspects"), self.empty_sessions, _is_login),
        ]
        if view.contacts["unknown"].max():
            is_platform = PLATFORM.holds(pl.lit(view.addresses("src")))
            host_bars.append((pl.col("unknown"), self.unsized_sessions, outside & ~is_platform))
        found += [
            over_limits(view, By.SERVICE, count, limits, is_left & view.array(where))
            for count, limits, where in host_bars
        ]
        return Episodes.joined(found, By.PORT)

    def _with_logins(self, guessing: Episodes) -> Episodes:
        """A source that logged in before its guessing was under way `is_known`. One that does so later has `entered`."""
        view, rows = guessing.view, guessing.rows
        so_far = np.cumsum(view.array("suspects")[rows], dtype=np.int64)
        before = np.append(0, so_far)[guessing.bounds[:-1]]
        place = np.searchsorted(so_far, before + self.sessions.lowest)
        under_way_minute = pl.Series(view.array("minute")[rows[place.clip(max=len(rows) - 1)]]).set(
            pl.Series(place >= guessing.bounds[1:]), None
        )
        first_logins = view.contacts.lazy().filter(_logins > 0).group_by("src_host", "dst_port").agg(pl.min("minute"))
        services = view.contacts.select("src_host", "dst_port")[guessing.first_rows]
        first_login_minute = services.join(
            first_logins.collect(engine="in-memory"), on=services.columns, how="left", maintain_order="left"
        )["minute"]
        is_known = (first_login_minute < under_way_minute).fill_null(False)
        # Elsewhere than in SSH, a session that is merely not short may still be a refusal.
        got_in = pl.when(_is_ssh).then(_logins).otherwise("working") > 0
        last_login_minute = guessing.highest(pl.when(got_in).then("minute").otherwise(0))
        entered = (last_login_minute >= under_way_minute).fill_null(False) & ~is_known
        return guessing.with_facts(
            is_known=is_known, entered=entered, first_login_minute=first_login_minute.fill_null(0)
        )

    def _mostly_guesses(self, guessing: Episodes) -> Episodes:
        """However much a guesser does once it is in, its guesses came first. Many refusals among logins are kept too."""
        view, suspects = guessing.view, guessing.total("suspects")
        is_before_login = view.array("minute") < guessing.spread(guessing.facts["first_login_minute"])
        failed_first = guessing.total(np.where(is_before_login, view.array(_refusals + pl.col("key_exchanges")), 0))
        are_guesses = (suspects >= self.short_share * (suspects + guessing.total("logins"))) | (
            failed_first >= self.sessions.lowest
        )
        is_kept = are_guesses | (guessing.total("login_refusals") >= self.blocking_refusals.lowest)
        guessing = guessing.with_facts(is_mostly_logins=~are_guesses).without_facts("first_login_minute")
        return guessing.keep(is_kept & guessing.has_varied_source_ports())

    def _grounds(self, guessing: Episodes, is_scheduled: Array) -> pl.Series:
        """One real session must not let forged ones make up the rest, so none counts without its handshake."""
        services = Episodes.of(guessing.view, By.SERVICE, guessing.mask())
        key_exchanges = as_lone_sessions(pl.col("key_exchanges"))
        view = guessing.view.with_columns(
            is_client=pl.Series(guessing.spread(guessing.facts["is_known"] | guessing.facts["is_mostly_logins"])),
            is_repeated=pl.Series(services.spread(services.total(key_exchanges) >= self.blocking_refusals.lowest)),
            is_scheduled=pl.Series(is_scheduled),
        )
        is_client = pl.col("is_client")
        inferred = as_visits(_refusals) + pl.when("is_repeated").then(key_exchanges).otherwise(0)
        # A job may be taken for a guesser by its sizes, but not by a logged outcome.
        refused = pl.when("is_scheduled").then("logged_refusals").otherwise(inferred)
        bars = [(~is_client, refused, self.blocking_refusals, "refused logins")]
        lowest_volume = min(self.blocking_sessions.lowest, self.blocking_account_sessions.lowest)
        if len(busiest := _busiest_targets(services, lowest_volume)):
            is_busiest = pl.lit(pl.Series(busiest.mask()))
            is_for_people = pl.col("is_ssh") | _port.is_in(ports_of("SSH", "RDP", "VNC", "Telnet"))
            any_attempt = pl.when(is_client).then(_refusals).otherwise(pl.col("suspects") - pl.col("no_payload"))
            are_alike = pl.col("largest_reply_bytes") * pl.col("flows") <= _ALIKE_FACTOR * pl.col("received_bytes")
            bars += [
                (is_busiest & is_for_people, any_attempt, self.blocking_sessions, "short sessions"),
                (
                    is_busiest & ~is_for_people & ~is_client & are_alike,
                    _short,
                    self.blocking_account_sessions,
                    "short sessions",
                ),
            ]
        found = []
        for where, count, limits, what in bars:
            sessions = view.array(pl.when(where).then(pl.min_horizontal(count, "handshakes")).otherwise(0))
            found += grounds_in(guessing, sessions, limits, what)
        return by_episode(found, len(guessing))

    def merged_facts(self) -> dict[str, pl.Expr]:
        return {
            **{name: pl.sum(name) for name in ("suspects", "refusals", "undecided_ssh", "scheduled")},
            "is_known": pl.first("is_known"),
            "is_mostly_logins": pl.col("is_mostly_logins").all(),
            "entered": pl.col("entered").any(),
            "has_grounds": pl.col("grounds").is_not_null().any(),
        }

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        is_sure = pl.col("doubt").is_null()
        entered = pl.col("entered") & is_sure & ~pl.col("is_known") & ~pl.col("is_mostly_logins")
        return activities.with_columns(doubt=_doubt()).with_columns(
            level=pl.when(is_sure).then(raised(MEDIUM, _inside, entered)).otherwise(LOW),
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
            "grounds": latest_grounds(activity),
        }


def _busiest_targets(services: Episodes, min_sessions: int) -> Episodes:
    """Of each source and port, the target with the most suspect sessions."""
    services = services.with_facts(load=services.total("suspects")).keep(pl.col("load") >= min_sessions)
    ends = services.view.hosts.named(
        services.view.contacts.select("src_host", "dst_host", "dst_port")[services.first_rows]
    )
    ranked = ends.with_columns(services.facts["load"]).with_row_index().sort("load", "dst_ip", "dst_scope")
    busiest = ranked.unique(["src_ip", "src_scope", "dst_port"], keep="last")["index"]
    return services.keep(np.isin(np.arange(len(services)), busiest))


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
