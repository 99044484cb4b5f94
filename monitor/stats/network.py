"""A small multilayer perceptron for median regression, in float32 NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

BATCH = 256
LEARNING_RATE = 3e-3  # at its peak, after the first 5% of the steps
WEIGHT_DECAY = 0.4
KNEE = 0.01  # so small that the Huber loss fits the median
_CHUNK = 2048  # rows whose activations stay in cache


@dataclass(frozen=True)
class Network:
    """Rectified hidden layers, whose k outputs are the coefficients of the last k inputs.

    With a last input of 1 and k = 1 it is the usual perceptron. Once trained it is kept in half precision.
    """

    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]

    def predict(self, x: np.ndarray) -> np.ndarray:
        result = np.empty(len(x), x.dtype)
        for start in range(0, len(x), _CHUNK):
            result[start : start + _CHUNK] = _combine(self.activations(x[start : start + _CHUNK]))
        return result

    def activations(self, x: np.ndarray) -> list[np.ndarray]:
        layers = [x]
        for weight, bias in zip(self.weights, self.biases, strict=True):
            layer = layers[-1] @ weight.astype(x.dtype, copy=False)
            layer += bias.astype(x.dtype, copy=False)
            layers.append(layer if weight is self.weights[-1] else np.maximum(layer, 0, out=layer))
        return layers


def _combine(layers: list[np.ndarray]) -> np.ndarray:
    return np.einsum("nk,nk->n", layers[-1], layers[0][:, -layers[-1].shape[1] :])


def backpropagate(network: Network, x: np.ndarray, y: np.ndarray, knee: float, gradient: Network) -> None:
    """Fill `gradient` with that of the mean Huber loss, scaled to unit slope beyond `knee`."""
    layers = network.activations(x)
    error = (np.clip((_combine(layers) - y) / knee, -1, 1) / len(x))[:, None] * x[:, -layers[-1].shape[1] :]
    for index in reversed(range(len(network.weights))):
        np.matmul(layers[index].T, error, out=gradient.weights[index])
        np.matmul(np.ones(len(x), x.dtype), error, out=gradient.biases[index])
        if index:
            error = np.dot(error, network.weights[index].T)
            error *= layers[index] > 0


def train(x: np.ndarray, y: np.ndarray, rows: np.ndarray, *, widths: Sequence[int], steps: int, seed: int) -> Network:
    """AdamW on batches drawn from `rows`. The last of `widths` is k, and `x` should be standardised."""
    random = np.random.default_rng(seed)
    shapes = list(pairwise([x.shape[1], *widths]))
    values, slope, momentum, power = np.zeros((4, sum((a + 1) * b for a, b in shapes)), np.float32)
    network, gradient = _view(values, shapes), _view(slope, shapes)
    for weight in network.weights[:-1]:
        weight[:] = random.normal(0, len(weight) ** -0.5, weight.shape)
    for step in range(1, steps + 1):
        batch = rows[random.integers(len(rows), size=BATCH)]
        backpropagate(network, x.take(batch, axis=0).astype(np.float32), y[batch], KNEE, gradient)
        # The tiny constants keep the moments of idle units out of the denormal range, where arithmetic crawls.
        momentum += 0.1 * (slope - momentum) + 1e-20
        power += 0.01 * (slope * slope - power) + 1e-20
        rate = LEARNING_RATE * min(step / (0.05 * steps), (steps + 1 - step) / (0.95 * steps))
        values *= 1 - rate * WEIGHT_DECAY
        values -= rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step) * momentum / (np.sqrt(power) + 1e-8)
    return _view(values.astype(np.float16), shapes)


def _view(values: np.ndarray, shapes: list[tuple[int, int]]) -> Network:
    """Layers that share one flat array, so that the optimiser updates them all at once."""
    parts = np.split(values, np.cumsum([size for a, b in shapes for size in (a * b, b)])[:-1])
    return Network(tuple(map(np.reshape, parts[::2], shapes)), tuple(parts[1::2]))
