"""Cost curves (Drummond and Holte 2006): the least expected cost for every operating condition."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias, overload

import numpy as np

from rocstream.errors import InputError, quote
from rocstream.kernels.areas import upper_hull
from rocstream.kernels.jit import Array
from rocstream.metrics.counts import Counts, ratio
from rocstream.metrics.estimate import MAX_HALF_WIDTH, Estimate, bounded, too_wide, undefined
from rocstream.metrics.plottable import Curve
from rocstream.metrics.ranking import Bounded
from rocstream.metrics.view import View
from rocstream.options import real_number

# The corners of a piecewise straight line.
Line: TypeAlias = tuple[Array, Array]


@dataclass(frozen=True, eq=False, repr=False)
class CostCurve(Curve):
    """The lower envelope of every threshold's cost line, by its corners.

    Each threshold holds from its corner to the next. The trivial classifiers cost `x` (flag
    nothing) and `1 - x` (flag everything). With equal costs, `x` is the share of positives.

    >>> import rocstream as rs
    >>> curve = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8]).cost_curve()
    >>> curve.at(0.5), curve.area, curve.thresholds.tolist()
    (0.25, 0.125, [0.8, 0.4, 0.4])
    """

    probability_cost: Array
    expected_cost: Array
    thresholds: Array
    cost_fp: float = 1
    cost_fn: float = 1
    operating_point: float = math.nan  # the probability cost at this data's prevalence
    _floor: Line | None = None  # what the best order inside bins would give
    _default_bins: bool = False
    _reason: str | None = None

    @overload
    def at(self, probability_cost: float) -> Estimate: ...
    @overload
    def at(self, probability_cost: Iterable[float]) -> Array: ...
    def at(self, probability_cost: Any) -> Any:
        """The normalised expected cost at a probability cost from 0 to 1, or at each of many."""
        x = np.asarray(probability_cost, np.float64)
        if not ((x >= 0) & (x <= 1)).all():
            raise InputError(f"A probability cost lies from 0 to 1, not {quote(probability_cost)}.")
        cost, floor = np.interp(x, *self._line), np.interp(x, *self._best_line)
        if not x.ndim:
            return self._estimate(cost, floor)
        return np.where(self._default_bins & too_wide(floor, cost), np.nan, cost)

    def probability_cost_at(self, prevalence: float) -> float:
        """Where a share of positives lies on the x axis, given this curve's two costs."""
        share = real_number("prevalence", prevalence, 0, 1)
        return _probability_cost(share, self.cost_fp, self.cost_fn)

    @property
    def area(self) -> Estimate:
        """The mean cost over all operating conditions. A useless model has 0.25."""
        return self._estimate(_area(self._line), _area(self._best_line))

    @property
    def operating_range(self) -> tuple[float, float] | None:
        """The probability costs between which the model beats both trivial classifiers.

        Both are NaN where the bins are too coarse to tell.
        """
        trivial = CostCurve(np.array([0, 0.5, 1]), np.array([0, 0.5, 0]), np.full(3, np.nan))
        best = CostCurve(*self._best_line, self._best_line[0])
        sure, possible = (
            (ranges[0][0], ranges[-1][1]) if (ranges := curve.better_than(trivial)) else None
            for curve in (self, best)
        )
        unsure = np.abs(np.subtract(sure or (0.5, 0.5), possible or (0.5, 0.5))).max()
        return (math.nan, math.nan) if self._default_bins and unsure > MAX_HALF_WIDTH else sure

    def better_than(self, other: "CostCurve") -> list[tuple[float, float]]:
        """The ranges of probability cost in which this curve surely lies below `other`."""
        x = np.union1d(self.probability_cost, other._best_line[0])
        gain = np.interp(x, *other._best_line) - np.interp(x, *self._line)
        gain[np.abs(gain) < 1e-12] = 0
        ranges: list[tuple[float, float]] = []
        for i in np.flatnonzero((gain[:-1] > 0) | (gain[1:] > 0)).tolist():
            left, right = gain[i : i + 2].tolist()
            start, stop = x[i : i + 2].tolist()
            if min(left, right) < 0:
                crossing = start + (stop - start) * left / (left - right)
                start, stop = (crossing, stop) if left < 0 else (start, crossing)
            if ranges and ranges[-1][1] == start:
                start = ranges.pop()[0]
            ranges.append((start, stop))
        return ranges

    @staticmethod
    def average(curves: Iterable["CostCurve"]) -> "CostCurve":
        """The mean of several folds' curves. Its thresholds are NaN: each fold has its own."""
        folds = list(curves)
        if not folds:
            raise InputError("There is nothing to average. Pass at least one cost curve.")
        x, cost = _mean_line([fold._line for fold in folds])
        return CostCurve(
            x,
            cost,
            np.full(len(x), np.nan),
            folds[0].cost_fp,
            folds[0].cost_fn,
            sum(fold.operating_point for fold in folds) / len(folds),
            _mean_line([fold._best_line for fold in folds]),
            all(fold._default_bins for fold in folds),
            next((fold._reason for fold in folds if fold._reason), None),
        )

    @property
    def _line(self) -> Line:
        return self.probability_cost, self.expected_cost

    @property
    def _best_line(self) -> Line:
        return self._floor or self._line

    def _estimate(self, value: Any, floor: Any) -> Estimate:
        if self._reason:
            return undefined(self._reason)
        return bounded(float(value), float(min(floor, value)), float(value), self._default_bins)


def cost_curve(view: View, cost_fp: float = 1, cost_fn: float = 1) -> CostCurve:
    cost_fp = real_number("cost_fp", cost_fp, 0, strict=True)
    cost_fn = real_number("cost_fn", cost_fn, 0, strict=True)
    if reason := view.undefined_reason():
        unknown = np.full(2, np.nan)
        return CostCurve(np.array([0.0, 1.0]), unknown, unknown, cost_fp, cost_fn, _reason=reason)
    counts = view.counts
    x, cost, corners = envelope(counts.fpr, counts.tpr)
    floor = envelope(*counts.best_roc)[:2] if counts.best_roc else None
    point = _probability_cost(counts.prevalence.item(), cost_fp, cost_fn)
    thresholds, default_bins = view.thresholds[corners], view.options.default_bins
    return CostCurve(x, cost, thresholds, cost_fp, cost_fn, point, floor, default_bins)


def envelope(fpr: Array, tpr: Array) -> tuple[Array, Array, Array]:
    """The corners of the cost curve of ROC points, and the point that holds from each on."""
    hull = upper_hull(fpr, tpr)
    right, up = np.diff(fpr[hull]), np.diff(tpr[hull])
    x = np.maximum.accumulate(np.concatenate([[0], np.nan_to_num(ratio(right, right + up)), [1]]))
    lasting = np.flatnonzero(np.diff(x) > 1e-15)
    x, points = np.concatenate([[0], x[lasting[1:]], [1]]), hull[np.append(lasting, lasting[-1])]
    return x, fpr[points] * (1 - x) + (1 - tpr[points]) * x, points


def resampled_lines(counts: Counts) -> list[Line]:
    rates = zip(np.atleast_2d(counts.fpr), np.atleast_2d(counts.tpr), strict=True)
    unknown = (np.array([0.0, 1.0]), np.full(2, np.nan))
    return [envelope(fpr, tpr)[:2] if fpr[-1] + tpr[-1] > 0 else unknown for fpr, tpr in rates]


def resampled_area(counts: Counts) -> Bounded:
    areas = np.array([_area(line) for line in resampled_lines(counts)])
    areas = areas.reshape(counts.positives.shape[:-1])
    return areas, areas, areas


def _probability_cost(prevalence: float, cost_fp: float, cost_fn: float) -> float:
    return prevalence * cost_fn / (prevalence * cost_fn + (1 - prevalence) * cost_fp)


def _area(line: Line) -> float:
    return float(np.trapezoid(line[1], line[0]))


def _mean_line(lines: list[Line]) -> Line:
    x = reduce(np.union1d, (line[0] for line in lines))
    return x, np.mean([np.interp(x, *line) for line in lines], axis=0)
