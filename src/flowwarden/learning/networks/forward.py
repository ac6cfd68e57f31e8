"""Each kind of network's forward pass, written once for NumPy and JAX. Parameters are weights and biases in turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowwarden.learning.stage import Array, Stage

Parameters = list[Any]
MAXOUT_PIECES = 2
# A recurrent network reads a row's features as a sequence of this many slices.
SEQUENCE_STEPS = 4
WINDOW_WIDTH, WINDOW_STRIDE, CHANNELS = 4, 2, 16


def sigmoid(xp: Any, values: Any) -> Any:
    # Augmented assignment saves NumPy a copy, and means the same to JAX.
    result = xp.tanh(0.5 * values)
    result += 1
    result *= 0.5
    return result


def _relu(xp: Any, values: Any) -> Any:
    return xp.maximum(values, 0)


def _maxout(xp: Any, values: Any) -> Any:
    half = values.shape[-1] // MAXOUT_PIECES
    return xp.maximum(values[..., :half], values[..., half:])


def _dense(activation: Callable[[Any, Any], Any]) -> Callable[[Any, Parameters, Any], Any]:
    def hidden(xp: Any, parameters: Parameters, rows: Any) -> Any:
        for weights, bias in zip(parameters[::2], parameters[1::2], strict=True):
            rows = rows @ weights
            rows += bias
            rows = activation(xp, rows)
        return rows

    return hidden


def _window_count(width: int) -> int:
    return -(-width // WINDOW_STRIDE)


def _convolution(xp: Any, parameters: Parameters, rows: Any) -> Any:
    """One convolution along the features, then dense layers."""
    count = _window_count(rows.shape[1])
    padded = xp.pad(rows, ((0, 0), (0, WINDOW_WIDTH)))
    windows = xp.stack([padded[:, at::WINDOW_STRIDE][:, :count] for at in range(WINDOW_WIDTH)], axis=-1)
    maps = _relu(xp, windows.reshape(-1, WINDOW_WIDTH) @ parameters[0] + parameters[1])
    return _dense(_relu)(xp, parameters[2:], maps.reshape(rows.shape[0], count * CHANNELS))


def _slices(xp: Any, rows: Any) -> list[Any]:
    return list(xp.split(xp.pad(rows, ((0, 0), (0, -rows.shape[1] % SEQUENCE_STEPS))), SEQUENCE_STEPS, axis=1))


def _lstm(xp: Any, parameters: Parameters, rows: Any) -> Any:
    weights, bias = parameters
    state = memory = xp.zeros((rows.shape[0], len(bias) // 4), rows.dtype)
    for piece in _slices(xp, rows):
        enter, forget, show, candidate = xp.split(xp.concatenate([piece, state], axis=1) @ weights + bias, 4, axis=1)
        memory = sigmoid(xp, forget + 1) * memory + sigmoid(xp, enter) * xp.tanh(candidate)
        state = sigmoid(xp, show) * xp.tanh(memory)
    return state


def _gru(xp: Any, parameters: Parameters, rows: Any) -> Any:
    gate_weights, gate_bias, weights, bias = parameters
    state = xp.zeros((rows.shape[0], len(bias)), rows.dtype)
    for piece in _slices(xp, rows):
        gates = sigmoid(xp, xp.concatenate([piece, state], axis=1) @ gate_weights + gate_bias)
        update, reset = xp.split(gates, 2, axis=1)
        candidate = xp.tanh(xp.concatenate([piece, reset * state], axis=1) @ weights + bias)
        state = state + update * (candidate - state)
    return state


_HIDDEN = {
    "relu": _dense(_relu),
    "sigmoid": _dense(sigmoid),
    "maxout": _dense(_maxout),
    "convolution": _convolution,
    "lstm": _lstm,
    "gru": _gru,
}


def hidden(xp: Any, kind: str, parameters: Parameters, rows: Any) -> Any:
    """The last hidden layer. `parameters` are without the head's."""
    return _HIDDEN[kind](xp, parameters, rows)


def outputs(xp: Any, kind: str, parameters: Parameters, rows: Any) -> Any:
    return hidden(xp, kind, parameters[:-2], rows) @ parameters[-2] + parameters[-1]


def initial_parameters(
    kind: str, inputs: int, widths: Sequence[int], classes: int, random: np.random.Generator
) -> Parameters:
    sizes = [inputs, *widths]
    if kind in ("lstm", "gru"):
        read = -(-inputs // SEQUENCE_STEPS) + sizes[-1]
        shapes = [(read, 4 * sizes[-1])] if kind == "lstm" else [(read, 2 * sizes[-1]), (read, sizes[-1])]
    else:
        sizes[0] = _window_count(inputs) * CHANNELS if kind == "convolution" else inputs
        pieces = MAXOUT_PIECES if kind == "maxout" else 1
        shapes = [(WINDOW_WIDTH, CHANNELS)] if kind == "convolution" else []
        shapes += [(above, below * pieces) for above, below in zip(sizes, sizes[1:], strict=False)]  # noqa: RUF007
    layers = [
        (random.normal(0, shape[0] ** -0.5, shape), np.zeros(shape[1])) for shape in [*shapes, (sizes[-1], classes)]
    ]
    return [array.astype(np.float32) for layer in layers for array in layer]


@dataclass
class Network(Stage):
    """Rows to logits."""

    kind: str
    parameters: list[Array]

    def apply(self, rows: Array) -> Array:
        return outputs(np, self.kind, self.parameters, rows)
