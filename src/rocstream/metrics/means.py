"""Measures that are a mean over the rows, or a ratio of such means. They come from exact sums.

Beside each stands its influence: how far a negative and a positive with some score would move it.
"""

import math
from typing import TypeAlias

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.kernels.layout import PROBABILITY_SUM
from rocstream.kernels.sums import EPSILON
from rocstream.metrics.counts import ratio
from rocstream.metrics.estimate import Estimate, undefined
from rocstream.metrics.view import View

Influence: TypeAlias = tuple[Array, Array]


def prevalence(view: View) -> Estimate:
    return _exact(view.whole.prevalence[0], view.undefined_reason(negatives=False, positives=False))


def mean_score(view: View) -> Estimate:
    mean, reason = view.whole.mean_score[0], view.undefined_reason(negatives=False, positives=False)
    return _exact(mean, reason or ("scores are infinite both ways" if math.isnan(mean) else None))


def mean_score_influence(view: View, scores: Array) -> Influence:
    moved = scores - view.options.sign * mean_score(view)
    return moved, moved


def log_loss(view: View) -> Estimate:
    return _exact(view.whole.log_loss[0], view.not_probabilities)


def log_loss_influence(view: View, scores: Array) -> Influence:
    mean = log_loss(view)
    if view.options.logits:
        return np.logaddexp(0, scores) - mean, np.logaddexp(0, -scores) - mean
    negative, positive = (-np.log(np.maximum(p, EPSILON)) - mean for p in (1 - scores, scores))
    return negative, positive


def brier(view: View) -> Estimate:
    return _exact(view.whole.brier[0], view.not_probabilities)


def brier_influence(view: View, scores: Array) -> Influence:
    p, mean = view.as_probabilities(scores), brier(view)
    return p**2 - mean, (1 - p) ** 2 - mean


def normalized_entropy(view: View) -> Estimate:
    reason = view.not_probabilities or view.undefined_reason()
    return _exact(ratio(log_loss(view), base_entropy(view)), reason)


def normalized_entropy_influence(view: View, scores: Array) -> Influence:
    slope = math.log(view.weights[0]) - math.log(view.weights[1])
    return _relative(
        view, log_loss_influence(view, scores), log_loss(view), base_entropy(view), slope
    )


def brier_skill(view: View) -> Estimate:
    reason = view.not_probabilities or view.undefined_reason()
    return _exact(1 - ratio(brier(view), base_variance(view)), reason)


def brier_skill_influence(view: View, scores: Array) -> Influence:
    slope = 1 - 2 * prevalence(view)
    return _relative(view, brier_influence(view, scores), brier(view), base_variance(view), slope)


def calibration_ratio(view: View) -> Estimate:
    reason = view.not_probabilities or view.undefined_reason(negatives=False)
    return _exact(ratio(view.sums[PROBABILITY_SUM], view.weights[1]), reason)


def calibration_ratio_influence(view: View, scores: Array) -> Influence:
    p, share = view.as_probabilities(scores), prevalence(view)
    return p / share, (p - calibration_ratio(view)) / share


def base_entropy(view: View) -> float:
    """The log-loss of always predicting the prevalence."""
    shares = [weight / view.total for weight in view.weights if weight]
    return -sum(share * math.log(share) for share in shares) + 0.0


def base_variance(view: View) -> float:
    """The Brier score of always predicting the prevalence."""
    return math.prod(weight / view.total for weight in view.weights) if view.total else 0.0


def _exact(value: float | Array, reason: str | None) -> Estimate:
    return undefined(reason) if reason else Estimate(float(value))


def _relative(view: View, own: Influence, loss: float, base: float, slope: float) -> Influence:
    """For a loss over its baseline, which has this slope in the prevalence."""
    share, pull = prevalence(view), ratio(loss * slope, base)
    return (own[0] + pull * share) / base, (own[1] - pull * (1 - share)) / base
