"""Pointwise confidence bands of curves."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rocstream.errors import choose
from rocstream.inference import bootstrap
from rocstream.inference.clusters import Clusters, jackknife, t_score
from rocstream.inference.coarse import TOO_COARSE, Doubt
from rocstream.inference.intervals import z_score
from rocstream.kernels.jit import Array
from rocstream.metrics import cost
from rocstream.metrics.counts import Counts, ratio
from rocstream.metrics.estimate import INDEPENDENT_ROWS
from rocstream.metrics.plottable import Curve
from rocstream.metrics.view import View
from rocstream.options import whole_number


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
    reason: str | None = None  # why some points are NaN
    assumes: str = INDEPENDENT_ROWS

    @classmethod
    def between(
        cls, view: View, x: Array, value: Array, ends: Any, curve: str, level: float
    ) -> "Band":
        """Points that the bins leave without ends have no value either."""
        unknown = np.isnan(ends[0])
        reason, value = TOO_COARSE if unknown.any() else None, np.where(unknown, np.nan, value)
        return cls(x, value, ends[0], ends[1], curve, level, reason, view.assumption)

    @classmethod
    def impossible(cls, view: View, x: Array, curve: str, level: float) -> "Band | None":
        """A band of NaN with the reason, if there can be no other."""
        reason, unknown = view.undefined_reason() or view.extreme_weights, np.full(len(x), np.nan)
        if not reason and view.options.clustered_by:
            reason = Clusters(view).too_few()
        return (
            None
            if reason is None
            else cls(x, unknown, unknown, unknown, curve, level, reason, view.assumption)
        )


def band(
    view: View, curve: str, level: float = 0.95, draws: int = bootstrap.DRAWS, seed: int = 0
) -> Band:
    choose("curve", curve, ("roc", "pr", "cost"))
    z_score(level)
    x = np.linspace(0, 1, 101)[int(curve == "pr") :]
    if impossible := Band.impossible(view, x, curve, level):
        return impossible
    value, doubt = heights(curve, x, view)
    draws, seed = (
        whole_number("draws", draws, 10, bootstrap.MAX_DRAWS),
        whole_number("seed", seed, 0),
    )

    def spread(of: View) -> bootstrap.Spread:
        statistic = partial(resampled_heights, curve, x)
        return bootstrap.spread(of.counts, statistic, value, level, draws, seed, curve == "cost")

    low, high, stderr = spread(view)
    if view.options.clustered_by:
        clusters = Clusters(view)
        cells, masses = clusters.cells_left_out()
        variance, freedom = jackknife(resampled_heights(curve, x, cells.redrawn(masses)))
        of_rows = spread(clusters.coarse)[2] ** 2
        stretch = np.sqrt(clusters.design_effect(_smoothed(variance), _smoothed(of_rows)))
        stderr, stretch = stderr * stretch, stretch * t_score(freedom, level) / z_score(level)
        low, high = value - (value - low) * stretch, value + (high - value) * stretch
    ends = doubt.allowed_for(np.minimum(low, value), np.maximum(high, value), stderr)
    return Band.between(view, x, value, np.clip(ends, 0, 1), curve, level)


def heights(curve: str, x: Array, view: View) -> tuple[Array, Doubt]:
    """A curve at each `x`, and what the order inside bins could do to it."""
    counts = view.counts
    value = resampled_heights(curve, x, counts)
    orders = [counts.worst_order, counts.best_order] if counts.mixed.any() else []
    found = np.array([value, *(resampled_heights(curve, x, ordered) for ordered in orders)])
    return value, Doubt.of_bounds(value, found.min(axis=0), found.max(axis=0))


def resampled_heights(curve: str, x: Array, counts: Counts) -> Array:
    if curve == "cost":
        rows = [np.interp(x, *line) for line in cost.resampled_lines(counts)]
    else:
        pairs = zip(*map(np.atleast_2d, (counts.fp, counts.tp)), strict=True)
        rows = [_height(curve, x, fp, tp) for fp, tp in pairs]
    return np.reshape(rows, (*counts.positives.shape[:-1], len(x)))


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


def _smoothed(variances: Array) -> Array:
    """A jackknife's variance at one point of a curve is noisy, but the design effect is steady."""
    return np.convolve(variances, np.ones(9), "same")
