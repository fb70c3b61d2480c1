"""Synthetic scores of the shapes that binned evaluators find hard. Benchmarks use them too."""

import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def _calibrated(mean, spread):
    def make(random, n):
        p = sigmoid(random.normal(mean, spread, n))
        return p, p

    return make


def _transformed(transform):
    def make(random, n):
        z = random.normal(-1, 1.5, n)
        return sigmoid(z), transform(z, random)

    return make


def _sliver(z, random):
    return np.where(random.random(len(z)) < 0.9, 0.3 + 1e-6 * np.tanh(z), sigmoid(z))


def _rare_margin(random, n):
    """N(0, 1) for the negatives and N(2, 1) for the 1% of positives."""
    z = random.normal(size=n) + 2 * (random.random(n) < 0.01)
    return sigmoid(2 * z - 2 + np.log(1 / 99)), z


# Each gives the rows' true probabilities, and their scores.
SHAPES = {
    "balanced": _calibrated(0, 1.5),
    "click-rate": _calibrated(-7, 1.5),
    "saturated": _transformed(lambda z, _: sigmoid(6 * z + 12)),
    "narrow": _transformed(lambda z, _: 0.5 + 1e-4 * z),
    "mostly-zero": _transformed(lambda z, _: np.where(z > 0.5, sigmoid(z), 0)),
    "integer": _transformed(lambda z, _: np.round(600 + 60 * z)),
    "margin": _transformed(lambda z, _: z),
    "rare-margin": _rare_margin,
    "percent": _transformed(lambda z, _: 100 * sigmoid(6 * z + 6)),
    "rounded": _transformed(lambda z, _: np.round(sigmoid(z), 3)),
    "sliver": _transformed(_sliver),
}
CROWDED = ("percent", "sliver")  # no single pass resolves these


def sample(shape, n, seed=0, dtype=np.float64):
    """Labels and scores."""
    random = np.random.default_rng(seed)
    chance, scores = SHAPES[shape](random, n)
    return (random.random(n) < chance).astype(np.int8), scores.astype(dtype)
