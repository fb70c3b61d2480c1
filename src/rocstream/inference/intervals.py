"""Confidence intervals for sampling error. Methods are for independent rows; clusters widen it."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from rocstream.errors import InputError, quote
from rocstream.inference import bootstrap, influence
from rocstream.inference.bootstrap import Spread
from rocstream.inference.clusters import TOO_FEW_CLUSTERS, Clusters, jackknife, t_score
from rocstream.inference.coarse import TOO_COARSE, Doubt
from rocstream.kernels.jit import Array
from rocstream.metrics import measures, thresholds
from rocstream.metrics.calibration import calibration, group_starts
from rocstream.metrics.confusion import Matrix
from rocstream.metrics.counts import ratio
from rocstream.metrics.estimate import TOO_FEW_ROWS, Estimate, Interval, no_interval
from rocstream.metrics.grouped import Grouped
from rocstream.metrics.queries import GroupEstimate
from rocstream.metrics.view import View
from rocstream.options import whole_number


class _Asked(NamedTuple):
    view: View
    measure: measures.Measure
    value: Estimate
    level: float
    draws: int
    seed: int
    stretch: float = 1  # the factor on the standard error

    @property
    def z(self) -> float:
        return z_score(self.level) * self.stretch


def z_score(level: float) -> float:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"level must lie between 0 and 1, as 0.95 does, not {quote(level)}.")
    return -NormalDist().inv_cdf((1 - level) / 2)


def interval(
    view: View,
    name: str,
    level: float = 0.95,
    draws: int = bootstrap.DRAWS,
    seed: int = 0,
    *,
    widen: bool = False,
    **parameters: Any,
) -> Interval:
    """With `widen`, bins that are too coarse give the widest ends, and not NaN."""
    measure = measures.resolved(name, parameters)
    z_score(level)
    draws, seed = (
        whole_number("draws", draws, 10, bootstrap.MAX_DRAWS),
        whole_number("seed", seed, 0),
    )
    asked = _Asked(view, measure, measure.compute(view, **parameters), level, draws, seed)
    return replace(_interval(asked, widen, parameters), assumes=view.assumption)


@np.errstate(all="ignore")  # what cannot be computed comes out as NaN, with a reason
def _interval(asked: _Asked, widen: bool, parameters: dict[str, Any]) -> Interval:
    view, measure, value, level, *_ = asked
    if math.isnan(value) or view.extreme_weights:
        return no_interval(value, level, view.extreme_weights)
    (method, spread), margin = _METHODS[measure.interval], 1.0
    if view.options.clustered_by:
        clusters, method = Clusters(view), "jackknife"
        if reason := clusters.too_few(measure, **parameters):
            return no_interval(value, level, reason)
        effect, margin = _widening(clusters, asked, parameters)
        if math.isnan(effect) and not math.isinf(value):
            return no_interval(value, level, f"{TOO_FEW_CLUSTERS}: it rests on one")
        asked = asked._replace(stretch=math.sqrt(effect) * margin)
    low, high, stderr = map(float, spread(asked, **parameters))
    stderr /= margin
    if math.isnan(low + high) and not math.isinf(value):
        return no_interval(value, level, TOO_FEW_ROWS)
    if high == 0 and measure.better == measures.LOWER:  # no miss yet, which proves little
        high = float(wilson(0.0, view.effective_rows, asked.z)[1])
    doubt = doubt_of(view, measure, value)
    from_bins = measure.interval == "mean" and not (widen or view.options.clustered_by)
    if from_bins and _spread_is_hidden(view, measure):
        return no_interval(value, level, TOO_COARSE)
    doubt = doubt.at_worst() if widen else doubt
    ends = np.ravel(doubt.allowed_for(min(low, value), max(high, value), stderr))
    if np.isnan(ends).any() and not math.isinf(value):
        return no_interval(value, level, TOO_COARSE)
    low, high = ends.clip(*measure.limits).tolist()
    return Interval(value, low, high, stderr, level, method, widened=bool(doubt.matters(stderr)))


def _widening(clusters: Clusters, asked: _Asked, parameters: dict[str, Any]) -> tuple[float, float]:
    """The design effect, and the factor on a standard error that allows for its own error."""
    view, measure = asked.view, asked.measure
    if measure.at_threshold and parameters.get("threshold") is None:
        parameters = parameters | {"threshold": thresholds.default_threshold(view)}
    variance, freedom = jackknife(clusters.left_out(measure, **parameters))
    if measure.interval not in ("mean", "queries"):
        asked = asked._replace(view=clusters.coarse)
    of_rows = float(np.square(_METHODS[measure.interval][1](asked, **parameters)[2]))
    effect = float(clusters.design_effect(variance, of_rows))
    if math.isnan(variance) and not math.isnan(of_rows):  # else it is the coarse bins' fault
        effect = math.nan
    return effect, float(t_score(freedom, asked.level)) / asked.z


def design_effect(view: View, name: str, **parameters: Any) -> float:
    """For rows in clusters: a measure's variance over that for independent rows, or NaN."""
    clusters, measure = Clusters(view), measures.MEASURES[name]
    if clusters.too_few(measure):
        return math.nan
    asked = _Asked(view, measure, measure.compute(view, **parameters), 0.95, bootstrap.DRAWS, 0)
    with np.errstate(all="ignore"):
        effect, margin = _widening(clusters, asked, parameters)
    return effect * margin**2


def doubt_of(view: View, measure: measures.Measure, value: Estimate) -> Doubt:
    if not view.counts.mixed.any():
        return Doubt(0.0, 0.0, 0.0, False)
    if measure.area is not None:
        return Doubt.of_area(view.whole, measure.area).times(measure.limits[1] - measure.limits[0])
    if measure.interval in ("bootstrap", "optimised"):
        return Doubt.of_ranking(view.whole, value)
    return Doubt.of_bounds(value, *value.error_bounds)


def wilson(share: Any, n: Any, z: float) -> tuple[Array, Array]:
    pull = ratio(z**2, n)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return ratio(share + pull / 2 - half, 1 + pull), ratio(share + pull / 2 + half, 1 + pull)


def auc_interval(groups: Grouped, auc: Any, z: float) -> Spread:
    """DeLong's interval on the logit scale, where it keeps its level for high AUCs too."""
    variance = groups.auc_variance
    stderr = np.sqrt(np.where(np.isfinite(variance) & (variance >= 0), variance, np.nan))
    with np.errstate(over="ignore", invalid="ignore"):
        stretch = np.exp(ratio(z * stderr, auc * (1 - auc)))
        low, high = (ratio(auc, auc + (1 - auc) * factor) for factor in (stretch, 1 / stretch))
    # Perfect separation has no variance. The scarcer class then limits what can be claimed.
    scarcer = groups.effective_rows.min(axis=0)
    perfect = ((auc == 0) | (auc == 1)) & np.isfinite(stderr)
    floor, ceiling = wilson(auc, scarcer, z)
    return np.where(perfect, floor, low), np.where(perfect, ceiling, high), stderr


def _delong(asked: _Asked, max_fpr: float | None = None) -> Spread:
    """For the AUC, or for a measure that stretches it over other limits."""
    whole, (least, most) = asked.view.whole, asked.measure.limits
    spread = np.ravel(auc_interval(whole, whole.roc_auc[0], asked.z)) * (most - least)
    return least + spread[0], least + spread[1], spread[2] * asked.stretch


def _mean(asked: _Asked) -> Spread:
    view, measure, value, level, *_ = asked
    variance = influence.variance(view, measure.formula.influence(view, influence.middles(view)))
    stderr = math.sqrt(variance) * asked.stretch if 0 <= variance < math.inf else math.nan
    half = t_score(view.effective_rows - 1, level) * stderr
    if measure.limits[0] < 0 or not value:
        return value - half, value + half, stderr
    # The others are positive and skewed, so the interval is symmetric on the log scale.
    stretch = math.exp(min(half / value, 700))
    return value / stretch, value * stretch, stderr


def _spread_is_hidden(view: View, measure: measures.Measure) -> bool:
    """Whether a mean's standard error could double, by where scores lie inside their bins."""
    if not view.counts.mixed.any():
        return False
    low, high = view.edges
    edges = (low, high.clip(max=view.extent[1]))
    ends = np.array([measure.formula.influence(view, edge) for edge in edges])
    least = np.where(ends[0] * ends[1] > 0, np.abs(ends).min(axis=0), 0)
    most = np.abs(ends).max(axis=0)
    return influence.variance(view, tuple(most)) > 4 * influence.variance(view, tuple(least))


def _share(asked: _Asked, threshold: float | None = None) -> Spread:
    if not asked.measure.at_threshold:  # any threshold will do
        threshold = min(asked.view.options.thresholds, default=math.inf)
    (hits, misses), (hit_squares, miss_squares) = (
        np.ravel(asked.measure.formula(thresholds.at(asked.view, threshold, squares=squares)[1]))
        for squares in (False, True)
    )
    total = hits + misses
    share = hits / total
    variance = (hit_squares * (1 - share) ** 2 + miss_squares * share**2) / total / total
    # The number of equal rows that would give this variance.
    n = share * (1 - share) / variance if variance else total / (hit_squares + miss_squares) * total
    return *wilson(share, n, asked.z), math.sqrt(variance) * asked.stretch


def _queries(asked: _Asked, **parameters: Any) -> Spread:
    """As for a share. That is the most that values from 0 to 1 can vary, and buckets correct it."""
    value = asked.value
    assert isinstance(value, GroupEstimate)
    stderr = math.sqrt(value * (1 - value) / value.n_groups)
    return *wilson(value, value.n_groups, asked.z), stderr * asked.stretch


def _ece(asked: _Asked, bins: int = 10, strategy: str = "quantile") -> Spread:
    view, z = asked.view, z_score(asked.level)
    curve, counts = calibration(view, bins, strategy), view.counts
    p = np.mean(view.probabilities, axis=0)
    noise = (counts.negative_squares * p**2 + counts.positive_squares * (1 - p) ** 2)[::-1]
    spreads = np.sqrt(np.add.reduceat(noise, group_starts(view, bins, strategy)[0])) / view.total
    spreads *= asked.stretch
    gaps = np.abs(curve.predicted - curve.observed) * curve.weight / view.total
    # Where a gap may be all noise, its absolute value is biased up by as much as the mean noise.
    bias = math.sqrt(2 / math.pi) * spreads[gaps < z * spreads].sum()
    stderr = math.hypot(*spreads)
    return curve.ece - bias - z * stderr, curve.ece + z * stderr, stderr


def _matrix_bootstrap(asked: _Asked, threshold: float | None = None, **parameters: Any) -> Spread:
    view, measure, _, level, draws, seed, stretch = asked
    mass, squares = (np.ravel(thresholds.at(view, threshold, squares=s)[1]) for s in (False, True))
    squares = squares * stretch**2
    rows, unit = bootstrap.effective_rows(mass, squares)
    unit = np.where(mass > 0, unit, squares.sum() / mass.sum())
    # Half a row more in each count is Jeffreys' prior, which keeps a 0 from being certain.
    drawn = np.random.default_rng(seed).gamma(rows + 0.5, size=(10 * draws, 4)) * unit
    return bootstrap.percentiles(measure.of_matrix(Matrix(*drawn.T), **parameters), level)


def _bin_bootstrap(asked: _Asked, **parameters: Any) -> Spread:
    view, measure, value, level, draws, seed, stretch = asked
    formula, optimised = measure.formula(**parameters), measure.interval == "optimised"
    return bootstrap.spread(
        view.counts, lambda c: formula(c)[0], value, level, draws, seed, optimised, stretch
    )


# For each kind of interval in a measure's record: the method's name, and the method.
_METHODS: dict[str, tuple[str, Callable[..., Spread]]] = {
    "DeLong": ("DeLong", _delong),
    "mean": ("normal", _mean),
    "share": ("Wilson", _share),
    "ece": ("normal", _ece),
    "matrix": ("bootstrap", _matrix_bootstrap),
    "bootstrap": ("bootstrap", _bin_bootstrap),
    "optimised": ("bootstrap", _bin_bootstrap),
    "queries": ("Wilson", _queries),
}
