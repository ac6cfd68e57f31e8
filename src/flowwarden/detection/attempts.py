"""Contacts with services that take logins, weighed as attempts: which failed, which got in, and which are a job's."""

import numpy as np

from flowwarden.context.services import ACCOUNT_SERVICES, LOGIN_SERVICES, port_table, ports_of
from flowwarden.detection.contacts import Contacts
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.timing import Gaps, at_log_window, gaps_of, median
from flowwarden.detection.view import By, View
from flowwarden.kernels import Array, kernel
from flowwarden.model.flow import TCP
from flowwarden.model.outcome import FIRST_UNPRIVILEGED_PORT

# ssh-keyscan opens a connection for each type of host key, all at once. That is one visit.
_VISIT_SESSIONS, _VISIT_SECONDS = 6, 2
# Cron and monitors keep to whole minutes, while a guesser's pace drifts with the server's delays.
_SCHEDULE_STEP_S, _SCHEDULE_SLACK_S, _SCHEDULE_SLACK_SHARE, _ON_SCHEDULE_SHARE, _MIN_GAPS = 60, 1, 0.002, 0.9, 5
_LARGEST_REFUSAL_BYTES = 7500
_IS_LOGIN_PORT, _IS_ACCOUNT_PORT = port_table(LOGIN_SERVICES), port_table(ACCOUNT_SERVICES)
_IS_FTP_PORT = port_table(ports_of("FTP"))


def with_login_services(view: View) -> View:
    """Sets `is_login` where people log in, and `takes_accounts` where programs do."""
    c = view.contacts
    is_tcp = c.protocol == TCP
    is_login = is_tcp & (_IS_LOGIN_PORT.take(c.dst_port) | c.is_ssh)
    return view.with_columns(is_login=is_login, takes_accounts=is_tcp & _IS_ACCOUNT_PORT.take(c.dst_port) & ~is_login)


def _is_visit(c: Contacts) -> Array:
    return (c.connections <= _VISIT_SESSIONS) & (np.bitwise_count(c.seconds) <= _VISIT_SECONDS)


def as_visits(c: Contacts, sessions: Array) -> Array:
    return np.where(_is_visit(c), np.minimum(sessions, np.bitwise_count(c.seconds)), sessions)


def as_lone_sessions(c: Contacts, sessions: Array) -> Array:
    """None of a visit that opens several connections at once."""
    return np.where(_is_visit(c) & (c.connections > np.bitwise_count(c.seconds)), 0, sessions)


def with_logged_outcomes(view: View) -> View:
    """What a sensor logged of a login overrules what the session's sizes suggest."""
    c, accepted = view.contacts, view.contacts.logged_logins
    if not (accepted.any() or c.logged_refusals.any()):
        return view.with_columns(logins=np.maximum(c.logins, c.working))
    # The sensor infers the outcome too, so a session far larger than any refusal stays a login.
    refused = np.where(c.largest_reply_bytes <= _LARGEST_REFUSAL_BYTES, c.logged_refusals, 0)

    def less(inferred: Array, logged: Array) -> Array:
        return inferred - np.minimum(inferred, logged)

    return view.with_columns(
        logged_refusals=refused,
        login_refusals=np.maximum(less(c.login_refusals, accepted), refused),
        logins=np.maximum.reduce([less(c.logins, refused), c.working, accepted]),
        key_exchanges=less(c.key_exchanges, refused + accepted),
        short=less(c.short, refused + accepted),
        # An outcome is seen only after a key exchange, which a forged address cannot make.
        handshakes=np.maximum(c.handshakes, refused + accepted),
    )


def with_transfers(sessions: View, whole: View) -> View:
    """FTP's own sessions are short even when they work. A passive transfer beside one shows that it logged in."""
    c, when = sessions.contacts, ["src_host", "dst_host", "minute"]
    if not len(ftp := np.flatnonzero(_IS_FTP_PORT.take(c.dst_port) & (c.short > 0))):
        return sessions
    others = whole.where(whole.is_among(c.src_host[ftp])).contacts
    is_data = (
        (others.protocol == TCP)
        & (others.dst_port >= FIRST_UNPRIVILEGED_PORT)
        & ~others.is_login
        & ~others.takes_accounts
    )
    transfers = others.take(np.flatnonzero(is_data & others.was_served)).frame(*when)
    beside = c.take(ftp).frame(*when).with_columns(row=ftp).join(transfers, on=when, how="semi")["row"].to_numpy()
    moved = np.zeros_like(c.short)
    moved[beside] = c.short[beside]
    return sessions.with_columns(logins=c.logins + moved, short=c.short - moved)


def scheduled_rows(view: View, among: Array) -> Array:
    """Whether each row is of a client that visits a service by the clock."""
    visits = Episodes.of(view, By.SERVICE, among & _is_visit(view.contacts), min_rows=_MIN_GAPS)
    periods_s = np.zeros(len(visits))
    _steady_periods(gaps_of(visits, _VISIT_SECONDS + 1), periods_s)
    is_by_the_clock = (periods_s > 0) & (periods_s.round() % _SCHEDULE_STEP_S == 0)
    return visits.keep(is_by_the_clock & ~at_log_window(visits, periods_s)).mask()


@kernel
def _steady_periods(gaps: Gaps, periods_s: Array) -> None:
    """Leaves the period of an episode that keeps to none at zero."""
    for episode in range(len(periods_s)):
        ordered = gaps.sorted_s[gaps.bounds[episode] : gaps.bounds[episode + 1]]
        if len(ordered) < _MIN_GAPS:
            continue
        period_s, on_time = median(ordered), 0
        for gap_s in ordered:
            if abs(gap_s - period_s) <= max(period_s * _SCHEDULE_SLACK_SHARE, _SCHEDULE_SLACK_S):
                on_time += 1
        if on_time >= _ON_SCHEDULE_SHARE * len(ordered):
            periods_s[episode] = period_s
