"""Window counts in plain Python."""

from collections import defaultdict

SPAN_MINUTES = {"minute": 1, "hour": 60, "day": 1440}
QUIET_MINUTES = 1440


def over_limits(rows, limits, measure):
    """`rows` are (key, minute, value), and `measure` makes one number of a window's values.

    For each run of a key's rows that reaches a limit: the key, its first and last minute, its rows, and each span's peak.
    """
    found = []
    for key, run in _runs(rows):
        peaks = {span: _peak(run, SPAN_MINUTES[span], measure) for span in limits}
        if any(peaks[span] >= limit for span, limit in limits.items()):
            found.append((key, run[0][0], run[-1][0], len(run), *peaks.values()))
    return sorted(found)


def distinct(values):
    return len(set(values))


def _runs(rows):
    runs = []
    for key, minute, value in sorted(rows):
        if not runs or runs[-1][0] != key or minute - runs[-1][1][-1][0] > QUIET_MINUTES:
            runs.append((key, []))
        runs[-1][1].append((minute, value))
    return runs


def _peak(run, length_minutes, measure):
    """Windows begin at each multiple of their length, and halfway between."""
    windows = defaultdict(list)
    for minute, value in run:
        for shift in {0, length_minutes // 2}:
            windows[shift, (minute + shift) // length_minutes].append(value)
    return max(map(measure, windows.values()))
