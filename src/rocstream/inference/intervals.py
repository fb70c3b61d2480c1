"""Confidence intervals and bands for sampling error. Rows are assumed to be independent."""

import math
from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np

from rocstream.errors import InputError, choose, quote
from rocstream.inference import bootstrap, influence
from rocstream.kernels.areas import AUC_VARIANCE
from rocstream.kernels.jit import Array
from rocstream.metrics import confusion, cost, measures, thresholds
from rocstream.metrics.calibration import calibration, group_starts
from rocstream.metrics.counts import Counts, ratio
from rocstream.metrics.estimate import TOO_FEW_ROWS, Interval
from rocstream.metrics.plottable import Curve
from rocstream.metrics.view import View
from rocstream.options import whole_number

# The low end, the high end and the standard error.
Spread = tuple[Any, Any, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Band(Curve):
    """A curve's confidence interval at each `x`, point by point.

    >>> import rocstream as rs
    >>> band = rs.evaluate([0, 1, 0, 1] * 50, [0.1, 0.4, 0.5, 0.8] * 50).band("roc")
    >>> bool((band.low <= band.value).all() and (band.value <= band.high).all())
    True
    """

    x: Array
    value: Array
    low: Array
    high: Array
    curve: str  # "roc", "pr", "cost" or "cost difference"
    level: float


def z_score(level: float) -> float:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"level must lie between 0 and 1, as 0.95 does, not {quote(level)}.")
    return -NormalDist().inv_cdf((1 - level) / 2)


@np.errstate(all="ignore")  # what cannot be computed comes out as NaN, with a reason
def interval(
    view: View,
    name: str,
    level: float = 0.95,
    draws: int = bootstrap.DRAWS,
    seed: int = 0,
    **parameters: Any,
) -> Interval:
    measure, z = measures.look_up(name, parameters), z_score(level)
    draws, seed = whole_number("draws", draws, 10), whole_number("seed", seed, 0)
    value = measure.compute(view, **parameters)
    if math.isnan(value) or not 1e-290 < view.squares < 1e290:
        reason = value.reason or "the weights are too extreme to square; scale them toward 1"
        return Interval(value, math.nan, math.nan, math.nan, level, "none", reason)
    if name in ("roc_auc", "gini") and parameters.get("max_fpr") in (None, 1):
        method, spread = "DeLong", _delong(view, name == "gini", z)
    elif name in influence.MEANS:
        method, spread = "normal", _mean(view, name, value, level)
    elif name in confusion.PROPORTIONS or name == "prevalence":
        method, spread = "Wilson", _proportion(view, name, z, **parameters)
    elif name == "ece":
        method, spread = "normal", _ece(view, z, **parameters)
    elif measure.formula is None:
        method, spread = (
            "bootstrap",
            _matrix_bootstrap(view, name, level, draws, seed, **parameters),
        )
    else:
        formula = measure.formula(**parameters)
        optimised = name in ("ks", "cost_area")
        spread = _bootstrap(view, lambda c: formula(c)[0], value, level, draws, seed, optimised)
        method = "bootstrap"
    low, high, stderr = map(float, spread)
    if math.isnan(low + high) and not math.isinf(value):
        return Interval(value, math.nan, math.nan, math.nan, level, method, TOO_FEW_ROWS)
    if high == 0 and name in ("log_loss", "brier", "ece"):  # no miss yet, which proves little
        high = float(wilson(0.0, view.effective_rows, z)[1])
    low, high = np.clip([min(low, value), max(high, value)], *measure.limits).tolist()
    return Interval(value, low, high, stderr, level, method)


def band(view: View, curve: str, level: float, draws: int, seed: int) -> Band:
    choose("curve", curve, ("roc", "pr", "cost"))
    z_score(level)
    x = np.linspace(0, 1, 101)[int(curve == "pr") :]
    if view.undefined_reason():
        unknown = np.full(len(x), np.nan)
        return Band(x, unknown, unknown, unknown, curve, level)

    def heights(counts: Counts) -> Array:
        if curve == "cost":
            rows = [np.interp(x, *line) for line in cost.resampled_lines(counts)]
        else:
            pairs = zip(*map(np.atleast_2d, (counts.fp, counts.tp)), strict=True)
            rows = [_height(curve, x, fp, tp) for fp, tp in pairs]
        return np.reshape(rows, (*counts.positives.shape[:-1], len(x)))

    value = heights(view.counts)
    draws, seed = whole_number("draws", draws, 10), whole_number("seed", seed, 0)
    low, high, _ = _bootstrap(view, heights, value, level, draws, seed, curve == "cost")
    low, high = np.clip([np.minimum(low, value), np.maximum(high, value)], 0, 1)
    return Band(x, value, low, high, curve, level)


def _height(curve: str, x: Array, fp: Array, tp: Array) -> Array:
    if not (fp[-1] and tp[-1]):
        return np.full(len(x), np.nan)
    if curve == "roc":
        return np.asarray(np.interp(x, fp / fp[-1], tp / tp[-1]))
    # Precision is not straight between two points, but the counts are (Davis and Goadrich 2006).
    found = x * tp[-1]
    after = tp.searchsorted(found * (1 - 1e-12))
    along = (found - tp[after - 1]) / (tp[after] - tp[after - 1])
    return ratio(found, found + fp[after - 1] + along * (fp[after] - fp[after - 1]))


def wilson(share: Any, n: Any, z: float) -> tuple[Array, Array]:
    pull = ratio(z**2, n)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return ratio(share + pull / 2 - half, 1 + pull), ratio(share + pull / 2 + half, 1 + pull)


def auc_interval(auc: Any, variance: Any, strata: Array, z: float) -> Spread:
    """DeLong's interval on the logit scale, where it keeps its level for high AUCs too."""
    stderr = np.sqrt(np.where(np.isfinite(variance) & (variance >= 0), variance, np.nan))
    with np.errstate(over="ignore", invalid="ignore"):
        stretch = np.exp(ratio(z * stderr, auc * (1 - auc)))
        low, high = (ratio(auc, auc + (1 - auc) * factor) for factor in (stretch, 1 / stretch))
    # Perfect separation has no variance. The scarcer class then limits what can be claimed.
    totals = strata.sum(axis=-2)
    scarcer = (ratio(totals[..., :2], totals[..., 2:]) * totals[..., :2]).min(axis=-1)
    perfect = ((auc == 0) | (auc == 1)) & np.isfinite(stderr)
    floor, ceiling = wilson(auc, scarcer, z)
    return np.where(perfect, floor, low), np.where(perfect, ceiling, high), stderr


def _delong(view: View, gini: bool, z: float) -> Spread:
    auc = np.float64(measures.compute(view, "roc_auc"))
    low, high, stderr = auc_interval(auc, view.areas[AUC_VARIANCE], view.state.overall.strata[0], z)
    return (2 * low - 1, 2 * high - 1, 2 * stderr) if gini else (low, high, stderr)


def _mean(view: View, name: str, value: float, level: float) -> Spread:
    from scipy.special import stdtrit

    variance = influence.variance(view, influence.of_mean(view, name))
    stderr = math.sqrt(variance) if 0 <= variance < math.inf else math.nan
    half = -stdtrit(view.effective_rows - 1, (1 - level) / 2) * stderr
    if name in ("mean_score", "brier_skill") or not value:
        return value - half, value + half, stderr
    # These are positive and skewed, so the interval is symmetric on the log scale.
    stretch = math.exp(min(half / value, 700))
    return value / stretch, value * stretch, stderr


def _proportion(view: View, name: str, z: float, threshold: float | None = None) -> Spread:
    if name == "prevalence":
        misses, hits, miss_squares, hit_squares = view.state.overall.strata[0].sum(axis=0)
    else:
        (hits, misses), (hit_squares, miss_squares) = (
            np.ravel(confusion.hits_and_misses(name, thresholds.at(view, threshold, squares=s)[1]))
            for s in (False, True)
        )
    total = hits + misses
    share = hits / total
    variance = (hit_squares * (1 - share) ** 2 + miss_squares * share**2) / total / total
    # The number of equal rows that would give this variance.
    n = share * (1 - share) / variance if variance else total / (hit_squares + miss_squares) * total
    return *wilson(share, n, z), math.sqrt(variance)


def _ece(view: View, z: float, bins: int = 10, strategy: str = "quantile") -> Spread:
    curve, counts = calibration(view, bins, strategy), view.counts
    p = np.mean(view.probabilities, axis=0)
    noise = (counts.negative_squares * p**2 + counts.positive_squares * (1 - p) ** 2)[::-1]
    spreads = np.sqrt(np.add.reduceat(noise, group_starts(view, bins, strategy)[0])) / view.total
    gaps = np.abs(curve.predicted - curve.observed) * curve.weight / view.total
    # Where a gap may be all noise, its absolute value is biased up by as much as the mean noise.
    bias = math.sqrt(2 / math.pi) * spreads[gaps < z * spreads].sum()
    stderr = math.hypot(*spreads)
    return curve.ece - bias - z * stderr, curve.ece + z * stderr, stderr


def _matrix_bootstrap(
    view: View,
    name: str,
    level: float,
    draws: int,
    seed: int,
    threshold: float | None = None,
    **parameters: Any,
) -> Spread:
    mass, squares = (np.ravel(thresholds.at(view, threshold, squares=s)[1]) for s in (False, True))
    rows, unit = bootstrap.effective_rows(mass, squares)
    unit = np.where(mass > 0, unit, squares.sum() / mass.sum())
    # Half a row more in each cell is Jeffreys' prior, which keeps an empty cell from being certain.
    drawn = np.random.default_rng(seed).gamma(rows + 0.5, size=(10 * draws, 4)) * unit
    formula = confusion.f_score if name == "f_score" else confusion.FORMULAS[name]
    return _percentiles(formula(confusion.Matrix(*drawn.T).shares(), **parameters), level)


def _bootstrap(
    view: View, statistic: Any, value: Any, level: float, draws: int, seed: int, optimised: bool
) -> Spread:
    """`optimised` marks a statistic that picks its own best threshold, and so flatters."""
    pooled, drawn = bootstrap.resample(view.counts, statistic, draws, seed)
    shift = value - pooled
    if optimised:
        # The optimism grows as the noise's variance to the 2/3, and a resample has twice the
        # variance. So the resamples' excess shows the sample's own, and both are taken off.
        excess = ratio(np.nansum(drawn, axis=0), np.isfinite(drawn).sum(axis=0)) - pooled
        shift = shift - excess / (1 - 2 ** (-2 / 3))
    low, high, stderr = _percentiles(drawn + shift, level)
    # A measure that rests on a handful of rows, such as no hits at all, needs the doubt added.
    stuck = (high - low < 1e-12) | ((value == 0) & (low <= 0))
    if np.any(stuck):
        doubted = bootstrap.resample(bootstrap.with_doubt(view.counts), statistic, draws, seed)[1]
        wider = _percentiles(doubted, level)
        low, high, stderr = np.where(stuck, wider, (low, high, stderr))
    return low, high, stderr


def _percentiles(drawn: Array, level: float) -> Spread:
    drawn = drawn[np.isfinite(drawn).reshape(len(drawn), -1).all(axis=1)]
    if len(drawn) < 2:
        return (np.full(drawn.shape[1:], np.nan),) * 3
    low, high = np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull")
    return low, high, drawn.std(axis=0, ddof=1)
