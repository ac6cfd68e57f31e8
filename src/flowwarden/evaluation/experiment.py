"""Planning and running an experiment's trials. Each result is kept at once, so that a run can resume."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from flowwarden.evaluation import splits
from flowwarden.evaluation.measures import confusion_of, report
from flowwarden.evaluation.papers import Entry, Paper
from flowwarden.learning.sampling import in_proportion
from flowwarden.learning.stage import Array
from flowwarden.methods.registry import make_method

SECTIONS = ("presets", "ablations", "hard-test", "shares", "folds", "clusters", "sizes")
SHARES, USUAL_SHARE = (60, 70, 80, 90), 80
Labelled = tuple[Array, Array]


@dataclass(frozen=True)
class Trial:
    section: str
    entry: Entry
    # What the section varies, for its table.
    level: int | None = None
    seed: int = 0
    share: int = USUAL_SHARE
    fold: tuple[int, int] | None = None
    size: int | None = None


def plan(method: str, paper: Paper, seeds: int, quick: bool, rows: int, has_hard_test: bool) -> list[Trial]:
    presets = [Entry(f"{method} {preset}", method, preset) for preset in ("tuned", "published")]
    trials = [Trial("presets", entry, seed=seed) for entry in presets for seed in range(seeds)]
    trials += [Trial("ablations", entry, seed=seed) for entry in [*presets, *paper.ablations] for seed in range(seeds)]
    trials += [
        Trial("hard-test", entry, seed=seed, share=100) for entry in presets for seed in range(seeds * has_hard_test)
    ]
    for entry in [*presets, *paper.comparisons]:
        shares = SHARES if entry in presets or not quick else [USUAL_SHARE]
        trials += [Trial("shares", entry, share, share=share) for share in shares]
        folds = paper.folds if entry in presets or not quick else 0
        trials += [Trial("folds", entry, fold=(fold, folds)) for fold in range(folds)]
        if entry.method != method or (quick and entry not in presets):
            continue
        if entry in presets or paper.sizes:
            for count in paper.cluster_counts:
                varied = Entry(entry.label, method, entry.preset, {**entry.settings, paper.cluster_setting: count})
                trials.append(Trial("clusters", varied, count))
        # With fewer rows than the paper had, the sizes shrink in proportion.
        sizes = [size * min(rows, paper.sizes[-1]) // paper.sizes[-1] for size in paper.sizes]
        trials += [Trial("sizes", entry, size, size=size) for size in sizes]
    return trials


class Experiment:
    def __init__(self, data: Labelled, hard_test: Labelled | None, journal: Path) -> None:
        self._data, self._hard_test, self._journal = data, hard_test, journal
        self._marks = [_fingerprint(data), hard_test and _fingerprint(hard_test)]
        self._done: dict[str, dict[str, Any]] = {}
        for line in journal.read_text().splitlines() if journal.exists() else []:
            try:
                record = json.loads(line)
            except ValueError:
                continue  # cut off by an interruption
            self._done[record["key"]] = record

    def run(self, trials: Sequence[Trial], on_progress: Callable[[int, Trial, bool], None]) -> list[dict[str, Any]]:
        results = []
        for number, trial in enumerate(trials):
            entry = trial.entry
            estimator = make_method(entry.method, entry.preset, **entry.settings, random_state=trial.seed)
            marks = self._marks if trial.section == "hard-test" else self._marks[:1]
            key = repr((marks, entry.method, estimator.get_params(), trial.share, trial.fold, trial.size))
            key = hashlib.sha256(key.encode()).hexdigest()[:24]
            on_progress(number, trial, key in self._done)
            if key not in self._done:
                self._done[key] = {"key": key, **self._measure(trial, estimator)}
                with self._journal.open("a") as journal:
                    journal.write("\n" + json.dumps(self._done[key]) + "\n")
            results.append(self._done[key])
        return results

    def _measure(self, trial: Trial, estimator: Any) -> dict[str, Any]:
        rows, labels = self._data
        if trial.size:
            chosen = in_proportion(labels, trial.size, np.random.default_rng(trial.seed))
            rows, labels = rows[chosen], labels[chosen]
        if trial.fold:
            held = splits.folds(labels, trial.fold[1], trial.seed)[trial.fold[0]]
        else:
            held = splits.stratified(labels, 1 - trial.share / 100, trial.seed)
        test_rows, truth = (
            self._hard_test if trial.section == "hard-test" and self._hard_test else (rows[held], labels[held])
        )
        begin = time.perf_counter()
        estimator.fit(rows[~held], labels[~held])
        seconds = time.perf_counter() - begin
        measures = report(confusion_of(truth, estimator.predict(test_rows)))
        return {"measures": measures, "training_s": seconds, "training": estimator.report_}


def _fingerprint(data: Labelled) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(data[0]).data)
    digest.update(np.unique(data[1], return_inverse=True)[1].tobytes())
    return digest.hexdigest()
