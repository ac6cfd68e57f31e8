"""Long sessions. Logs may give one in pieces, which overlap and share their source port."""

import numpy as np

from flowwarden.detection.episodes import Episodes
from flowwarden.kernels import Array, kernel

# Briefer flows are not pieces of a long session.
MIN_PIECE_S = 600
# The latest session from a source port. Episodes count from 1 here, so that zeros stand for none.
_SESSION = np.dtype([("episode", "i8"), ("begin_us", "i8"), ("end_us", "i8")])


def longest_sessions(episodes: Episodes) -> tuple[Array, Array]:
    """When each episode's began and ended, or zeros."""
    c = episodes.view.contacts
    begin_us, end_us = np.zeros((2, len(episodes)), np.int64)
    if c.held_s.max(initial=0) >= MIN_PIECE_S:
        by_port = np.zeros(2**16, _SESSION)
        _join_pieces(c.first_src_port, c.held_s, c.end_us, episodes.rows, episodes.bounds, by_port, begin_us, end_us)
    return begin_us, end_us


@kernel
def _join_pieces(
    ports: Array,
    held_s: Array,
    ends_us: Array,
    rows: Array,
    bounds: Array,
    by_port: Array,
    begin_us: Array,
    end_us: Array,
) -> None:
    for episode in range(len(begin_us)):
        for row in rows[bounds[episode] : bounds[episode + 1]]:
            if held_s[row] < MIN_PIECE_S:
                continue
            session, opened_us = by_port[ports[row]], ends_us[row] - np.int64(held_s[row]) * 10**6
            if session.episode != episode + 1 or opened_us > session.end_us:
                session.episode, session.begin_us, session.end_us = episode + 1, opened_us, ends_us[row]
            session.begin_us, session.end_us = min(session.begin_us, opened_us), max(session.end_us, ends_us[row])
            if session.end_us - session.begin_us > end_us[episode] - begin_us[episode]:
                begin_us[episode], end_us[episode] = session.begin_us, session.end_us
