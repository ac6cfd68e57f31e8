"""The one way of counting: the most that an episode reaches in any minute, hour or day."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from flowwarden.detection.distinct import Scratch, number_distinct
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.view import By, View
from flowwarden.kernels import Array, kernel, step

SPANS_S = {"minute": 60, "hour": 3600, "day": 86400}


@dataclass(frozen=True)
class Limits:
    """How many, in a minute, an hour or a day, make a finding. Unset spans are not tested."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    minute: int | None = None
    hour: int | None = None
    day: int | None = None

    def __post_init__(self) -> None:
        if any(not 0 < limit < 2**63 for limit in self.by_span().values()):
            raise ValueError("a limit must be above 0; leave a span out to have it not tested")

    def by_span(self) -> dict[str, int]:
        return {span: limit for span in SPANS_S if (limit := getattr(self, span)) is not None}

    @property
    def lowest(self) -> int:
        return min(self.by_span().values(), default=1)


@dataclass(frozen=True)
class Distinct:
    """A measure that counts different peers or ports."""

    what: By


class _Contacts(NamedTuple):
    first_us: Array
    last_us: Array
    resolution_s: Array
    edges: Array
    # Empty if distinct values are counted.
    amounts: Array


def over_limits(view: View, by: By, measure: Array | Distinct, limits: Limits, where: Array | None = None) -> Episodes:
    """The episodes in which a measure reaches a limit, with each span's peak and limit as facts. An array is summed."""
    spans = limits.by_span()
    what, min_rows = (measure.what, limits.lowest) if isinstance(measure, Distinct) else (By.SUBJECT_ALONE, 1)
    episodes = Episodes.of(view, by, where if spans else np.zeros(len(view), bool), min_rows=min_rows, varied=what)
    if not len(episodes):
        return episodes
    amounts = np.empty(0, np.int64) if isinstance(measure, Distinct) else measure.astype(np.int64, copy=False)
    contacts = _Contacts(view.contacts.first_us, view.contacts.last_us, view.contacts.resolution_s, view.edges, amounts)
    peaks, spans_s = np.zeros((len(spans), len(episodes)), np.int64), np.array([SPANS_S[span] for span in spans])
    _peaks(contacts, np.uint64(what), episodes.rows, episodes.bounds, spans_s, limits.lowest, view.scratch, peaks)
    is_reached = (peaks >= np.array([*spans.values()])[:, None]).any(axis=0)
    facts = {f"peak_{span}": peak[is_reached] for span, peak in zip(spans, peaks, strict=True)}
    facts |= {f"limit_{span}": np.full(np.count_nonzero(is_reached), limit) for span, limit in spans.items()}
    return episodes.keep(is_reached).with_facts(**facts)


@kernel
def _peaks(
    contacts: _Contacts,
    what: np.uint64,
    rows: Array,
    bounds: Array,
    spans_s: Array,
    lowest_limit: int,
    scratch: Scratch,
    peaks: Array,
) -> None:
    for episode in range(len(bounds) - 1):
        members = rows[bounds[episode] : bounds[episode + 1]]
        total = 0
        if what:
            total = number_distinct(contacts.edges, what, members, scratch)
        else:
            for row in members:
                total += contacts.amounts[np.uint64(row)]
        if total < lowest_limit:
            continue
        resolution_s, last_us = 0, contacts.last_us[members[0]]
        for row in members:
            resolution_s = max(resolution_s, np.int64(contacts.resolution_s[np.uint64(row)]))
            last_us = max(last_us, contacts.last_us[np.uint64(row)])
        for span in range(len(spans_s)):
            span_us, peak = spans_s[span] * 10**6, total
            if last_us - contacts.first_us[members[0]] >= span_us:
                peak = _peak(contacts, members, span_us, total if what else 0, scratch)
            # A log that stamps ten minutes alike does not show that they were one.
            peaks[span, episode] = peak if resolution_s <= spans_s[span] else peak * spans_s[span] // resolution_s


@step
def _peak(contacts: _Contacts, members: Array, span_us: int, distinct: int, scratch: Scratch) -> int:
    """Of the windows that slide over the rows. Each holds the contacts that lie wholly within the span."""
    counts, numbers = scratch.counts, scratch.numbers
    for number in range(distinct):
        counts[number] = 0
    peak = inside = 0
    oldest, last_us = np.uint64(0), contacts.last_us[members[0]]
    for place in range(len(members)):
        row = np.uint64(members[place])
        last_us = max(last_us, contacts.last_us[row])
        if distinct:
            inside += 0 if counts[numbers[place]] else 1
            counts[numbers[place]] += 1
        else:
            inside += contacts.amounts[row]
        while last_us - contacts.first_us[np.uint64(members[oldest])] >= span_us:
            if distinct:
                counts[numbers[oldest]] -= 1
                inside -= 0 if counts[numbers[oldest]] else 1
            else:
                inside -= contacts.amounts[np.uint64(members[oldest])]
            oldest += np.uint64(1)
        peak = max(peak, inside)
    return peak
