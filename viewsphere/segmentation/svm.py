"""A support vector machine with a Gaussian kernel that gives probabilities, kept as plain arrays."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit, log_expit

from viewsphere.arrays import Array

_MOST_EXAMPLES = 5000
"""Training takes time with the square of this."""
_KERNEL_WIDTH, _PENALTY = 3, 4
"""The kernel's γ is 1 / (3 × the features used), on standardised features. The penalty is the SVM's C."""
_HELD_OUT_SHARE, _LEAST_TO_HOLD_OUT = 0.25, 200
"""Examples are held out for the sigmoid only if each class has this many."""
_MOST_FOR_SIGMOID = 20_000


@dataclass(frozen=True, eq=False)
class Svm:
    scale: Array
    """The factor for each feature, which includes the kernel's width. It is 0 for one that is not used."""
    vectors: Array
    weights: Array
    """One per support vector, then the bias. They give log-odds."""

    def log_odds(self, features: Array) -> Array:
        # Far from all support vectors only the bias would speak, so one odd feature would mute the rest.
        scaled = np.clip(features * self.scale, *np.percentile(self.vectors, (1, 99), axis=0))
        kernel = np.exp(-cdist(scaled, self.vectors, "sqeuclidean"))
        return kernel @ self.weights[:-1] + self.weights[-1]

    def __call__(self, features: Array) -> Array:
        return expit(self.log_odds(features))


def train_svm(features: Array, positive: Array, used: Array) -> Svm:
    """Trains a C-SVM on the `used` columns, and calibrates it by Platt scaling.

    The machine sees a sample with enough of both classes. The sigmoid's slope and shift then minimise the
    cross-entropy at the classes' true odds, with Platt's smoothed targets as their prior.
    """
    random = np.random.default_rng(0)
    scale = used / (features.std(0) + 1e-6) / np.sqrt(_KERNEL_WIDTH * used.sum())
    yes, no = random.permutation(np.flatnonzero(positive)), random.permutation(np.flatnonzero(~positive))
    # With examples to spare, the sigmoid sees none that the machine was trained on.
    held = random.random(len(features)) < (
        _HELD_OUT_SHARE if min(len(yes), len(no)) >= _LEAST_TO_HOLD_OUT else 0
    )
    yes = yes[~held[yes]][: _MOST_EXAMPLES // 2]
    chosen = np.r_[yes, no[~held[no]][: _MOST_EXAMPLES - len(yes)]]
    machine = cv2.ml.SVM_create()
    machine.setGamma(1)
    machine.setC(_PENALTY)
    machine.setTermCriteria((cv2.TERM_CRITERIA_EPS + cv2.TERM_CRITERIA_MAX_ITER, 100_000, 1e-3))
    machine.train(
        (features[chosen] * scale).astype(np.float32), cv2.ml.ROW_SAMPLE, positive[chosen].astype(np.int32)
    )
    offset, weights, order = machine.getDecisionFunction(0)
    raw = Svm(scale, machine.getSupportVectors()[order.ravel()], np.r_[weights.ravel(), -offset])

    check = (
        np.flatnonzero(held)[:_MOST_FOR_SIGMOID]
        if held.any()
        else np.arange(len(features))[:_MOST_FOR_SIGMOID]
    )
    margins = np.concatenate([raw.log_odds(features[part]) for part in np.array_split(check, 10)])
    target = np.where(positive[check], 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))

    def cross_entropy(line: Array) -> float:
        odds = line[0] * margins + line[1]
        return -float(np.mean(target * log_expit(odds) + (1 - target) * log_expit(-odds)))

    slope, shift = minimize(cross_entropy, np.zeros(2)).x
    return Svm(scale, raw.vectors, np.r_[slope * raw.weights[:-1], slope * raw.weights[-1] + shift])
