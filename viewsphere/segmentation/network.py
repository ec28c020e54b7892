"""A small fully connected network that gives a probability for each row of features, and its training."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit

from viewsphere.arrays import Array

_BATCH = 256
_WEIGHT_DECAY = 0.05


@dataclass(frozen=True, eq=False)
class Network:
    layers: list[Array]
    """float32 (inputs + 1, outputs); the last row is the bias."""

    def __call__(self, features: Array) -> Array:
        return expit(_activations(self.layers, features)[-1][:, 0])


def _activations(layers: list[Array], features: Array) -> list[Array]:
    values = [features]
    for layer in layers:
        total = values[-1] @ layer[:-1] + layer[-1]
        values.append(total if layer is layers[-1] else np.maximum(total, 0))
    return values


def train_network(
    features: Array, targets: Array, weights: Array, hidden: tuple[int, ...], epochs: int
) -> Network:
    """Weighted cross-entropy by AdamW. Noise on the inputs keeps it from leaning on one sensor's quirks."""
    random = np.random.default_rng(0)
    mean, deviation = features.mean(0, dtype=float), features.std(0, dtype=float) + 1e-2
    features = (features - mean.astype(np.float32)) / deviation.astype(np.float32)
    targets, weights = targets.astype(np.float32), (weights / weights.mean() / _BATCH).astype(np.float32)
    layers = [
        random.normal(0, np.sqrt(1 / inputs), (inputs + 1, outputs)).astype(np.float32)
        for inputs, outputs in pairwise((features.shape[1], *hidden, 1))
    ]
    momenta, scales = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    noise = random.normal(0, 0.08, (16 * _BATCH, features.shape[1])).astype(np.float32)
    steps = max(epochs * len(features) // _BATCH, 300)
    for step in range(1, steps + 1):
        batch, start = random.integers(len(features), size=_BATCH), random.integers(15 * _BATCH)
        values = _activations(layers, features[batch] + noise[start : start + _BATCH])
        error = (expit(values[-1]) - targets[batch, None]) * weights[batch, None]
        rate = 3e-3 * min(step / 100, 1) * (1 - step / (steps + 1))
        for index in reversed(range(len(layers))):
            gradient = np.vstack([values[index].T @ error, error.sum(0)])
            if index:
                error = (error @ layers[index][:-1].T) * (values[index] > 0)
            # The tiny constants keep the averages of dead units out of the slow subnormal range.
            momenta[index] += 0.1 * (gradient - momenta[index]) + 1e-20
            scales[index] += 0.005 * (gradient * gradient - scales[index]) + 1e-20
            descent = momenta[index] / (np.sqrt(scales[index] / (1 - 0.995**step)) + 1e-7)
            layers[index] -= rate * (descent + _WEIGHT_DECAY * layers[index])
    layers[0][:-1] /= deviation[:, None]
    layers[0][-1] -= mean @ layers[0][:-1]
    return Network(layers)
