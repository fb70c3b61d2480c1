"""How much a row in each bin moves a measure. Variances, single or paired, are sums over these."""

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.metrics.counts import dot, ratio, running_total
from rocstream.metrics.means import Influence
from rocstream.metrics.view import View


def variance(view: View, influence: Influence) -> float:
    """The sandwich variance of a weighted mean of the rows' influence."""
    counts, total = view.counts, view.total
    squares = [
        ratio(ratio(s, total), total) for s in (counts.negative_squares, counts.positive_squares)
    ]
    with np.errstate(invalid="ignore", over="ignore"):  # scores may be infinite
        spread = sum(
            dot(share, np.where(share > 0, moved, 0) ** 2)
            for share, moved in zip(squares, influence, strict=True)
        )
    return float(ratio(spread, 1 - squares[0].sum() - squares[1].sum()))


def of_auc(view: View) -> Influence:
    """DeLong's placements: the share of the other class that a row is ranked rightly against."""
    tpr, fpr = view.counts.tpr, view.counts.fpr
    return (tpr[:-1] + tpr[1:]) / 2, 1 - (fpr[:-1] + fpr[1:]) / 2


def of_average_precision(view: View) -> Influence:
    """A row changes the precision of each positive at or below it; a positive adds its own."""
    counts = view.counts
    flagged = counts.flagged[1:]
    precision = ratio(counts.tp[1:], counts.tp[1:] + counts.fp[1:])
    pull = ratio(counts.hits, flagged)
    down, up = (running_total((pull * x)[::-1])[:0:-1] for x in (precision, 1 - precision))
    own = ratio(precision - dot(counts.hits, precision), counts.prevalence)
    return -down, up + own


def middles(view: View) -> Array:
    """The score that stands for each bin."""
    low, high = view.edges
    with np.errstate(invalid="ignore"):
        return np.where(view.counts.mixed, low / 2 + high / 2, low)
