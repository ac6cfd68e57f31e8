"""Restricted Boltzmann machines, trained layer by layer with one step of contrastive divergence."""

from collections.abc import Sequence

import numpy as np

from flowwarden.learning.networks.forward import Parameters, sigmoid
from flowwarden.learning.stage import Array

_BATCH_ROWS, _FEWEST_STEPS, _MOMENTUM, _WEIGHT_DECAY = 128, 100, 0.9, 1e-4
# Real-valued inputs need smaller steps than the binary layers above them.
_GAUSSIAN_RATE, _BINARY_RATE = 0.003, 0.03


def pretrain(rows: Array, widths: Sequence[int], epochs: int, random: np.random.Generator) -> Parameters:
    """Weights and hidden biases for a sigmoid network. The first layer's visible units are Gaussian."""
    parameters: Parameters = []
    for layer, width in enumerate(widths):
        weights, bias = _train_machine(rows, width, layer == 0, epochs, random)
        rows = sigmoid(np, rows @ weights + bias)
        parameters += [weights, bias]
    return parameters


def _train_machine(rows: Array, width: int, gaussian: bool, epochs: int, random: np.random.Generator) -> list[Array]:
    weights = random.normal(0, rows.shape[1] ** -0.5, (rows.shape[1], width)).astype(np.float32)
    parameters = [
        weights,
        hidden_bias := np.zeros(width, np.float32),
        visible_bias := np.zeros(rows.shape[1], np.float32),
    ]
    speeds, rate = [np.zeros_like(array) for array in parameters], _GAUSSIAN_RATE if gaussian else _BINARY_RATE
    for _ in range(max(epochs * len(rows) // _BATCH_ROWS, _FEWEST_STEPS) if epochs else 0):
        seen = rows[random.integers(len(rows), size=_BATCH_ROWS)]
        felt = sigmoid(np, seen @ weights + hidden_bias)
        dreamt = (random.random(felt.shape, np.float32) < felt).astype(np.float32) @ weights.T + visible_bias
        dreamt = dreamt if gaussian else sigmoid(np, dreamt)
        felt_again = sigmoid(np, dreamt @ weights + hidden_bias)
        gradients = [
            (seen.T @ felt - dreamt.T @ felt_again) / _BATCH_ROWS - _WEIGHT_DECAY * weights,
            (felt - felt_again).mean(axis=0),
            (seen - dreamt).mean(axis=0),
        ]
        for array, speed, gradient in zip(parameters, speeds, gradients, strict=True):
            speed *= _MOMENTUM
            speed += rate * np.clip(gradient, -1, 1)
            array += speed
    return [weights, hidden_bias]
