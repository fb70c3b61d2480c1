"""ROC, precision-recall, CROC and gains curves. Every point on them is exact at its threshold."""

from dataclasses import dataclass

import numpy as np

from rocstream.kernels.areas import upper_hull
from rocstream.kernels.jit import Array
from rocstream.metrics import ranking
from rocstream.metrics.counts import ratio
from rocstream.metrics.estimate import Estimate, bounded
from rocstream.metrics.plottable import Curve
from rocstream.metrics.view import View


@dataclass(frozen=True, eq=False, repr=False)
class RocCurve(Curve):
    """True against false positive rate, from the strictest threshold down.

    >>> import rocstream as rs
    >>> curve = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8]).roc_curve()
    >>> curve.tpr.tolist(), curve.hull().thresholds.tolist()
    ([0.0, 0.5, 0.5, 1.0, 1.0], [inf, 0.8, 0.4, 0.1])
    """

    fpr: Array
    tpr: Array
    thresholds: Array
    area: Estimate
    _best: tuple[Array, Array] | None = None  # what the best order inside bins would give
    _default_bins: bool = False

    def hull(self) -> "RocCurve":
        """The convex hull: the points that are best for some costs and prevalence."""
        if np.isnan(self.fpr[-1] + self.tpr[-1]):
            return self
        corners = upper_hull(self.fpr, self.tpr)
        fpr, tpr = self.fpr[corners], self.tpr[corners]
        area, most = _hull_area(fpr, tpr), _hull_area(*self._best or (fpr, tpr))
        estimate = bounded(area, area, max(area, most), self._default_bins)
        return RocCurve(fpr, tpr, self.thresholds[corners], estimate)


@dataclass(frozen=True, eq=False, repr=False)
class PrCurve(Curve):
    """Precision against recall, from the strictest threshold that flags a row.

    >>> import rocstream as rs
    >>> rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8]).pr_curve().recall.tolist()
    [0.5, 0.5, 1.0, 1.0]
    """

    precision: Array
    recall: Array
    thresholds: Array
    area: Estimate  # the average precision
    prevalence: float


@dataclass(frozen=True, eq=False, repr=False)
class CrocCurve(Curve):
    """The ROC curve with its early part magnified. A random model's has `fpr` for its `tpr`.

    >>> import rocstream as rs
    >>> curve = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8]).croc_curve(alpha=7)
    >>> round(curve.area, 3), round(curve.baseline, 3)
    (0.515, 0.142)
    """

    scaled_fpr: Array
    fpr: Array
    tpr: Array
    thresholds: Array
    area: Estimate
    alpha: float
    transform: str

    @property
    def baseline(self) -> float:
        """The area that a random model scores."""
        return croc_baseline(self.alpha, self.transform)

    def scale(self, fpr: Array) -> Array:
        """Where false positive rates lie on the x axis."""
        return ranking.magnification(self.alpha, self.transform)(fpr, 0.0)


@dataclass(frozen=True, eq=False, repr=False)
class GainsCurve(Curve):
    """The share of positives found, and the lift, against the share of rows flagged.

    >>> import rocstream as rs
    >>> curve = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8]).gains_curve()
    >>> curve.fraction[1].item(), curve.recall[1].item(), curve.lift[1].item()
    (0.25, 0.5, 2.0)
    """

    fraction: Array
    recall: Array
    lift: Array
    thresholds: Array
    prevalence: float


@dataclass(frozen=True, eq=False, repr=False)
class ScoreDistribution(Curve):
    """Each class's weight in each of the evaluation's bins, by rising score.

    >>> import rocstream as rs
    >>> rs.evaluate([0, 1, 1], [0.1, 0.4, 0.4]).score_distribution().positives.tolist()
    [0.0, 2.0]
    """

    low: Array
    high: Array  # equal to `low` where a bin holds one score
    negatives: Array
    positives: Array


def roc_curve(view: View) -> RocCurve:
    counts, area, default_bins = view.counts, ranking.roc_auc(view), view.options.default_bins
    return RocCurve(counts.fpr, counts.tpr, view.thresholds, area, counts.best_roc, default_bins)


def _hull_area(fpr: Array, tpr: Array) -> float:
    corners = upper_hull(fpr, tpr)
    return float(np.trapezoid(tpr[corners], fpr[corners]))


def pr_curve(view: View) -> PrCurve:
    counts, area = view.counts, ranking.average_precision(view)
    precision = ratio(counts.tp[1:], counts.tp[1:] + counts.fp[1:])
    return PrCurve(precision, counts.tpr[1:], view.thresholds[1:], area, counts.prevalence.item())


def croc_curve(view: View, alpha: float = 7, transform: str = "exponential") -> CrocCurve:
    area = ranking.measure(view, ranking.croc_auc(alpha, transform))
    fpr, tpr = view.counts.fpr, view.counts.tpr
    scaled = ranking.magnification(alpha, transform)(fpr, 0.0)
    return CrocCurve(scaled, fpr, tpr, view.thresholds, area, alpha, transform)


def croc_baseline(alpha: float = 7, transform: str = "exponential") -> float:
    return 1 - float(ranking.magnification(alpha, transform)(np.zeros(()), 1.0))


def gains_curve(view: View) -> GainsCurve:
    flagged, recall = view.counts.flagged, view.counts.tpr
    prevalence = view.counts.prevalence.item()
    return GainsCurve(flagged, recall, ratio(recall, flagged), view.thresholds, prevalence)


def score_distribution(view: View) -> ScoreDistribution:
    low, high = view.edges
    high, counts = np.minimum(high, view.extent[1]), view.counts
    if view.options.lower_is_positive:
        return ScoreDistribution(0.0 - high, 0.0 - low, counts.negatives, counts.positives)
    return ScoreDistribution(low[::-1], high[::-1], counts.negatives[::-1], counts.positives[::-1])
