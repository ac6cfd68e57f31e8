"""The papers' comparison networks."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from flowwarden.learning.estimator import Positive, Rate, Widths, settings
from flowwarden.learning.networks.descent import Classifying, Reconstructing, descend
from flowwarden.learning.networks.forward import Network, initial_parameters
from flowwarden.learning.stage import Array, Chain, Softmax, Stage
from flowwarden.methods.classic import ScaledMethod


def trained_network(
    rows: Array,
    classes: Array,
    class_count: int,
    random: np.random.Generator,
    kind: str = "relu",
    widths: Sequence[int] = (64, 32),
    epochs: int = 15,
    learning_rate: float = 0.01,
) -> Stage:
    parameters = initial_parameters(kind, rows.shape[1], widths, class_count, random)
    parameters, _ = descend(Classifying(kind), parameters, rows, classes, epochs, learning_rate, random)
    return Chain([Network(kind, parameters), Softmax()])


@settings
class Dnn(ScaledMethod):
    kind: ClassVar = "relu"

    widths: Widths = (128, 64)
    epochs: Positive = 15
    learning_rate: Rate = 0.005

    def _train_scaled(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        return trained_network(
            rows, classes, len(self.classes_), random, self.kind, self.widths, self.epochs, self.learning_rate
        )


@settings
class Cnn(Dnn):
    kind: ClassVar = "convolution"

    widths: Widths = (48,)


@settings
class Lstm(Dnn):
    """Reads a row's features as a short sequence. The last of `widths` is the size of its state."""

    kind: ClassVar = "lstm"

    widths: Widths = (48,)


@settings
class Gru(Lstm):
    kind: ClassVar = "gru"


@settings
class ConvAutoencoder(Cnn):
    """A convolutional encoder and a dense decoder, with a classifying head on the code."""

    def _train_scaled(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        network = initial_parameters(self.kind, rows.shape[1], self.widths, len(self.classes_), random)
        decoder = initial_parameters("relu", len(network[-2]), [64], rows.shape[1], random)
        loss = Reconstructing(self.kind, reconstruction_weight=1.0)
        (network, _), _ = descend(loss, [network, decoder], rows, classes, self.epochs, self.learning_rate, random)
        return Chain([Network(self.kind, network), Softmax()])
