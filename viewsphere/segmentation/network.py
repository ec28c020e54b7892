"""A small fully connected network that gives a probability for each row of features, and its training."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit

from viewsphere.arrays import Array

_BATCH = 256
_WEIGHT_DECAY = 0.05
_LEARNING_RATE, _WARM_UP_STEPS = 3e-3, 100
"""The rate rises over the warm-up, and falls linearly to zero at the last step."""
_LEAST_STEPS = 300
"""So that a handful of frames still gets past the warm-up."""
_MEAN_RATE, _SQUARE_RATE = 0.1, 0.005
"""Adam's 1 - β₁ and 1 - β₂."""
_INPUT_NOISE = 0.08
"""The noise that training adds to each feature, in that feature's standard deviations."""
_NOISE_BATCHES = 16
"""Noise is drawn once, for so many batches, and read from a random place."""
_LEAST_DEVIATION = 1e-2
"""Keeps a constant feature from being divided by zero."""


@dataclass(frozen=True, eq=False)
class Network:
    """A multilayer perceptron with ReLU units and one logistic output."""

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
    """Fits a network with `hidden` layers of these widths to `targets` between 0 and 1.

    The unknowns are the layers' weights. The loss is the cross-entropy of each row times its entry of
    `weights`, minimised by AdamW, and the only prior is the weight decay. Noise on the inputs keeps the
    network from leaning on one sensor's quirks. The features' standardisation is folded into the first layer.
    """
    random = np.random.default_rng(0)
    mean, deviation = features.mean(0, dtype=float), features.std(0, dtype=float) + _LEAST_DEVIATION
    features = (features - mean.astype(np.float32)) / deviation.astype(np.float32)
    targets, weights = targets.astype(np.float32), (weights / weights.mean() / _BATCH).astype(np.float32)
    layers = [
        random.normal(0, np.sqrt(1 / inputs), (inputs + 1, outputs)).astype(np.float32)
        for inputs, outputs in pairwise((features.shape[1], *hidden, 1))
    ]
    first_moments, second_moments = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    noise = random.normal(0, _INPUT_NOISE, (_NOISE_BATCHES * _BATCH, features.shape[1])).astype(np.float32)
    steps = max(epochs * len(features) // _BATCH, _LEAST_STEPS)
    for step in range(1, steps + 1):
        batch, start = (
            random.integers(len(features), size=_BATCH),
            random.integers((_NOISE_BATCHES - 1) * _BATCH),
        )
        values = _activations(layers, features[batch] + noise[start : start + _BATCH])
        error = (expit(values[-1]) - targets[batch, None]) * weights[batch, None]
        rate = _LEARNING_RATE * min(step / _WARM_UP_STEPS, 1) * (1 - step / (steps + 1))
        for index in reversed(range(len(layers))):
            gradient = np.vstack([values[index].T @ error, error.sum(0)])
            if index:
                error = (error @ layers[index][:-1].T) * (values[index] > 0)
            # The tiny constants keep the averages of dead units out of the slow subnormal range.
            first_moments[index] += _MEAN_RATE * (gradient - first_moments[index]) + 1e-20
            second_moments[index] += _SQUARE_RATE * (gradient * gradient - second_moments[index]) + 1e-20
            descent = first_moments[index] / (
                np.sqrt(second_moments[index] / (1 - (1 - _SQUARE_RATE) ** step)) + 1e-7
            )
            layers[index] -= rate * (descent + _WEIGHT_DECAY * layers[index])
    layers[0][:-1] /= deviation[:, None]
    layers[0][-1] -= mean @ layers[0][:-1]
    return Network(layers)
