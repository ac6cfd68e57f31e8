"""The papers' ten measures. One that would divide by zero is None."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from flowwarden.model.labels import BENIGN

MEASURES = (
    "accuracy",
    "sensitivity",
    "specificity",
    "precision",
    "f_measure",
    "mcc",
    "npv",
    "fpr",
    "fnr",
    "fdr",
)
# Rows, by their true and their predicted class.
Confusion = Counter[tuple[str, str]]
Measures = dict[str, float | None]


def confusion_of(truth: Iterable[str], predicted: Iterable[str]) -> Confusion:
    pairs = pl.DataFrame({"truth": truth, "predicted": predicted}).drop_nulls().group_by(pl.all()).len()
    return Counter({(true, said): count for true, said, count in pairs.iter_rows()})


def ten_measures(confusion: Confusion, positive: set[str]) -> Measures:
    cells: Counter[tuple[bool, bool]] = Counter()
    for (true, said), count in confusion.items():
        cells[true in positive, said in positive] += count
    hit, miss, false_alarm, cleared = (
        cells[True, True],
        cells[True, False],
        cells[False, True],
        cells[False, False],
    )
    spread = math.sqrt((hit + miss) * (hit + false_alarm) * (cleared + miss) * (cleared + false_alarm))
    fractions = [
        (hit + cleared, cells.total()),
        (hit, hit + miss),
        (cleared, cleared + false_alarm),
        (hit, hit + false_alarm),
        (2 * hit, 2 * hit + miss + false_alarm),
        (hit * cleared - miss * false_alarm, spread),
        (cleared, cleared + miss),
        (false_alarm, cleared + false_alarm),
        (miss, hit + miss),
        (false_alarm, hit + false_alarm),
    ]
    return {name: above / below if below else None for name, (above, below) in zip(MEASURES, fractions, strict=True)}


def report(confusion: Confusion) -> dict[str, Any]:
    """Attack against benign at the top level; then each class against the rest, and the attack classes' mean."""
    true_classes = sorted({true for true, _ in confusion})
    every_class = sorted({name for pair in confusion for name in pair})
    by_class = {name: ten_measures(confusion, {name}) for name in true_classes}
    rows = confusion.total()
    return {
        "rows": rows,
        **ten_measures(confusion, set(every_class) - {BENIGN}),
        "class_accuracy": sum(confusion[name, name] for name in true_classes) / rows if rows else None,
        "classes": {
            name: {"rows": sum(confusion[name, said] for said in every_class), **measures}
            for name, measures in by_class.items()
        },
        "attack_class_mean": mean_measures([measures for name, measures in by_class.items() if name != BENIGN]),
        "confusion": {true: {said: confusion[true, said] for said in every_class} for true in true_classes},
    }


def mean_measures(several: Iterable[Mapping[str, float | None]]) -> Measures:
    several = list(several)
    known = {name: [value for one in several if (value := one[name]) is not None] for name in MEASURES}
    return {name: sum(values) / len(values) if values else None for name, values in known.items()}
