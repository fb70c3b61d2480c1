"""Confidence intervals, against formulas and in a simulation."""

from functools import cache

import numpy as np
import pytest
from data import sample
from naive import Naive, delong_variance
from pytest import approx
from scipy.stats import binomtest

import rocstream as rs
from rocstream.metrics.measures import MEASURES, WITHIN_GROUPS

OF_ROWS = [name for name in MEASURES if name not in WITHIN_GROUPS]
Y, P = sample("rounded", 500)
TRIALS = 600
# In all but one run in a thousand, that many trials of a 95% interval cover within this of 95%.
CHANCE = 0.03


def draw(n, seed, weighted, bins=None):
    """With weights, a sample that keeps rows with a chance that depends on label and score."""
    y, p = sample("rounded", 2 * n if weighted else n, seed)
    p = (p if bins else p.round(2)).clip(0.01, 0.99)
    if not weighted:
        return rs.evaluate(y, p, bins=bins)
    chance = np.where(y, 0.5 + p / 2, 0.2 + p / 2)
    kept = np.random.default_rng([seed, 1]).random(len(y)) < chance
    return rs.evaluate(y[kept], p[kept], 1 / chance[kept], bins=bins)


@cache
def population(bins=None):
    return draw(5_000_000, 10**6, False, bins and 10_000)


def coverage(evaluations, truth, names):
    truths = {name: truth.interval(name, draws=10).value for name in names}
    covered = {name: [] for name in names}
    for seed, e in enumerate(evaluations):
        for name in names:
            interval = e.interval(name, draws=100, seed=seed)
            covered[name].append(interval.low <= truths[name] <= interval.high)
    return {name: np.mean(hits) for name, hits in covered.items()}


@pytest.mark.parametrize(("weighted", "bins"), [(False, None), (True, None), (False, 150)])
def test_coverage(weighted, bins):
    evaluations = (draw(2_000, seed, weighted, bins) for seed in range(TRIALS))
    shares = coverage(evaluations, population(bins), OF_ROWS)
    assert shares.pop("ece") > 0.95 - CHANCE or bins  # so few bins leave it no interval
    assert min(shares.pop("ks"), shares.pop("enrichment")) > 0.92 - CHANCE
    assert shares == approx(dict.fromkeys(shares, 0.95), abs=CHANCE)


def test_coverage_after_a_second_pass():
    y, z = sample("margin", 10_000 * TRIALS)
    p = 0.3 + z * np.random.default_rng(1).choice([1e-12, 0.02], len(z))
    samples = rs.evaluate_stream({"label": y, "score": p, "g": np.arange(len(y)) % TRIALS}, by="g")
    assert np.isnan(rs.merge([samples.slices[0]] * 2).roc_auc())  # the first pass was too coarse
    shares = coverage(samples.slices.values(), rs.evaluate(y, p), ["roc_auc", "average_precision"])
    assert shares == approx(dict.fromkeys(shares, 0.95), abs=CHANCE)


def test_binning_error_that_outweighs_sampling_error_widens_the_interval():
    y, p = sample("balanced", 2_000_000)
    e, exact = rs.evaluate(y, p, bins=2_000), rs.evaluate(y, p).interval("fpr", threshold=0.3)
    interval = e.interval("fpr", threshold=0.3)
    assert interval.widened
    assert interval.low <= exact.low < exact.high <= interval.high < interval.low + 0.01
    assert not e.interval("roc_auc").widened


def test_a_mean_has_no_interval_where_one_bin_hides_the_spread():
    y, z = sample("margin", 5_000)
    e = rs.evaluate(y, z, bins=[100], logits=True)
    assert e.log_loss() > 0
    assert "too coarse" in e.interval("log_loss").reason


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


@pytest.mark.parametrize("name", OF_ROWS)
def test_every_measure_has_a_seeded_interval_that_narrows(name):
    small, large = (rs.evaluate(*sample("balanced", n)) for n in (1_000, 100_000))
    interval, narrower = small.interval(name, draws=100), large.interval(name, draws=100)
    if name != "ece":  # whose interval allows for its bias
        assert interval.high - interval.low == approx(2 * 1.96 * interval.stderr, rel=0.3)
        assert (interval.low + interval.high) / 2 == approx(interval.value, abs=interval.stderr)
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
