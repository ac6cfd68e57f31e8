"""Each paper's experiment, and the figures that it reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Entry:
    """One line of a results table."""

    label: str
    method: str
    preset: str = "tuned"
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Paper:
    data: str
    # Percentages, and how the paper arrives at them.
    figures: Mapping[str, float]
    basis: str
    comparisons: Sequence[Entry]
    ablations: Sequence[Entry]
    families: Sequence[str] = ()
    folds: int = 0
    cluster_setting: str = ""
    cluster_counts: Sequence[int] = ()
    sizes: Sequence[int] = ()
    left_out: str = ""


def _models(*methods: str) -> list[Entry]:
    return [Entry(method, method) for method in methods]


def _variants(method: str, preset: str, key: str, *values: Any) -> list[Entry]:
    return [Entry(f"{method} {preset}, {key}={value}", method, preset, {key: value}) for value in values]


def _swarm_ablations(method: str, key: str = "optimiser") -> list[Entry]:
    return [entry for preset in ("tuned", "published") for entry in _variants(method, preset, key, "none", "random")]


_FIVE_CLASSES = ("benign", "botnet", "brute_force", "ddos", "dos")
_CLOUD_BASELINES = [
    *_models("svm", "lstm", "dnn", "gru", "cnn"),
    Entry("belief network alone", "kmeans-dbn", "tuned", {"clusters": 1, "optimiser": "none"}),
    *_variants("kmeans-dbn", "published", "optimiser", "whale", "moth-flame", "sea-lion", "spider-monkey"),
]
_TREE_BASELINES = _models("logistic-regression", "random-forest", "lightgbm")
_ONE_AGAINST_REST = "the mean over the attack families, each against the rest"

PAPERS = {
    "fcm-ae": Paper(
        data="CSE-CIC-IDS2018",
        figures={"accuracy": 95.3, "sensitivity": 47.8, "specificity": 99.0, "precision": 94.7},
        basis=_ONE_AGAINST_REST,
        comparisons=[*_CLOUD_BASELINES, Entry("kmeans-dbn published", "kmeans-dbn", "published")],
        ablations=[*_variants("fcm-ae", "tuned", "gate", "none"), *_swarm_ablations("fcm-ae")],
        families=_FIVE_CLASSES,
        cluster_setting="sub_clusters",
        cluster_counts=(8, 16, 32, 64),
    ),
    "kmeans-dbn": Paper(
        data="CSE-CIC-IDS2018",
        figures={"accuracy": 93, "sensitivity": 81, "specificity": 95},
        basis=_ONE_AGAINST_REST,
        comparisons=_CLOUD_BASELINES,
        ablations=[
            *_variants("kmeans-dbn", "tuned", "clusters", 1),
            *_variants("kmeans-dbn", "tuned", "seeding_optimiser", "none", "random"),
            *_swarm_ablations("kmeans-dbn"),
        ],
        families=_FIVE_CLASSES,
        cluster_setting="clusters",
        cluster_counts=(1, 2, 3, 4),
    ),
    "enhanced-id3": Paper(
        data="CICIDS2017",
        figures={"accuracy": 99.85, "sensitivity": 99.64, "precision": 99.12},
        basis="attack against benign, on an 80/20 split",
        comparisons=_TREE_BASELINES,
        ablations=[
            *_variants("enhanced-id3", "tuned", "groups", 1),
            *_variants("enhanced-id3", "published", "groups", 1),
        ],
        folds=5,
        cluster_setting="groups",
        cluster_counts=(2, 4, 8, 16),
    ),
    "self-taught": Paper(
        data="CICIDS2017",
        figures={},
        basis="the paper gives no figure for this method",
        comparisons=_TREE_BASELINES,
        ablations=_variants("self-taught", "tuned", "epochs", 0),
        folds=5,
    ),
    "lkm-fuzzy": Paper(
        data="NSL-KDD by name, and KDD Cup 99 by its size",
        figures={"precision": 96.54, "sensitivity": 89.26, "f_measure": 91.83},
        basis="normal as the positive class, with 5 clusters and 20,000 rows",
        comparisons=[
            *_variants("lkm-fuzzy", "tuned", "clusterer", "kmeans", "fcm"),
            *_variants("lkm-fuzzy", "tuned", "classifier", "knn", "network"),
            *_variants("lkm-fuzzy", "tuned", "optimiser", "pso", "genetic"),
        ],
        ablations=[*_variants("lkm-fuzzy", "tuned", "clusters", 1), *_swarm_ablations("lkm-fuzzy")],
        cluster_setting="clusters",
        cluster_counts=(3, 4, 5, 6),
        sizes=(10_000, 15_000, 20_000, 25_000),
    ),
    "flibcm-maxout": Paper(
        data="NSL-KDD",
        figures={"accuracy": 97.6, "sensitivity": 98, "specificity": 97},
        basis="attack against benign, at 90% training",
        comparisons=[
            *_models("conv-autoencoder", "decision-tree", "dnn", "voting"),
            *_variants("flibcm-maxout", "published", "optimiser", "wcc"),
        ],
        ablations=[*_variants("flibcm-maxout", "tuned", "partitions", 1), *_swarm_ablations("flibcm-maxout")],
        cluster_setting="partitions",
        cluster_counts=(2, 4, 6, 8),
        left_out="The paper also compares with a deep Q network, which it does not describe. That is left out.",
    ),
}
