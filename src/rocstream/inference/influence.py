"""How much a row in each bin moves a measure. Variances, single or paired, are sums over these."""

import math

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.kernels.sums import EPSILON
from rocstream.metrics import losses
from rocstream.metrics.counts import dot, ratio, running_total
from rocstream.metrics.measures import compute
from rocstream.metrics.view import View, sigmoid

# For a negative and for a positive row in each bin.
Influence = tuple[Array, Array]
MEANS = (
    "log_loss",
    "brier",
    "mean_score",
    "normalized_entropy",
    "brier_skill",
    "calibration_ratio",
)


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


def of_mean(view: View, name: str) -> Influence:
    """For the measures that are a mean over the rows, or a ratio of such means."""
    value, share = compute(view, name), view.weights[1] / view.total
    scores = middles(view)
    if name == "mean_score":
        return (scores - view.options.sign * value,) * 2
    p = sigmoid(scores) if view.options.logits else scores
    if name == "calibration_ratio":
        return p / share, (p - value) / share
    if name in ("brier", "brier_skill"):
        mean, rows = losses.brier(view), (p**2, (1 - p) ** 2)
        base, slope = losses.base_variance(view), 1 - 2 * share
    else:
        mean, base = losses.log_loss(view), losses.base_entropy(view)
        slope = math.log((1 - share) / share) if base else 0.0
        if view.options.logits:
            rows = np.logaddexp(0, scores), np.logaddexp(0, -scores)
        else:
            rows = -np.log(np.maximum(1 - p, EPSILON)), -np.log(np.maximum(p, EPSILON))
    if name in ("brier", "log_loss"):
        return rows[0] - mean, rows[1] - mean
    negative, positive = (
        (rows[label] - mean - mean * slope * (label - share) / base) / base for label in (0, 1)
    )
    return negative, positive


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
