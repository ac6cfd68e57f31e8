"""Training by gradient descent, with JAX and Optax."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from flowwarden.errors import import_extra
from flowwarden.learning.networks.forward import Parameters, hidden, outputs
from flowwarden.learning.stage import Array

_BATCH_ROWS, _STEPS_A_CALL, _FEWEST_CALLS, _WARM_UP_SHARE = 256, 50, 4, 0.03
# From JAX's NumPy, the parameters, rows and their classes, to one number.
Loss = Callable[[Any, Any, Any, Any], Any]


def _cross_entropy(xp: Any, logits: Any, classes: Any) -> Any:
    shifted = logits - logits.max(axis=1, keepdims=True)
    wanted = (shifted * (classes[:, None] == xp.arange(logits.shape[1]))).sum(axis=1)
    return (xp.log(xp.exp(shifted).sum(axis=1)) - wanted).mean()


@dataclass(frozen=True)
class Classifying:
    kind: str

    def __call__(self, xp: Any, parameters: Parameters, rows: Any, classes: Any) -> Any:
        return _cross_entropy(xp, outputs(xp, self.kind, parameters, rows), classes)


@dataclass(frozen=True)
class Reconstructing:
    """An autoencoder with a classifying head on its code. The parameters are the network's and the decoder's."""

    kind: str
    reconstruction_weight: float

    def __call__(self, xp: Any, parameters: list[Parameters], rows: Any, classes: Any) -> Any:
        network, decoder = parameters
        code = hidden(xp, self.kind, network[:-2], rows)
        error = xp.square(outputs(xp, "relu", decoder, code) - rows).mean()
        return _cross_entropy(xp, code @ network[-2] + network[-1], classes) + self.reconstruction_weight * error


@dataclass(frozen=True)
class SparseReconstructing:
    """One sigmoid layer whose units are each active for about `activity` of the rows."""

    activity: float
    sparsity_weight: float
    weight_decay: float

    def __call__(self, xp: Any, parameters: Parameters, rows: Any, classes: Any) -> Any:
        code = hidden(xp, "sigmoid", parameters[:2], rows)
        error = xp.square(code @ parameters[2] + parameters[3] - rows).sum(axis=1).mean() / 2
        wanted, seen = self.activity, xp.clip(code.mean(axis=0), 1e-6, 1 - 1e-6)
        divergence = wanted * xp.log(wanted / seen) + (1 - wanted) * xp.log((1 - wanted) / (1 - seen))
        decay = (xp.square(parameters[0]).sum() + xp.square(parameters[2]).sum()) / 2
        return error + self.sparsity_weight * divergence.sum() + self.weight_decay * decay


@cache
def _compiled(loss: Loss) -> tuple[Any, Any]:
    """Shapes do not depend on the number of rows, so one compilation serves any amount of data."""
    jax, optax = (import_extra(name, "deep", "Training a network") for name in ("jax", "optax"))
    adam = optax.chain(optax.clip_by_global_norm(5.0), optax.scale_by_adam())

    def step(carried: Any, batch: Any) -> Any:
        (parameters, state), (rows, classes, rate) = carried, batch
        value, gradients = jax.value_and_grad(loss, 1)(jax.numpy, parameters, rows, classes)
        directions, state = adam.update(gradients, state)
        return (jax.tree.map(lambda old, direction: old - rate * direction, parameters, directions), state), value

    def begin(parameters: Any) -> Any:
        return jax.tree.map(lambda shaped: np.zeros(shaped.shape, shaped.dtype), jax.eval_shape(adam.init, parameters))

    return begin, jax.jit(lambda carried, batches: jax.lax.scan(step, carried, batches))


def descend(
    loss: Loss, parameters: Any, rows: Array, classes: Array, epochs: int, rate: float, random: np.random.Generator
) -> tuple[Any, list[float]]:
    """Adam, with a cosine schedule. Gives the parameters, and the mean loss over each stretch of steps."""
    if not epochs:
        return parameters, []
    begin, run = _compiled(loss)
    calls = max(-(-epochs * len(rows) // (_BATCH_ROWS * _STEPS_A_CALL)), _FEWEST_CALLS)
    elapsed = (np.arange(calls * _STEPS_A_CALL) + 0.5) / (calls * _STEPS_A_CALL)
    rates = rate * np.minimum(elapsed / _WARM_UP_SHARE, 1) * (1 + np.cos(np.pi * elapsed)) / 2
    carried, classes = (parameters, begin(parameters)), classes.astype(np.int32)
    losses: list[Any] = []
    for call_rates in rates.astype(np.float32).reshape(calls, -1):
        chosen = random.integers(len(rows), size=(_STEPS_A_CALL, _BATCH_ROWS))
        batches = rows.take(chosen, axis=0), classes[chosen], call_rates
        if losses:
            losses[-1] = float(np.mean(losses[-1]))  # waits, so that batches do not pile up in memory
        carried, values = run(carried, batches)
        losses.append(values)
    import jax

    return jax.tree.map(np.array, carried[0]), [float(np.mean(value)) for value in losses]
