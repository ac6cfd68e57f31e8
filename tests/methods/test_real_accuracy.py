"""Floors on the real benchmarks, for one seed. docs/results.md has the means of three."""

from functools import cache

import pytest

from flowwarden.evaluation.papers import PAPERS
from flowwarden.features.examples import ExampleCollector
from flowwarden.inputs.reader import FlowReader
from flowwarden.methods import make_method
from flowwarden.run.training import fit_classifier

NSL = "nsl-kdd/KDDTrain+.txt.gz"


@cache
def examples_of(path, families=()):
    collector = ExampleCollector(only_families=families)
    for batch in FlowReader(path):
        collector.add(batch)
    return collector.examples()


@pytest.mark.parametrize(
    ("method", "table", "floors"),
    [
        ("fcm-ae", "cse-cic-ids2018", {"class_accuracy": 0.99, "sensitivity": 0.99}),
        ("kmeans-dbn", "cse-cic-ids2018", {"class_accuracy": 0.99, "sensitivity": 0.99}),
        ("enhanced-id3", "cicids2017", {"accuracy": 0.993}),
        ("self-taught", "cicids2017", {"accuracy": 0.98}),
        ("lkm-fuzzy", NSL, {"f_measure": 0.97}),
        ("lkm-fuzzy", "kddcup99", {"f_measure": 0.985}),
        ("flibcm-maxout", NSL, {"accuracy": 0.994, "sensitivity": 0.99, "specificity": 0.99}),
    ],
)
def test_floor(data, method, table, floors):
    examples = examples_of(data / "benchmarks" / table, PAPERS[method].families)
    notes = fit_classifier(examples, method, make_method(method), holdout=0.2).notes
    assert {name: notes["holdout"][name] for name, floor in floors.items() if notes["holdout"][name] < floor} == {}
    assert notes["training"].get("benign rows spared the network", 1) >= 0.3
