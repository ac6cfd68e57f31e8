"""Rerunning a paper's experiment into a folder."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from flowwarden.config import load_config
from flowwarden.errors import FlowwardenError, import_extra
from flowwarden.evaluation import results
from flowwarden.evaluation.experiment import SECTIONS, Experiment, Labelled, Trial, plan
from flowwarden.evaluation.papers import PAPERS, Paper
from flowwarden.features.examples import ExampleCollector, Examples
from flowwarden.files import written_whole
from flowwarden.inputs.reader import FlowReader
from flowwarden.model.ingest_stats import IngestStats, warn_if_incomplete
from flowwarden.outputs.text import without_formulas
from flowwarden.run.batch import ConfigInput, Inputs

MAX_ROWS, QUICK_ROWS = 500_000, 3000
_log = logging.getLogger("flowwarden")


def reproduce(
    method: str,
    inputs: Inputs,
    folder: str | os.PathLike[str],
    *,
    test: Inputs | None = None,
    quick: bool = False,
    seeds: int | None = None,
    max_rows: int | None = None,
    sections: Sequence[str] = SECTIONS,
    config: ConfigInput = None,
) -> tuple[pl.DataFrame, IngestStats]:
    """Write the tables and plots, and give the results and the ingest stats."""
    if method not in PAPERS:
        raise FlowwardenError(f"{method!r} has no paper to reproduce; choose from {', '.join(PAPERS)}")
    if unknown := set(sections) - set(SECTIONS):
        raise FlowwardenError(f"no section is called {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    for module in ("matplotlib", "jax"):
        import_extra(module, "deep", "reproduce")
    from flowwarden.evaluation.plots import pictures

    paper, folder = PAPERS[method], Path(folder)
    examples, hard_test, stats = _read(inputs, test, paper, max_rows or (QUICK_ROWS if quick else MAX_ROWS), config)
    folder.mkdir(parents=True, exist_ok=True)
    data = examples.rows, examples.families
    planned = plan(method, paper, seeds or (1 if quick else 3), quick, len(examples.rows), hard_test is not None)
    trials = [trial for trial in planned if trial.section in ("presets", *sections)]

    def on_progress(number: int, trial: Trial, is_known: bool) -> None:
        level = f" at {trial.level:,}" if trial.level else ""
        _log.info(
            f"[{number + 1}/{len(trials)}] {trial.section}: {trial.entry.label}{level}{' (done before)' * is_known}"
        )

    measured = Experiment(data, hard_test, folder / "trials.jsonl").run(trials, on_progress)
    table = results.with_paper(results.results_table(trials, measured), paper)
    with written_whole(folder / "results.csv") as draft:
        without_formulas(table.lazy()).collect().write_csv(draft)
    with written_whole(folder / "results.md") as draft:
        draft.write_text(results.markdown(table, _introduction(method, paper, examples, quick)), "utf-8")
    for name, figure in pictures(table, trials, measured, data, examples.space.names):
        with written_whole(folder / f"{name}.png") as draft:
            figure.savefig(draft, dpi=80)
    warn_if_incomplete(stats)
    return table, stats


def _read(
    inputs: Inputs, test: Inputs | None, paper: Paper, max_rows: int, config: ConfigInput
) -> tuple[Examples, Labelled | None, IngestStats]:
    options = load_config(config).input
    collectors, stats = [], IngestStats()
    for part, most in [(inputs, max_rows), *([(test, MAX_ROWS)] if test is not None else [])]:
        collectors.append(collector := ExampleCollector(most, only_families=paper.families))
        for batch in (reader := FlowReader(part, options)):
            collector.add(batch)
        stats.merge(reader.stats)
    if test is not None:
        collectors[0].share_features_with(collectors[1])
    examples = collectors[0].examples()
    stats.skip("rows without a label", examples.unlabelled)
    stats.skip("rows of families that the paper does not use", examples.left_out)
    tested = collectors[1].examples(examples.space) if test is not None else None
    return examples, (tested.rows, tested.families) if tested else None, stats


def _introduction(method: str, paper: Paper, examples: Examples, quick: bool) -> list[str]:
    rows = ", ".join(f"{name} {count:,} of {examples.read[name]:,}" for name, count in examples.kept.items())
    how = "removing duplicates" + (" and then sampling within each class" if examples.sampled else "")
    lines = [
        f"# {method}",
        f"The paper used {paper.data}. This input may be a sample with other class shares, so the figures stand side by "
        "side and are not like for like. All are percentages, with the deviation over seeds or folds.",
        f"Rows left after {how}: {rows}. Features: {np.shape(examples.rows)[1]}.",
        "This was a quick run, which only shows that the experiment works." if quick else "",
        paper.left_out,
    ]
    return "\n\n".join(filter(None, lines)).split("\n")
