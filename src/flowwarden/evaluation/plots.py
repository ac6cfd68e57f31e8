"""An experiment's results as pictures."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from flowwarden.evaluation.experiment import Labelled, Trial
from flowwarden.evaluation.measures import MEASURES
from flowwarden.evaluation.results import ATTACK_VIEW, LEVELS
from flowwarden.learning.clustering.kmeans import SwarmKMeans
from flowwarden.learning.sampling import by_class
from flowwarden.learning.scaling import Scaler, principal_components
from flowwarden.methods.classic import RandomForest

_FEATURES_SHOWN, _SCATTER_ROWS_A_CLASS, _FOREST_ROWS_A_CLASS = 20, 600, 5000


def pictures(
    table: pl.DataFrame, trials: Sequence[Trial], results: Sequence[dict[str, Any]], data: Labelled, names: list[str]
) -> Iterator[tuple[str, Figure]]:
    shown = table.filter((pl.col("view") == ATTACK_VIEW) | (pl.col("model") == "the paper"))
    for (section,), rows in shown.partition_by("section", as_dict=True).items():
        yield f"measures-{section}", _bars(rows, LEVELS.get(section, ""))
    firsts = {trial.entry.label: result for trial, result in reversed(list(zip(trials, results, strict=True)))}
    yield "convergence", _convergence(dict(reversed(firsts.items())))
    yield (
        "confusion",
        _confusion({trial.entry.label: firsts[trial.entry.label] for trial in trials if trial.section == "presets"}),
    )
    yield "feature-importance", _importance(data, names)
    yield "cluster-scatter", _scatter(data)


def _bars(rows: pl.DataFrame, level_name: str) -> Figure:
    figure = Figure((18, 8), layout="constrained")
    models, levels = (
        rows["model"].unique(maintain_order=True),
        rows["level"].unique(maintain_order=True).sort().to_list(),
    )
    for axes, measure in zip(figure.subplots(2, 5).flat, MEASURES, strict=True):
        for number, model in enumerate(models):
            own = rows.filter(model=model)
            places = np.array([levels.index(level) for level in own["level"]]) + 0.8 * (
                (number + 0.5) / len(models) - 0.5
            )
            colour = f"C{number % 10}"
            axes.bar(
                places,
                own[measure].to_numpy(),
                0.8 / len(models),
                label=model,
                color=colour,
                hatch="//" * (number // 10),
            )
        axes.set(
            title=f"{measure} (%)",
            xlabel=level_name,
            xticks=range(len(levels)),
            xticklabels=[level or "" for level in levels],
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _convergence(results: dict[str, dict[str, Any]]) -> Figure:
    figure = Figure((14, 6), layout="constrained")
    searching, descending = figure.subplots(1, 2)
    for label, result in results.items():
        if len(history := result["training"].get("convergence", [])) > 2:
            searching.step(*zip(*history, strict=True), where="post", label=label)
        if len(losses := result["training"].get("loss", [])) > 1:
            descending.plot(np.linspace(0, 100, len(losses)), losses, label=label)
    searching.set(title="Swarm search", xlabel="evaluations", ylabel="best cost")
    descending.set(title="Gradient descent", xlabel="% of training", ylabel="loss")
    for axes in (searching, descending):
        if axes.lines:
            axes.legend(fontsize="small")
        else:
            axes.text(0.5, 0.5, "no model here has this stage", ha="center")
    return figure


def _confusion(results: dict[str, dict[str, Any]]) -> Figure:
    figure = Figure((7 * len(results), 6), layout="constrained")
    for axes, (label, result) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        confusion = result["measures"]["confusion"]
        counts = np.array([list(row.values()) for row in confusion.values()])
        axes.imshow(counts / counts.sum(axis=1, keepdims=True), cmap="Blues", vmin=0, vmax=1.6)
        for (row, column), count in np.ndenumerate(counts):
            axes.text(column, row, f"{count:,}", ha="center", va="center")
        axes.set(title=label, xlabel="predicted", ylabel="true", yticks=range(len(counts)), yticklabels=list(confusion))
        axes.set_xticks(range(counts.shape[1]), list(next(iter(confusion.values()))), rotation=30)
    return figure


def _importance(data: Labelled, names: list[str]) -> Figure:
    chosen = by_class(data[1], _FOREST_ROWS_A_CLASS, np.random.default_rng(0))
    importance = np.array(RandomForest().fit(data[0][chosen], data[1][chosen]).report_["importance"])
    top = importance.argsort()[-_FEATURES_SHOWN:]
    axes = (figure := Figure((8, 6), layout="constrained")).subplots()
    axes.barh([names[column].replace("$", r"\$") for column in top], importance[top])
    axes.set(title="Impurity importance in a random forest")
    return figure


def _scatter(data: Labelled) -> Figure:
    chosen = by_class(data[1], _SCATTER_ROWS_A_CLASS, np.random.default_rng(0))
    rows, labels = Scaler.fit(data[0], "symmetric", log=True).apply(data[0][chosen]), data[1][chosen]
    points = principal_components(rows, 2).apply(rows)
    clusters = SwarmKMeans(n_clusters=len(np.unique(labels))).fit(rows).labels_
    figure = Figure((13, 6), layout="constrained")
    for axes, title, groups in zip(
        figure.subplots(1, 2), ["k-means clusters", "classes"], [clusters, labels], strict=True
    ):
        for group in np.unique(groups):
            axes.scatter(points[groups == group, 0], points[groups == group, -1], s=8, alpha=0.6, label=str(group))
        axes.set(title=title, xlabel="first principal component", ylabel="second")
        axes.legend()
    return figure
