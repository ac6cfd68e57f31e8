"""PCA, a fuzzy c-means gate with Spider Monkey sub-clusters, and an autoencoder that names the family.

From "Intrusion Detection on AWS Cloud through Hybrid Deep Learning Algorithm".
"""

from typing import ClassVar, Literal

import numpy as np

from flowwarden.learning.clustering.assignment import Router
from flowwarden.learning.clustering.fuzzy import ClusterMergingPoint
from flowwarden.learning.estimator import Amount, Count, Optimiser, Positive, Rate, Share, Widths, seed_from, settings
from flowwarden.learning.networks.descent import Reconstructing, descend
from flowwarden.learning.networks.forward import Network, initial_parameters
from flowwarden.learning.scaling import Scaler, principal_components
from flowwarden.learning.stage import Array, Chain, Softmax, Stage
from flowwarden.methods.method import Method

# A smaller cluster may be free of attacks by chance.
_FEWEST_ROWS_TO_SPARE = 30


@settings
class FcmAe(Method):
    uses_benign = True
    published: ClassVar = {
        "log": False, "components": 7, "whiten": 0.0, "sure_membership": 0.84, "sub_clusters": 8, "rounds": 0,
        "gate": "sides", "widths": (32, 16), "epochs": 20,
    }  # fmt: skip

    log: bool = True
    components: Positive = 40
    whiten: Share = 1.0
    sure_membership: Amount = 2.0
    sub_clusters: Positive = 64
    optimiser: Optimiser = "spider-monkey"
    evaluations: Positive = 600
    rounds: Count = 15
    # `sides`: each cluster is benign or attack, and the head must name a family.
    # `pure`: only clusters without one attack are spared, and the head may answer benign.
    gate: Literal["pure", "sides", "none"] = "pure"
    widths: Widths = (128, 64)
    reconstruction_weight: Amount = 0.1
    epochs: Positive = 60
    learning_rate: Rate = 0.005

    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        scaler = Scaler.fit(rows, "symmetric", self.log)
        projection = principal_components(scaled := scaler.apply(rows), self.components, self.whiten)
        rows, is_attack = projection.apply(scaled), classes != self.benign_
        if self.gate == "none" or self.benign_ is None:
            return Chain([scaler, projection, self._autoencoder(rows, classes, random)])
        clusterer = ClusterMergingPoint(
            sure_membership=self.sure_membership,
            sub_clusters=self.sub_clusters,
            optimiser=self.optimiser,
            evaluations=self.evaluations,
            rounds=self.rounds,
            random_state=seed_from(random),
        ).fit(rows)
        passes = self._attack_side(clusterer, is_attack)
        passed = passes[clusterer.labels_]
        self.report_ |= {
            "benign rows spared the network": float(1 - passed[~is_attack].mean()),
            "attack rows lost at the gate": float(1 - passed[is_attack].mean()),
            "convergence": clusterer.history_,
        }
        taught = passed if self.gate == "pure" else is_attack
        members = [
            self._always(self.benign_),
            self._autoencoder(rows[taught], classes[taught], random),
        ]
        return Chain([scaler, projection, Router(clusterer.stage_, passes.astype(int), members, len(self.classes_))])

    def _attack_side(self, clusterer: ClusterMergingPoint, is_attack: Array) -> Array:
        sizes = np.bincount(clusterer.labels_, minlength=clusterer.label_count_)
        attacks = np.bincount(clusterer.labels_, is_attack, clusterer.label_count_)
        if self.gate == "pure":
            return (attacks > 0) | (sizes < _FEWEST_ROWS_TO_SPARE)
        shares = attacks / np.maximum(sizes, 1)
        return np.r_[np.arange(2) == shares[:2].argmax(), shares[2:] > 0.5]

    def _autoencoder(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        network = initial_parameters("relu", rows.shape[1], self.widths, len(self.classes_), random)
        decoder = initial_parameters("relu", len(network[-2]), self.widths[-2::-1], rows.shape[1], random)
        loss = Reconstructing("relu", self.reconstruction_weight)
        (network, _), self.report_["loss"] = descend(
            loss, [network, decoder], rows, classes, self.epochs, self.learning_rate, random
        )
        if self.gate == "sides" and self.benign_ is not None:
            network[-1][self.benign_] = -1e9
        return Chain([Network("relu", network), Softmax()])
