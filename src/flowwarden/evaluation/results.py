"""An experiment's results as tables."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from flowwarden.evaluation.experiment import Trial
from flowwarden.evaluation.measures import MEASURES
from flowwarden.evaluation.papers import Paper
from flowwarden.model.labels import BENIGN

ATTACK_VIEW, MEAN_VIEW = "attack against benign", "mean of attack classes"
_FIGURES = [*MEASURES, "class_accuracy"]
TITLES = {
    "presets": "Both presets, at 80% training",
    "ablations": "Each swarm and clustering stage: without it, and with random search in its place",
    "hard-test": "Trained on all the input, and tested on the other data",
    "shares": "Training shares, and the comparison models",
    "folds": "Cross-validation",
    "clusters": "Cluster counts",
    "sizes": "Data sizes",
}
LEVELS = {"shares": "training %", "clusters": "clusters", "sizes": "rows"}


def results_table(trials: Sequence[Trial], results: Sequence[dict[str, Any]]) -> pl.DataFrame:
    """Percentages, as the mean and the deviation over seeds or folds, for each way of counting."""
    rows = []
    for trial, result in zip(trials, results, strict=True):
        measures = result["measures"]
        views = {ATTACK_VIEW: measures, MEAN_VIEW: measures["attack_class_mean"]}
        views |= {f"{name} against the rest": own for name, own in measures["classes"].items()}
        about = {"section": trial.section, "model": trial.entry.label, "level": trial.level}
        rows += [
            {**about, "view": view, **{name: own.get(name) for name in _FIGURES}, "training_s": result["training_s"]}
            for view, own in views.items()
        ]
    figures = pl.col(_FIGURES).cast(pl.Float64) * 100
    return (
        pl.DataFrame(rows, infer_schema_length=None)
        .group_by("section", "model", "level", "view", maintain_order=True)
        .agg(
            pl.len().alias("runs"),
            figures.mean().round(3),
            figures.std().round(3).name.suffix("_sd"),
            pl.mean("training_s").round(1),
        )
    )


def with_paper(table: pl.DataFrame, paper: Paper) -> pl.DataFrame:
    stated = {"section": "presets", "model": "the paper", "view": paper.basis, **paper.figures}
    return (
        pl.concat([pl.DataFrame([stated]), table], how="diagonal_relaxed").select(table.columns)
        if paper.figures
        else table
    )


def markdown(table: pl.DataFrame, introduction: Sequence[str]) -> str:
    lines = [*introduction]
    for (section,), rows in table.partition_by("section", as_dict=True).items():
        # Normal as the positive class is how one paper counts.
        views = [ATTACK_VIEW, f"{BENIGN} against the rest"] if section == "sizes" else [ATTACK_VIEW]
        shown = rows if section == "presets" else rows.filter(pl.col("view").is_in(views))
        headings = ["model", *([LEVELS[section]] if section in LEVELS else []), "counted as", *_FIGURES]
        lines += ["", f"## {TITLES[section]}", "", f"| {' | '.join(headings)} |", "|" + "---|" * len(headings)]
        for row in shown.iter_rows(named=True):
            cells = [row["model"], *([f"{row['level']:,}"] if section in LEVELS else []), row["view"]]
            lines.append(f"| {' | '.join(cells + [_cell(row[name], row[f'{name}_sd']) for name in _FIGURES])} |")
    return "\n".join(lines) + "\n"


def _cell(mean: float | None, deviation: float | None) -> str:
    return "" if mean is None else f"{mean:.2f}" + ("" if deviation is None else f" ± {deviation:.2f}")
