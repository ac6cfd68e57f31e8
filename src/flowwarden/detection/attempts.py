"""Contacts with services that take logins, weighed as attempts: which failed, which got in, and which are a job's."""

import polars as pl

from flowwarden.context.services import ACCOUNT_SERVICES, LOGIN_SERVICES, ports_of
from flowwarden.detection.contacts import SECONDS, failed, first_us
from flowwarden.detection.incidents import INCIDENT, numbered
from flowwarden.detection.timing import at_log_window, start_seconds
from flowwarden.model.flow import TCP
from flowwarden.model.outcome import FIRST_UNPRIVILEGED_PORT
from flowwarden.tables.keys import hash_of

SERVICE = ["src_ip", "dst_ip", "dst_port"]
# ssh-keyscan opens a connection for each type of host key, all at once. That is one visit.
_VISIT_SESSIONS, _VISIT_SECONDS = 6, 2
# Cron and monitors keep to whole minutes, while a guesser's pace drifts with the server's delays.
_SCHEDULE_STEP_S, _SCHEDULE_SLACK_S, _SCHEDULE_SLACK_SHARE, _ON_SCHEDULE_SHARE, _FEWEST_GAPS = 60, 1, 0.002, 0.9, 5
_LARGEST_REFUSAL_BYTES = 7500

_port, _is_tcp = pl.col("dst_port"), pl.col("protocol") == TCP
is_login = _is_tcp & (_port.is_in(list(LOGIN_SERVICES)) | pl.col("is_ssh"))
takes_accounts = _is_tcp & _port.is_in(list(ACCOUNT_SERVICES)) & ~is_login
_is_visit = (pl.col("connections") <= _VISIT_SESSIONS) & (pl.col(SECONDS).bitwise_count_ones() <= _VISIT_SECONDS)


def as_visits(sessions: pl.Expr) -> pl.Expr:
    return pl.when(_is_visit).then(sessions.clip(upper_bound=pl.col(SECONDS).bitwise_count_ones())).otherwise(sessions)


def as_lone_sessions(sessions: pl.Expr) -> pl.Expr:
    """None of a visit that opens several connections at once."""
    is_burst = _is_visit & (pl.col("connections") > pl.col(SECONDS).bitwise_count_ones())
    return pl.when(is_burst).then(0).otherwise(sessions)


def with_logged_outcomes(rows: pl.DataFrame) -> pl.DataFrame:
    """What a sensor logged of a login overrules what the session's sizes suggest."""
    accepted = pl.col("logged_logins")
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
    is_ftp, when = _port.is_in(ports_of("FTP")), hash_of(["src_ip", "dst_ip", "minute"])
    if not rows.select(is_ftp.any()).item():
        return rows
    is_transfer = _is_tcp & (_port >= FIRST_UNPRIVILEGED_PORT) & ~is_login & ~takes_accounts
    transfers = contacts.filter(is_transfer, pl.col("connections") > failed + pl.col("empty")).select(when).to_series()
    moved = pl.when(is_ftp & when.is_in(transfers.implode())).then("short").otherwise(0)
    return rows.with_columns(logins=pl.col("logins") + moved, short=pl.col("short") - moved)


def with_schedules(rows: pl.DataFrame) -> pl.DataFrame:
    """Sets `is_scheduled` on the rows of a client that visits a service by the clock."""
    visits = numbered(rows.filter(_is_visit).drop(INCIDENT), SERVICE)
    gap, period_s = pl.col("gap"), pl.col("gap").median()
    gaps = start_seconds(visits.select(INCIDENT, "minute", SECONDS)).with_columns(
        gap=pl.col("second").diff().over(INCIDENT)
    )
    is_on_time = (gap - period_s).abs() <= (period_s * _SCHEDULE_SLACK_SHARE).clip(_SCHEDULE_SLACK_S)
    timing = (
        gaps.filter(gap > _VISIT_SECONDS)
        .group_by(INCIDENT)
        .agg(period_s=period_s, on_time_share=is_on_time.mean(), gaps=pl.len())
        .filter(pl.col("gaps") >= _FEWEST_GAPS, pl.col("on_time_share") >= _ON_SCHEDULE_SHARE)
    )
    services = visits.group_by(INCIDENT).agg(
        service=hash_of(SERVICE).first(), whole_seconds=(first_us % 10**6 == 0).all()
    )
    scheduled = services.join(timing, on=INCIDENT).filter(
        pl.col("period_s").round() % _SCHEDULE_STEP_S == 0, ~at_log_window
    )
    return rows.with_columns(is_scheduled=_is_visit & hash_of(SERVICE).is_in(scheduled["service"].implode()))
