"""Leader kernel k-means; then for each cluster, fuzzy rules that Grey Wolf selects.

From Shyla and Sujatha, "Cloud Security: LKM and Optimal Fuzzy System for Intrusion Detection in Cloud Environment".
"""

from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from flowwarden.learning.clustering.fuzzy import FuzzyCMeans
from flowwarden.learning.clustering.kmeans import SwarmKMeans
from flowwarden.learning.clustering.leaders import LeaderKernelKMeans
from flowwarden.learning.estimator import Optimiser, Positive, seed_from, settings
from flowwarden.learning.fuzzy import induction
from flowwarden.learning.fuzzy.rules import FuzzyRules
from flowwarden.learning.sampling import by_class
from flowwarden.learning.scaling import Scaler
from flowwarden.learning.stage import Array, Chain, Stage
from flowwarden.methods.classic import nearest_neighbours
from flowwarden.methods.deep import trained_network
from flowwarden.methods.method import Method

_CLUSTERERS: dict[str, Any] = {
    "lkm": LeaderKernelKMeans,
    "kmeans": partial(SwarmKMeans, optimiser="none"),
    "fcm": FuzzyCMeans,
}
_RULE_ROWS_A_CLASS = 20_000


@settings
class LkmFuzzy(Method):
    uses_benign = True
    published: ClassVar = {"log": False, "cuts": "median", "fitness": "precision"}

    log: bool = True
    clusterer: Literal["lkm", "kmeans", "fcm"] = "lkm"
    clusters: Positive = 5
    classifier: Literal["rules", "knn", "network"] = "rules"
    cuts: induction.Cuts = "quantiles"
    candidate_rules: Positive = 60
    most_conditions: Positive = 6
    fitness: induction.Fitness = "f-measure"
    optimiser: Optimiser = "grey-wolf"
    evaluations: Positive = 3000

    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        scaler = Scaler.fit(rows, "range", self.log)
        rows = scaler.apply(rows)
        clusterer = _CLUSTERERS[self.clusterer](n_clusters=self.clusters, random_state=seed_from(random)).fit(rows)
        train = {
            "rules": partial(self._rules, random=random),
            "knn": partial(nearest_neighbours, class_count=len(self.classes_), random=random),
            "network": partial(trained_network, class_count=len(self.classes_), random=random),
        }[self.classifier]
        return Chain([scaler, self._for_each_cluster(clusterer.stage_, clusterer.labels_, rows, classes, train)])

    def _rules(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        # The class of a row that fits no rule.
        otherwise = int(np.bincount(classes).argmax()) if self.benign_ is None else self.benign_
        chosen = by_class(classes, _RULE_ROWS_A_CLASS, random)
        rows, classes = rows[chosen], classes[chosen]
        knots = induction.find_knots(rows, self.cuts)
        terms = induction.terms_of(rows, knots)
        conditions, conclusions = induction.draw_rules(
            terms, classes, otherwise, self.candidate_rules, self.most_conditions, random
        )
        strengths = induction.rule_strengths(rows, knots, conditions)
        kept, threshold, search = induction.select_rules(
            strengths, classes != otherwise, self.fitness, self.optimiser, self.evaluations, random
        )
        self._note_search(search)
        self.report_["rules"] = self.report_.get("rules", 0) + len(kept)
        if not len(kept):
            return self._always(otherwise)
        conditions = conditions[kept]
        columns, conditions[..., 1] = np.unique(conditions[..., 1], return_inverse=True)
        names = [str(name) for name in self.classes_]
        return FuzzyRules(columns, knots[columns], conditions, conclusions[kept], threshold, otherwise, names)
