"""Random-forest feature selection, groups by Euclidean similarity, and an information-gain tree for each group.

From "Implementation of Intrusion detection and prevention with Deep Learning in Cloud Computing".
"""

from typing import ClassVar

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from flowwarden.learning.clustering.leaders import SimilarityGroups
from flowwarden.learning.estimator import Amount, Positive, seed_from, settings
from flowwarden.learning.sampling import by_class
from flowwarden.learning.scaling import Scaler, Selection
from flowwarden.learning.stage import Array, Chain, Stage
from flowwarden.learning.trees.forest import from_sklearn
from flowwarden.methods.method import Method

_FOREST_TREES, _FOREST_ROWS_A_CLASS = 30, 10_000


@settings
class EnhancedId3(Method):
    published: ClassVar = {"log": False, "groups": 16, "regroup": False}

    log: bool = True
    clip: Amount = 3.0
    groups: Positive = 4
    # Place the training rows as new rows will be placed, by the nearest group, before growing the trees.
    regroup: bool = True

    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        scaler = Scaler.fit(rows, "standard", self.log, self.clip)
        rows, sample = scaler.apply(rows), by_class(classes, _FOREST_ROWS_A_CLASS, random)
        forest = RandomForestClassifier(_FOREST_TREES, n_jobs=-1, random_state=seed_from(random))
        importance = forest.fit(rows[sample], classes[sample]).feature_importances_
        selection = Selection(np.flatnonzero(importance > 0) if importance.any() else np.arange(rows.shape[1]))
        self.report_["features kept"] = len(selection.columns)
        grouping = SimilarityGroups(n_clusters=self.groups).fit(rows := selection.apply(rows))
        groups = grouping.predict(rows) if self.regroup else grouping.labels_

        def grow(rows: Array, classes: Array) -> Stage:
            tree = DecisionTreeClassifier(criterion="entropy", random_state=seed_from(random)).fit(rows, classes)
            return from_sklearn([tree], tree.classes_, len(self.classes_))

        return Chain([scaler, selection, self._for_each_cluster(grouping.stage_, groups, rows, classes, grow)])
