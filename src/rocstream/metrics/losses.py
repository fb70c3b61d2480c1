"""Measures of the scores as probabilities. They come from exact sums."""

import math

from rocstream.kernels.layout import BRIER_SUM, LOG_LOSS_SUM, PROBABILITY_SUM
from rocstream.metrics.estimate import Estimate, undefined
from rocstream.metrics.view import View


def log_loss(view: View) -> Estimate:
    return _relative(view, LOG_LOSS_SUM, view.total)


def brier(view: View) -> Estimate:
    return _relative(view, BRIER_SUM, view.total)


def normalized_entropy(view: View) -> Estimate:
    return _relative(view, LOG_LOSS_SUM, view.total * base_entropy(view), view.undefined_reason())


def brier_skill(view: View) -> Estimate:
    relative = _relative(view, BRIER_SUM, view.total * base_variance(view), view.undefined_reason())
    return Estimate(1 - relative, reason=relative.reason)


def calibration_ratio(view: View) -> Estimate:
    return _relative(view, PROBABILITY_SUM, view.weights[1], view.undefined_reason(negatives=False))


def base_entropy(view: View) -> float:
    """The log-loss of always predicting the prevalence."""
    shares = [weight / view.total for weight in view.weights if weight]
    return -sum(share * math.log(share) for share in shares) + 0.0


def base_variance(view: View) -> float:
    """The Brier score of always predicting the prevalence."""
    return math.prod(weight / view.total for weight in view.weights) if view.total else 0.0


def _relative(view: View, column: int, scale: float, lacking: str | None = None) -> Estimate:
    reason = view.not_probabilities or lacking
    return undefined(reason) if reason else Estimate(view.sums[column] / scale)
