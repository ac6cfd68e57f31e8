"""Contacts with services that take logins, weighed as attempts: which failed, which got in, and which are a job's."""

import numpy as np
import polars as pl

from flowwarden.context.services import ACCOUNT_SERVICES, LOGIN_SERVICES, ports_of
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.timing import Gaps, at_log_window, gaps_of, has_whole_seconds, median
from flowwarden.detection.view import By, View
from flowwarden.kernels import Array, kernel
from flowwarden.model.contact import failed
from flowwarden.model.flow import TCP
from flowwarden.model.outcome import FIRST_UNPRIVILEGED_PORT

# ssh-keyscan opens a connection for each type of host key, all at once. That is one visit.
_VISIT_SESSIONS, _VISIT_SECONDS = 6, 2
# Cron and monitors keep to whole minutes, while a guesser's pace drifts with the server's delays.
_SCHEDULE_STEP_S, _SCHEDULE_SLACK_S, _SCHEDULE_SLACK_SHARE, _ON_SCHEDULE_SHARE, _MIN_GAPS = 60, 1, 0.002, 0.9, 5
_LARGEST_REFUSAL_BYTES = 7500
# What `with_logged_outcomes` reads.
OUTCOME_COLUMNS = "logged_logins logged_refusals largest_reply_bytes login_refusals logins working key_exchanges short handshakes".split()

_port, _is_tcp = pl.col("dst_port"), pl.col("protocol") == TCP
_second_count = pl.col("seconds").bitwise_count_ones()
_is_visit = (pl.col("connections") <= _VISIT_SESSIONS) & (_second_count <= _VISIT_SECONDS)
_IS_LOGIN_PORT, _IS_ACCOUNT_PORT = (np.isin(np.arange(2**16), [*ports]) for ports in (LOGIN_SERVICES, ACCOUNT_SERVICES))


def with_login_services(contacts: pl.DataFrame) -> pl.DataFrame:
    """Sets `is_login` where people log in, and `takes_accounts` where programs do."""
    ports = contacts["dst_port"].to_numpy()
    is_login = _is_tcp & (pl.lit(pl.Series(_IS_LOGIN_PORT.take(ports))) | pl.col("is_ssh"))
    takes_accounts = _is_tcp & pl.lit(pl.Series(_IS_ACCOUNT_PORT.take(ports))) & ~is_login
    return contacts.with_columns(is_login=is_login, takes_accounts=takes_accounts)


def as_visits(sessions: pl.Expr) -> pl.Expr:
    return pl.when(_is_visit).then(sessions.clip(upper_bound=_second_count)).otherwise(sessions)


def as_lone_sessions(sessions: pl.Expr) -> pl.Expr:
    """None of a visit that opens several connections at once."""
    return pl.when(_is_visit & (pl.col("connections") > _second_count)).then(0).otherwise(sessions)


def with_logged_outcomes(rows: pl.DataFrame) -> pl.DataFrame:
    """What a sensor logged of a login overrules what the session's sizes suggest."""
    accepted = pl.col("logged_logins")
    if not (rows["logged_logins"].max() or rows["logged_refusals"].max()):
        return rows.with_columns(logins=pl.max_horizontal("logins", "working"))
    # The sensor infers the outcome too, so a session far larger than any refusal stays a login.
    refused = pl.when(pl.col("largest_reply_bytes") <= _LARGEST_REFUSAL_BYTES).then("logged_refusals").otherwise(0)

    def less(name: str, logged: pl.Expr) -> pl.Expr:
        return pl.col(name) - pl.min_horizontal(name, logged)

    return rows.with_columns(
        logged_refusals=refused,
        login_refusals=pl.max_horizontal(less("login_refusals", accepted), refused),
        logins=pl.max_horizontal(less("logins", refused), "working", accepted),
        key_exchanges=less("key_exchanges", refused + accepted),
        short=less("short", refused + accepted),
        # An outcome is seen only after a key exchange, which a forged address cannot make.
        handshakes=pl.max_horizontal("handshakes", refused + accepted),
    )


def with_transfers(rows: pl.DataFrame, contacts: pl.DataFrame) -> pl.DataFrame:
    """FTP's own sessions are short even when they work. A passive transfer beside one shows that it logged in."""
    is_ftp, when = _port.is_in(ports_of("FTP")), ["src_host", "dst_host", "minute"]
    if not rows.select((is_ftp & (pl.col("short") > 0)).any()).item():
        return rows
    is_transfer = _is_tcp & (_port >= FIRST_UNPRIVILEGED_PORT) & ~pl.col("is_login") & ~pl.col("takes_accounts")
    transfers = contacts.lazy().filter(is_transfer, pl.col("connections") > failed + pl.col("no_payload")).select(when)
    beside = rows.select(when).join(
        transfers.unique().collect(engine="in-memory").with_columns(is_beside=True),
        on=when,
        how="left",
        maintain_order="left",
    )
    moved = pl.when(is_ftp & pl.lit(beside["is_beside"])).then("short").otherwise(0)
    return rows.with_columns(logins=pl.col("logins") + moved, short=pl.col("short") - moved)


def scheduled_rows(view: View, among: Array) -> Array:
    """Whether each row is of a client that visits a service by the clock."""
    visits = Episodes.of(view, By.SERVICE, among & view.array(_is_visit), min_rows=_MIN_GAPS)
    periods_s = np.zeros(len(visits))
    _steady_periods(gaps_of(visits, _VISIT_SECONDS + 1), periods_s)
    visits = visits.with_facts(period_s=periods_s).keep((periods_s > 0) & (periods_s.round() % _SCHEDULE_STEP_S == 0))
    if len(visits):
        visits = visits.with_facts(has_whole_seconds=has_whole_seconds(visits)).keep(~at_log_window)
    return visits.mask()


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
