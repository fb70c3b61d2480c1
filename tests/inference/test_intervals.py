"""Confidence intervals, against formulas and in a simulation."""

from functools import cache

import numpy as np
import pytest
from data import sample
from naive import Naive, delong_variance
from pytest import approx
from scipy.stats import binomtest

import rocstream as rs
from rocstream.metrics.measures import MEASURES

Y, P = sample("rounded", 500)
TRIALS = 1000
SIMULATED = {
    "roc_auc": {},
    "average_precision": {},
    "log_loss": {},
    "brier": {},
    "normalized_entropy": {},
    "calibration_ratio": {},
    "recall": {"threshold": 0.5},
    "precision": {"threshold": 0.5},
    "mcc": {"threshold": 0.5},
    "bedroc": {},
}


def draw(n, seed, weighted):
    """With weights, a sample that keeps rows with a chance that depends on label and score."""
    y, p = sample("rounded", 2 * n if weighted else n, seed)
    p = p.round(2).clip(0.01, 0.99)
    if not weighted:
        return rs.evaluate(y, p)
    chance = np.where(y, 0.5 + p / 2, 0.2 + p / 2)
    kept = np.random.default_rng([seed, 1]).random(len(y)) < chance
    return rs.evaluate(y[kept], p[kept], 1 / chance[kept])


@cache
def population():
    return draw(5_000_000, 10**6, weighted=False)


@pytest.mark.parametrize("weighted", [False, True])
def test_coverage(weighted):
    truths = {
        name: population().interval(name, draws=10, **k).value for name, k in SIMULATED.items()
    }
    covered = dict.fromkeys(SIMULATED, 0)
    for seed in range(TRIALS):
        e = draw(2_000, seed, weighted)
        for name, parameters in SIMULATED.items():
            interval = e.interval(name, draws=400, seed=seed, **parameters)
            covered[name] += interval.low <= truths[name] <= interval.high
    shares = {name: count / TRIALS for name, count in covered.items()}
    assert {name: share for name, share in shares.items() if not 0.93 <= share <= 0.97} == {}


def test_delong():
    expected = delong_variance(*Naive(Y, P).placements())
    assert rs.evaluate(Y, P).interval("roc_auc").stderr ** 2 == approx(expected)
    assert rs.evaluate(Y, P).interval("gini").stderr ** 2 == approx(4 * expected)


def test_proportions_use_wilson():
    e = rs.evaluate(Y, P)
    c, interval = e.confusion(0.3), e.interval("precision", 0.9, threshold=0.3)
    expected = binomtest(c.tp, c.n_flagged).proportion_ci(0.9, "wilson")
    assert (interval.low, interval.high) == approx(tuple(expected))


def test_losses_use_the_rows_variance():
    stderr = ((P - Y) ** 2).std(ddof=1) / np.sqrt(len(Y))
    assert rs.evaluate(Y, P).interval("brier").stderr == approx(stderr)


@pytest.mark.parametrize("name", MEASURES)
def test_every_measure_has_a_seeded_interval_that_narrows(name):
    small, large = (rs.evaluate(*sample("balanced", n)) for n in (1_000, 100_000))
    interval, narrower = small.interval(name, draws=100), large.interval(name, draws=100)
    assert interval.low <= interval.value <= interval.high
    assert 0 < narrower.high - narrower.low < (interval.high - interval.low) / 2
    assert small.interval(name, draws=100) == interval


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("recall", {"threshold": 0.9}),
        ("precision", {"threshold": 0.9}),
        ("f1", {"threshold": 0.9}),
        ("lift", {"threshold": 0.9}),
        ("enrichment", {"fraction": 0.1}),
        ("roc_auc", {}),
        ("croc_auc", {}),
        ("bedroc", {}),
    ],
)
def test_zero_hits_leave_doubt(name, parameters):
    e = rs.evaluate(np.arange(100) < 10, np.arange(100) / 100)
    interval = e.interval(name, **parameters)
    assert interval.low == approx(0, abs=1e-9)
    assert interval.high > 0.02


def test_a_perfect_model_leaves_doubt():
    e = rs.evaluate(np.arange(100) >= 90, np.arange(100) / 100)
    for name in ("roc_auc", "average_precision", "ks"):
        assert e.interval(name).low < 0.95 < e.interval(name).high


@pytest.mark.parametrize("curve", ["roc", "pr", "cost"])
def test_bands_cover_the_true_curve(curve):
    truth = population().band(curve, draws=10).value[10:-10]
    bands = [draw(2_000, seed, weighted=False).band(curve, draws=200) for seed in range(100)]
    inside = [(band.low[10:-10] <= truth) & (truth <= band.high[10:-10]) for band in bands]
    assert 0.88 < np.mean(inside) < 0.99


def test_wrong_requests():
    e = rs.evaluate(Y, P)
    with pytest.raises(rs.InputError, match="Did you mean 'roc_auc'"):
        e.interval("rocauc")
    with pytest.raises(rs.InputError, match=r"no parameter 'beta'\. It takes alpha"):
        e.interval("bedroc", beta=2)
    with pytest.raises(rs.InputError, match="level"):
        e.interval("roc_auc", level=95)


@pytest.mark.parametrize("name", ["log_loss", "brier", "ece"])
def test_no_miss_leaves_doubt(name):
    assert rs.evaluate([0, 1] * 50, [0, 1] * 50).interval(name).high == approx(0.037, abs=1e-3)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_weights_too_extreme_to_square(scale):
    interval = rs.evaluate(Y, P, np.full(len(Y), scale)).interval("roc_auc")
    assert interval.value == approx(rs.evaluate(Y, P).roc_auc())
    assert "scale them" in interval.reason
