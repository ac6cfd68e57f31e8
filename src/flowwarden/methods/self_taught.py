"""A sparse autoencoder learns features without labels, and softmax regression classifies its codes.

From "Implementation of Intrusion detection and prevention with Deep Learning in Cloud Computing".
"""

from typing import Any, ClassVar, Self

import numpy as np

from flowwarden.learning.estimator import Amount, Count, Positive, Rate, settings
from flowwarden.learning.networks.descent import Classifying, SparseReconstructing, descend
from flowwarden.learning.networks.forward import Network, hidden, initial_parameters
from flowwarden.learning.sampling import by_class
from flowwarden.learning.scaling import Scale, Scaler, principal_components
from flowwarden.learning.stage import Array, Chain, Softmax, Stage
from flowwarden.methods.method import Method

_CODED_ROWS_A_CLASS, _ROWS_A_UNIT = 300_000, 20


@settings
class SelfTaught(Method):
    published: ClassVar = {"log": False, "scale": "unit", "units": 32, "sparsity_weight": 3.0, "epochs": 20}

    log: bool = True
    scale: Scale = "standard"
    units: Positive = 256
    activity: Rate = 0.1
    sparsity_weight: Amount = 0.1
    weight_decay: Amount = 1e-5
    epochs: Count = 10
    softmax_epochs: Positive = 100
    learning_rate: Rate = 0.01

    def fit(self, X: Any, y: Any, unlabelled: Any = None) -> Self:
        """The autoencoder also learns from the rows of `unlabelled`."""
        self._unlabelled = unlabelled
        try:
            return super().fit(X, y)
        finally:
            del self._unlabelled

    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        seen = rows if self._unlabelled is None else np.concatenate([rows, self._unlabelled], dtype=np.float32)
        scaler = Scaler.fit(seen, self.scale, self.log)
        loss = SparseReconstructing(self.activity, self.sparsity_weight, self.weight_decay)
        coder = initial_parameters("sigmoid", rows.shape[1], [self.units], rows.shape[1], random)
        coder, self.report_["loss"] = descend(
            loss, coder, scaler.apply(seen), np.zeros(len(seen)), self.epochs, self.learning_rate, random
        )

        chosen = by_class(classes, _CODED_ROWS_A_CLASS, random)
        codes = hidden(np, "sigmoid", coder[:2], scaler.apply(rows[chosen]))
        # Decorrelated codes make the regression converge. The step is linear, so it folds into the weights.
        # With few rows for each unit, the faint directions are noise, and are left faint.
        floor = 1e-6 * max(_ROWS_A_UNIT * self.units / len(codes), 1) ** 3
        even = principal_components(codes, self.units, whiten=1.0, floor=min(floor, 1e-2))
        head = initial_parameters("relu", self.units, [], len(self.classes_), random)
        head, _ = descend(
            Classifying("relu"),
            head,
            even.apply(codes),
            classes[chosen],
            self.softmax_epochs,
            5 * self.learning_rate,
            random,
        )
        return Chain(
            [scaler, Network("sigmoid", [*coder[:2], even.weights @ head[0], even.bias @ head[0] + head[1]]), Softmax()]
        )
