"""The time from a state with every bin in use to the summary, and to each curve."""

import pickle
from operator import methodcaller

import numpy as np
import oracle
import pytest
from harness import SECONDS, at_most

import rocstream as rs

BINS = 65_536


def area(x, y):
    return float(np.trapezoid(y, x))


# For each method, its limit in seconds, and a number from its result that the measures must match.
READINGS = {
    "summary": (0.03, lambda s: s["roc_auc"]["value"], "roc_auc"),
    "roc_curve": (0.02, lambda c: area(c.fpr, c.tpr), "roc_auc"),
    "pr_curve": (0.02, lambda c: area(c.recall, c.precision), "average_precision"),
    "croc_curve": (0.02, lambda c: area(c.scaled_fpr, c.tpr), "croc_auc"),
    "cost_curve": (0.02, lambda c: area(c.probability_cost, c.expected_cost), "cost_area"),
    # With half the rows positive, the area under the gains curve is AUC / 2 + 1 / 4.
    "gains_curve": (0.02, lambda c: 2 * area(c.fraction, c.recall) - 0.5, "roc_auc"),
    "calibration": (0.02, lambda c: c.observed.mean(), "prevalence"),
}


@pytest.fixture(scope="module")
def full():
    """A saved state, and the measures of its rows. Even scores over one binade fill every bin."""
    random = np.random.default_rng(0)
    chance = random.random(1_000_000)
    y, p = random.random(len(chance)) < chance, 0.25 + chance / 4
    binned, exact = rs.evaluate(y, p, bins=BINS), rs.evaluate(y, p)
    assert len(binned.pr_curve().thresholds) == BINS
    others = {"croc_auc": exact.croc_auc(), "cost_area": exact.cost_area(), "prevalence": y.mean()}
    return pickle.dumps(binned), oracle.areas(y, p) | others


@pytest.mark.parametrize("method", READINGS)
def test_reading(method, full, measure):
    (saved, truth), (limit, number, name) = full, READINGS[method]
    result = measure(
        methodcaller(method),
        setup=lambda: pickle.loads(saved),  # an evaluation keeps what it has worked out
        section="Reading a full state",
        case=f"`{method}()`",
        targets=[at_most(SECONDS, limit)],
        rounds=30,
    )
    assert number(result) == pytest.approx(truth[name], abs=2e-3)
