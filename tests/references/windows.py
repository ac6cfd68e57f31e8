"""Episodes and window counts in plain Python."""

from typing import NamedTuple

SPANS_S = {"minute": 60, "hour": 3600, "day": 86400}
QUIET_MINUTES = 1440


class Contact(NamedTuple):
    first_s: int
    last_s: int
    source: int
    target: int
    port: int
    amount: int


def over_limits(contacts, key, limits, measure):
    """`measure` makes one number of a window's contacts. Each episode that reaches a limit, with each span's peak."""
    found = []
    for episode in _episodes(contacts, key):
        peaks = {span: _peak(episode, SPANS_S[span], measure) for span in limits}
        if any(peaks[span] >= limit for span, limit in limits.items()):
            found.append((episode, *peaks.values()))
    return sorted(found)


def _episodes(contacts, key):
    episodes = []
    for contact in sorted(contacts, key=lambda one: (key(one), one)):
        before = episodes and episodes[-1][-1]
        if not before or key(before) != key(contact) or contact.first_s // 60 - before.first_s // 60 > QUIET_MINUTES:
            episodes.append([])
        episodes[-1].append(contact)
    return episodes


def _peak(episode, span_s, measure):
    """A window is any run of contacts that lies wholly within the span."""
    runs = (episode[begin:end] for begin in range(len(episode)) for end in range(begin + 1, len(episode) + 1))
    return max(measure(run) for run in runs if max(one.last_s for one in run) - run[0].first_s < span_s)
