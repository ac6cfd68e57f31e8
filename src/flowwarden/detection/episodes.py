"""An episode is the contacts of one key, such as a source and a port, up to a long silence."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from flowwarden.detection.distinct import Scratch, number_distinct
from flowwarden.detection.view import By, View
from flowwarden.kernels import Array, kernel, step
from flowwarden.model.contact import DAY_MINUTES

# After this long a silence, the same behaviour is a new episode.
QUIET_MINUTES = DAY_MINUTES


class _Grouping(NamedTuple):
    by: np.uint64
    quiet_minutes: int
    min_rows: int
    varied: np.uint64


@dataclass(frozen=True, eq=False)
class Episodes:
    view: View
    by: By
    # Rows of the view. Those of episode n are `rows[bounds[n] : bounds[n + 1]]`, in order of time.
    rows: Array
    bounds: Array
    # What is known of each episode. Its signals will carry these. Each is an array or a series.
    facts: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        view: View,
        by: By,
        where: Array | None = None,
        quiet_minutes: int = QUIET_MINUTES,
        min_rows: int = 1,
        varied: By = By.SUBJECT_ALONE,
    ) -> "Episodes":
        """Of the contacts that are chosen in `where`. Keys with fewer than `min_rows` are left out.

        So are the subjects whose `varied` peer or port, if that is given, cannot have as many values.
        """
        chosen = np.ones(len(view), bool) if where is None else where
        if not (count := int(np.count_nonzero(chosen))):
            return cls(view, by, np.empty(0, np.int64), np.zeros(1, np.int64))
        picked, rows, bounds = np.empty((3, count + 1), np.int64)
        _pick(view.order, chosen, picked)
        columns = view.subjects, view.edges, view.contacts.minute
        grouping = _Grouping(np.uint64(by), quiet_minutes, min_rows, np.uint64(varied))
        found = _group(picked[:count], *columns, grouping, view.scratch, rows, bounds)
        return cls(view, by, rows[: bounds[found]], bounds[: found + 1])

    @classmethod
    def joined(cls, several: Sequence["Episodes"], by: By, quiet_minutes: int = QUIET_MINUTES) -> "Episodes":
        """Their rows, grouped anew by no more than they were. Each fact is the highest that a member had."""
        filled = [episodes for episodes in several if len(episodes)]
        if not filled or (len(filled) == 1 and filled[0].by == by):
            return replace((filled or several)[0], by=by)
        whole = cls.of(filled[0].view, by, np.logical_or.reduce([one.mask() for one in filled]), quiet_minutes)
        numbers, facts = whole.spread(np.arange(len(whole))), dict[str, Array]()
        for one in filled:
            for name, values in one.facts.items():
                np.maximum.at(
                    facts.setdefault(name, np.zeros(len(whole), values.dtype)), numbers[one.first_rows], values
                )
        return replace(whole, facts=facts)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def sizes(self) -> Array:
        return np.diff(self.bounds)

    @property
    def first_rows(self) -> Array:
        return self.rows[self.bounds[:-1]]

    @property
    def last_rows(self) -> Array:
        return self.rows[self.bounds[1:] - 1]

    def narrowed(self) -> "Episodes":
        """In a view of their own rows alone, which cost less to compute on."""
        return replace(self, view=self.view.take(self.rows), rows=np.arange(len(self.rows)))

    def mask(self) -> Array:
        """For each row of the view, whether it is in an episode."""
        mask = np.zeros(len(self.view), bool)
        mask[self.rows] = True
        return mask

    def spread(self, values: Array) -> Array:
        """For each row of the view, its episode's value; zero if it has none."""
        spread = np.zeros(len(self.view), values.dtype)
        spread[self.rows] = np.repeat(values, self.sizes)
        return spread

    def frame(self, *names: str) -> pl.DataFrame:
        """Some columns of the episodes' rows, with the number of each row's `episode`."""
        numbers = pl.Series("episode", np.repeat(np.arange(len(self)), self.sizes))
        return self.view.contacts.take(self.rows).frame(*names).hstack([numbers])

    def total(self, values: Array) -> Array:
        """`values` has one for each row of the view. A condition counts the rows that meet it."""
        return self._reduced(values, is_total=True)

    def highest(self, values: Array) -> Array:
        """Of values that are never negative."""
        return self._reduced(values, is_total=False)

    def _reduced(self, values: Array, is_total: bool) -> Array:
        # Each type needs a kernel of its own.
        if values.dtype not in (np.uint32, np.int64):
            values = values.astype(np.uint32)
        _reduce(values, self.rows, self.bounds, is_total, results := np.empty(len(self), np.int64))
        return results

    def has_varied_source_ports(self) -> Array:
        """One source port throughout means one connection, which its exporter reported in pieces."""
        firsts, lasts = self.view.contacts.first_src_port, self.view.contacts.last_src_port
        one = firsts[self.first_rows]
        return (self.total((firsts != self.spread(one)) | (firsts != lasts)) > 0) | (one == 0)

    def with_facts(self, **facts: Array | pl.Series) -> "Episodes":
        return replace(self, facts=self.facts | facts)

    def keep(self, is_kept: Array) -> "Episodes":
        """`is_kept` has a value for each episode."""
        if is_kept.all():
            return self
        sizes, kept = self.sizes, np.flatnonzero(is_kept)
        facts = {name: values[kept] for name, values in self.facts.items()}
        return Episodes(
            self.view, self.by, self.rows[np.repeat(is_kept, sizes)], np.append(0, np.cumsum(sizes[kept])), facts
        )


@kernel
def _pick(order: Array, chosen: Array, picked: Array) -> None:
    """`picked` has room for one more than are chosen, which saves a branch."""
    count = np.uint64(0)
    for row in order:
        picked[count] = row
        count += np.uint64(chosen[np.uint64(row)])


@kernel
def _group(
    picked: Array,
    subjects: Array,
    edges: Array,
    minutes: Array,
    grouping: _Grouping,
    scratch: Scratch,
    rows: Array,
    bounds: Array,
) -> int:
    """Goes a subject at a time. Returns how many episodes there are."""
    begin = filled = found = 0
    while begin < len(picked):
        end, subject, edge = begin + 1, subjects[picked[begin]], edges[picked[begin]]
        # The bits in which the subject's edges differ, and how many values they can have at most.
        differences, values = np.uint64(0), 1
        while end < len(picked) and subjects[np.uint64(picked[end])] == subject:
            change, edge = edges[np.uint64(picked[end])] ^ edge, edges[np.uint64(picked[end])]
            differences |= change
            values += 1 if change & grouping.varied or not grouping.varied else 0
            end += 1
        stretch, begin, first = picked[begin:end], end, filled
        if values < grouping.min_rows:
            continue
        if differences & grouping.by:
            filled = _by_key(stretch, edges, grouping, scratch, rows, filled)
        else:
            for row in stretch:
                rows[filled] = row
                filled += 1
        for at in range(first, filled):
            this, before = np.uint64(rows[at]), np.uint64(rows[max(at - 1, first)])
            is_new_key = at == first or (edges[this] ^ edges[before]) & grouping.by != 0
            if is_new_key or minutes[this] > minutes[before] + grouping.quiet_minutes:
                bounds[found] = at
                found += 1
    bounds[found] = filled
    return found


@step
def _by_key(stretch: Array, edges: Array, grouping: _Grouping, scratch: Scratch, rows: Array, filled: int) -> int:
    """Adds the stretch to `rows`, sorted by counting. Returns how far those are then filled."""
    counts, numbers = scratch.counts, scratch.numbers
    keys = number_distinct(edges, grouping.by, stretch, scratch)
    for key in range(keys):
        counts[key] = 0
    for place in range(len(stretch)):
        counts[numbers[place]] += 1
    # From here `counts` holds where each key's next row goes. Rows that are left out all go to the spare last place.
    spare = len(rows) - 1
    for key in range(keys):
        size = counts[key]
        counts[key] = filled if size >= grouping.min_rows else spare
        filled += size if size >= grouping.min_rows else 0
    for place in range(len(stretch)):
        at = counts[numbers[place]]
        rows[at] = stretch[place]
        counts[numbers[place]] = min(at + 1, spare)
    return filled


@kernel
def _reduce(values: Array, rows: Array, bounds: Array, is_total: bool, results: Array) -> None:
    for episode in range(len(results)):
        result = 0
        for row in rows[bounds[episode] : bounds[episode + 1]]:
            value = np.int64(values[np.uint64(row)])
            result = result + value if is_total else max(result, value)
        results[episode] = result
