"""Every summary measure by name, with what a model without skill would score."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from rocstream.errors import InputError, choose, quote
from rocstream.kernels.layout import SCORE_SUM
from rocstream.metrics import confusion, cost, losses, ranking, thresholds
from rocstream.metrics.calibration import calibration
from rocstream.metrics.curves import croc_baseline
from rocstream.metrics.estimate import Estimate, undefined
from rocstream.metrics.view import View


@dataclass(frozen=True)
class Measure:
    title: str
    compute: Callable[..., Estimate]
    baseline: Callable[[View], float] | float = math.nan
    limits: tuple[float, float] = (0, 1)
    # The formula to resample for an interval, from the same parameters as `compute`.
    formula: Callable[..., ranking.Formula] | None = None


def prevalence(view: View) -> Estimate:
    reason = view.undefined_reason(negatives=False, positives=False)
    return undefined(reason) if reason else Estimate(view.weights[1] / view.total)


def mean_score(view: View) -> Estimate:
    if reason := view.undefined_reason(negatives=False, positives=False):
        return undefined(reason)
    mean = view.options.sign * view.sums[SCORE_SUM] / view.total + 0.0
    return Estimate(mean, reason="scores are infinite both ways" if math.isnan(mean) else None)


def _ranked(title: str, formula: Callable[..., ranking.Formula], baseline: Any) -> Measure:
    def compute(view: View, **parameters: Any) -> Estimate:
        return ranking.measure(view, formula(**parameters))

    compute.__wrapped__ = formula  # type: ignore[attr-defined]  # for its signature
    return Measure(title, compute, baseline, formula=formula)


def _enrichment(view: View, fraction: float = 0.01) -> Estimate:
    return ranking.measure(view, ranking.enrichment(fraction), negatives=False)


def _random_bedroc(view: View, alpha: float = 20) -> float:
    if view.undefined_reason():
        return math.nan
    return float(ranking.bedroc(alpha)(ranking.constant_model(*view.weights))[0])


def _at_threshold(name: str) -> Measure:
    def compute(view: View, threshold: float | None = None) -> Estimate:
        return thresholds.measure_at(view, attrgetter(name), threshold)

    signed = {"mcc": (-1, 1), "kappa": (-1, 1), "youden": (-1, 1), "lift": (0, math.inf)}
    limits = _ANY if name == "discriminant_power" else signed.get(name, (0, 1))
    return Measure(name, compute, limits=limits)


def _f_score(view: View, beta: float = 1, threshold: float | None = None) -> Estimate:
    return thresholds.measure_at(view, lambda counts: counts.f_score(beta), threshold)


def _ece(view: View, bins: int = 10, strategy: str = "quantile") -> Estimate:
    return calibration(view, bins, strategy).ece


_ANY, _POSITIVE = (-math.inf, math.inf), (0, math.inf)
SUMMARY = {
    "roc_auc": Measure("ROC AUC", ranking.roc_auc, 0.5, formula=ranking.partial_auc),
    "average_precision": Measure(
        "Average precision",
        ranking.average_precision,
        prevalence,
        formula=lambda: ranking.resampled_average_precision,
    ),
    "log_loss": Measure("Log-loss", losses.log_loss, losses.base_entropy, _POSITIVE),
    "brier": Measure("Brier score", losses.brier, losses.base_variance),
    "ks": _ranked("KS", lambda: ranking.ks, 0),
    "gini": Measure("Gini", ranking.gini, 0, (-1, 1)),
    "croc_auc": _ranked("CROC AUC", ranking.croc_auc, lambda _: croc_baseline()),
    "bedroc": _ranked("BEDROC", ranking.bedroc, _random_bedroc),
    "enrichment": Measure("Enrichment at 1%", _enrichment, 1, _POSITIVE, ranking.enrichment),
    "cost_area": Measure(
        "Cost curve area",
        lambda view: cost.cost_curve(view).area,
        0.25,
        (0, 0.25),
        lambda: cost.resampled_area,
    ),
    "normalized_entropy": Measure("Normalised entropy", losses.normalized_entropy, 1, _POSITIVE),
    "brier_skill": Measure("Brier skill", losses.brier_skill, 0, (-math.inf, 1)),
    "calibration_ratio": Measure("Calibration ratio", losses.calibration_ratio, 1, _POSITIVE),
    "ece": Measure("Calibration error", _ece, 0),
}
MEASURES = {
    **SUMMARY,
    "prevalence": Measure("Prevalence", prevalence),
    "mean_score": Measure("Mean score", mean_score, limits=_ANY),
    **{name: _at_threshold(name) for name in confusion.FORMULAS},
    "f_score": Measure("F-score", _f_score),
}


def look_up(name: str, parameters: Mapping[str, Any]) -> Measure:
    """The measure of this name, if it takes these parameters."""
    choose("metric", name, MEASURES)
    taken = [p for p in inspect.signature(MEASURES[name].compute).parameters if p != "view"]
    for parameter in parameters.keys() - taken:
        offer = f"It takes {', '.join(taken)}." if taken else "It takes none."
        raise InputError(f"{name} has no parameter {quote(parameter)}. {offer}")
    return MEASURES[name]


def compute(view: View, name: str, **parameters: Any) -> Estimate:
    return MEASURES[name].compute(view, **parameters)


def baseline(view: View, name: str) -> float:
    """What a model that predicts the prevalence for every row scores, at default parameters."""
    value = SUMMARY[name].baseline
    return float(value(view) if callable(value) else value) if view.total else math.nan
