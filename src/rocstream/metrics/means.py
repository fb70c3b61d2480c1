"""Measures that are a mean over the rows, or one over a function of the prevalence.

They come from exact sums. A `Mean` describes each for its intervals.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.kernels.layout import BRIER_SUM, LOG_LOSS_SUM, PROBABILITY_SUM, SCORE_SUM
from rocstream.kernels.sums import EPSILON
from rocstream.metrics.counts import ratio
from rocstream.metrics.estimate import Estimate, undefined
from rocstream.metrics.view import View

# For a negative and for a positive with some score, such as how far it would move a measure.
Influence: TypeAlias = tuple[Array, Array]


class Mean(NamedTuple):
    """A measure, but for its sign and a constant: a column of the sums over weight and divisor."""

    column: int
    of_row: Callable[[View, Array], Influence]
    # From the shares of the negatives and the positives: its value, and its slope in the latter.
    divisor: Callable[[Any, Any], tuple[Any, Any]] = lambda *_: (1.0, 0.0)

    def of_sums(self, sums: Array, weights: Array) -> Array:
        """For any number of sums, each with its two classes' weights."""
        total = weights.sum(axis=0)
        return ratio(sums[..., self.column], total * self.divisor(*ratio(weights, total))[0])

    def linear(self, view: View, mean: float) -> tuple[Array, float]:
        """A row moves the measure by its term less `mean`, plus its class's offset, over this."""
        shares = ratio(view.weights, view.total)
        divisor, slope = self.divisor(*shares)
        return ratio(mean * slope, divisor) * np.array([shares[1], -shares[0]]), divisor

    def mean(self, view: View) -> float:
        return float(ratio(view.sums[self.column], view.total))

    def influence(self, view: View, scores: Array) -> Influence:
        offsets, divisor = self.linear(view, mean := self.mean(view))
        terms = zip(self.of_row(view, scores), offsets, strict=True)
        negative, positive = ((term - mean + offset) / divisor for term, offset in terms)
        return negative, positive


def prevalence(view: View) -> Estimate:
    return _exact(view.whole.prevalence[0], view.undefined_reason(negatives=False, positives=False))


def mean_score(view: View) -> Estimate:
    mean, reason = view.whole.mean_score[0], view.undefined_reason(negatives=False, positives=False)
    return _exact(mean, reason or ("scores are infinite both ways" if math.isnan(mean) else None))


def log_loss(view: View) -> Estimate:
    return _exact(view.whole.log_loss[0], view.not_probabilities)


def brier(view: View) -> Estimate:
    return _exact(view.whole.brier[0], view.not_probabilities)


def normalized_entropy(view: View) -> Estimate:
    reason = view.not_probabilities or view.undefined_reason()
    return _exact(ratio(log_loss(view), base_entropy(view)), reason)


def brier_skill(view: View) -> Estimate:
    reason = view.not_probabilities or view.undefined_reason()
    return _exact(1 - ratio(brier(view), base_variance(view)), reason)


def calibration_ratio(view: View) -> Estimate:
    reason = view.not_probabilities or view.undefined_reason(negatives=False)
    return _exact(ratio(view.sums[PROBABILITY_SUM], view.weights[1]), reason)


def base_entropy(view: View) -> float:
    """The log-loss of always predicting the prevalence."""
    shares = [weight / view.total for weight in view.weights if weight]
    return -sum(share * math.log(share) for share in shares) + 0.0


def base_variance(view: View) -> float:
    """The Brier score of always predicting the prevalence."""
    return math.prod(weight / view.total for weight in view.weights) if view.total else 0.0


def _exact(value: float | Array, reason: str | None) -> Estimate:
    return undefined(reason) if reason else Estimate(float(value))


def _log_losses(view: View, scores: Array) -> Influence:
    if view.options.logits:
        return np.logaddexp(0, scores), np.logaddexp(0, -scores)
    return -np.log(np.maximum(1 - scores, EPSILON)), -np.log(np.maximum(scores, EPSILON))


def _squared_errors(view: View, scores: Array) -> Influence:
    p = view.as_probabilities(scores)
    return p**2, (1 - p) ** 2


def _entropy(negative: Any, positive: Any) -> tuple[Any, Any]:
    logs = np.log(negative), np.log(positive)
    return -negative * logs[0] - positive * logs[1], logs[0] - logs[1]


MEAN_SCORE = Mean(SCORE_SUM, lambda _, scores: (scores, scores))
LOG_LOSS, BRIER = Mean(LOG_LOSS_SUM, _log_losses), Mean(BRIER_SUM, _squared_errors)
NORMALIZED_ENTROPY = LOG_LOSS._replace(divisor=_entropy)
BRIER_SKILL = BRIER._replace(divisor=lambda no, yes: (no * yes, no - yes))
CALIBRATION_RATIO = Mean(
    PROBABILITY_SUM, lambda view, s: (view.as_probabilities(s),) * 2, lambda _, yes: (yes, 1.0)
)
