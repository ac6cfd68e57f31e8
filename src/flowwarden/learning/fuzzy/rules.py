"""IF-THEN rules over low, medium and high, and how strongly a row fires them."""

from dataclasses import dataclass

import numpy as np

from flowwarden.learning.stage import Array, Columns, Stage, number

TERMS = ("low", "medium", "high")
# How far along the axis each stretch between knots goes: the terms peak at 0, 1 and 2, and cross at the cuts.
_STRETCHES = (0.5, 1.0, 0.5)


def grades(values: Array, knots: Array) -> Array:
    """Triangular memberships as (term, feature, row). Knots are a feature's least value, two cuts, and greatest."""
    by_feature, place = np.ascontiguousarray(values.T), np.float32(0)
    for at, stretch in enumerate(_STRETCHES):
        begin, length = knots[:, at, None], np.maximum(knots[:, at + 1, None] - knots[:, at, None], 1e-9)
        place = place + np.clip((by_feature - begin) * (stretch / length), 0, stretch)
    return np.maximum(np.stack([1 - place, 1 - np.abs(place - 1), place - 1]), 0)


def firing(memberships: Array, conditions: Array) -> Array:
    """As (rule, row). Conditions are (rule, slot, [term, feature]); a short rule repeats one of its own."""
    return memberships[conditions[..., 0], conditions[..., 1]].min(axis=1)


@dataclass
class FuzzyRules(Stage):
    """A row's score is its strongest rule's firing. Above the threshold, it is of that rule's class."""

    columns: Array
    knots: Array
    conditions: Array
    conclusions: Array
    threshold: float
    benign: int
    class_names: list[str]

    def apply(self, rows: Array) -> Array:
        strengths = firing(grades(rows.take(self.columns, axis=1), self.knots), self.conditions)
        # Stretched so that the threshold is at one half.
        scores = np.interp(strengths.max(axis=0), [0, self.threshold, 1], [0, 0.5 - 1e-6, 1])
        shares = np.zeros((len(rows), len(self.class_names)))
        shares[np.arange(len(rows)), self.conclusions[strengths.argmax(axis=0)]] = scores
        shares[:, self.benign] = 1 - scores
        return shares

    def explain(self, row: Array, columns: Columns) -> list[str]:
        strengths = firing(grades(row[None, self.columns], self.knots), self.conditions)[:, 0]
        fired = [rule for rule in np.argsort(-strengths, kind="stable")[:2] if strengths[rule] > self.threshold]
        return [self.in_words(rule, columns) for rule in fired]

    def in_words(self, rule: int, columns: Columns) -> str:
        parts = []
        for term, feature in dict.fromkeys(map(tuple, self.conditions[rule].tolist())):
            column = int(self.columns[feature])
            low, high = (number(columns.in_own_unit(column, float(cut))) for cut in self.knots[feature, 1:3])
            span = [f"below {low}", f"{low} to {high}", f"above {high}"][term]
            parts.append(f"{columns.names[column]} is {TERMS[term]} ({span})")
        return f"IF {' AND '.join(parts)} THEN {self.class_names[self.conclusions[rule]]}"
