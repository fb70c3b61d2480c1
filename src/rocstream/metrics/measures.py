"""A record for each measure. Summaries, intervals, rules, tables and reports all go by it."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, Literal

from rocstream.errors import InputError, choose, quote
from rocstream.forks import cached_property
from rocstream.kernels.areas import AP, AUC
from rocstream.metrics import confusion, cost, means, queries, ranking, thresholds
from rocstream.metrics.calibration import ece
from rocstream.metrics.counts import ratio
from rocstream.metrics.curves import croc_baseline
from rocstream.metrics.estimate import Estimate
from rocstream.metrics.view import View
from rocstream.spelling import NUMBER

HIGHER, LOWER, NEITHER = 1, -1, 0
_PARAMETER = re.compile(
    rf"([a-z]\w*) ?= ?(?:(\d{{1,18}})|({NUMBER}|[+-]?inf)|['\"]?([a-z]+)['\"]?)", re.ASCII
)
_ANY, _POSITIVE, _SIGNED = (-math.inf, math.inf), (0, math.inf), (-1, 1)


@dataclass(frozen=True)
class Measure:
    title: str
    sentence: str
    compute: Callable[..., Estimate]  # from a view and the measure's parameters
    # How its interval is found, and what that needs: for "mean" a `Mean`, for "share" and "matrix"
    # a formula of a confusion matrix, and for others what makes, from the parameters, the formula
    # to resample or the `QueryMean`.
    interval: Literal[
        "DeLong", "mean", "share", "ece", "matrix", "bootstrap", "optimised", "queries"
    ]
    formula: Any = None
    baseline: Callable[[View], float] | float = math.nan  # what a model without skill scores
    limits: tuple[float, float] = (0, 1)
    better: int = HIGHER
    needs_labels: bool = True
    area: int | None = None  # AUC or AP, if at its default parameters it only stretches that

    @cached_property
    def parameters(self) -> list[str]:
        return [name for name in inspect.signature(self.compute).parameters if name != "view"]

    @property
    def at_threshold(self) -> bool:
        return "threshold" in self.parameters

    def of_matrix(self, matrix: confusion.Matrix, **parameters: Any) -> Any:
        if self.interval == "matrix":
            return self.formula(matrix.shares(), **parameters)
        hits, misses = self.formula(matrix)
        return ratio(hits, hits + misses)


def _ranked(
    formula: Callable[..., Any], measure: Callable[..., Estimate] = ranking.measure, **needs: bool
) -> Callable[..., Estimate]:
    def compute(view: View, **parameters: Any) -> Estimate:
        return measure(view, formula(**parameters), **needs)

    compute.__wrapped__ = formula  # type: ignore[attr-defined]  # for its signature
    return compute


def _at_threshold(
    name: str, title: str, limits: tuple[float, float] = (0, 1), **rest: Any
) -> tuple[str, Measure]:
    def compute(view: View, threshold: float | None = None) -> Estimate:
        return thresholds.measure_at(view, attrgetter(name), threshold)

    sentence = getattr(confusion.Confusion, name).__doc__
    measure = Measure(title, sentence, compute, "matrix", confusion.FORMULAS[name], limits=limits)
    if name in confusion.PROPORTIONS:
        rest |= {"interval": "share", "formula": partial(confusion.hits_and_misses, name)}
    return name, replace(measure, **rest)


def _f_score(view: View, beta: float = 1, threshold: float | None = None) -> Estimate:
    return thresholds.measure_at(view, lambda counts: counts.f_score(beta), threshold)


# fmt: off
HEADLINE = {
    "roc_auc": Measure(
        "ROC AUC", "How well the scores rank.",
        ranking.roc_auc, "DeLong", ranking.partial_auc, 0.5, area=AUC,
    ),
    "average_precision": Measure(
        "Average precision", "The area under precision and recall.", ranking.average_precision,
        "bootstrap", lambda: ranking.resampled_average_precision, means.prevalence, area=AP,
    ),
    "log_loss": Measure(
        "Log-loss", "How good the scores are as probabilities. Lower is better.",
        means.log_loss, "mean", means.LOG_LOSS, means.base_entropy, _POSITIVE, LOWER,
    ),
    "brier": Measure(
        "Brier score", "The mean squared error of the probabilities. Lower is better.",
        means.brier, "mean", means.BRIER, means.base_variance, better=LOWER,
    ),
}
SUMMARY = HEADLINE | {
    "ks": Measure(
        "KS", "The largest gap between the two classes' cumulative scores.",
        _ranked(lambda: ranking.ks), "optimised", lambda: ranking.ks, 0,
    ),
    "gini": Measure(
        "Gini", "Twice the AUC, less 1.",
        ranking.gini, "DeLong", lambda: ranking.resampled_gini, 0, _SIGNED, area=AUC,
    ),
    "croc_auc": Measure(
        "CROC AUC", "The AUC with the top of the ranking magnified.",
        _ranked(ranking.croc_auc), "bootstrap", ranking.croc_auc, lambda _: croc_baseline(),
    ),
    "bedroc": Measure(
        "BEDROC", "How early the positives are found, from 0 to 1.",
        _ranked(ranking.bedroc), "bootstrap", ranking.bedroc, ranking.random_bedroc,
    ),
    "enrichment": Measure(
        "Enrichment at 1%", "How many times more positives the top rows hold than by chance.",
        _ranked(ranking.enrichment, negatives=False), "bootstrap", ranking.enrichment, 1, _POSITIVE,
    ),
    "cost_area": Measure(
        "Cost curve area", "The mean cost over all prevalences and costs. Lower is better.",
        lambda view: cost.cost_curve(view).area,
        "optimised", lambda: cost.resampled_area, 0.25, (0, 0.25), LOWER,
    ),
    "normalized_entropy": Measure(
        "Normalised entropy", "Log-loss over that of predicting the prevalence. Lower is better.",
        means.normalized_entropy, "mean", means.NORMALIZED_ENTROPY, 1, _POSITIVE, LOWER,
    ),
    "brier_skill": Measure(
        "Brier skill", "The share of the prevalence's Brier score that the model saves.",
        means.brier_skill, "mean", means.BRIER_SKILL, 0, (-math.inf, 1),
    ),
    "calibration_ratio": Measure(
        "Calibration ratio", "Predicted over observed positives. 1 is best.",
        means.calibration_ratio, "mean", means.CALIBRATION_RATIO, 1, _POSITIVE, NEITHER,
    ),
    "ece": Measure(
        "Calibration error", "The mean gap between probability and outcome. Lower is better.",
        ece, "ece", None, 0, better=LOWER,
    ),
}
WITHIN_GROUPS = {
    "group_auc": Measure(
        "Group AUC", "How well the scores rank within a group, over groups with both classes.",
        _ranked(queries.group_auc, queries.measure), "queries", queries.group_auc, 0.5,
    ),
    "ndcg": Measure(
        "NDCG", "How near the top of its group each positive is, from 0 to 1.",
        _ranked(queries.ndcg, queries.measure), "queries", queries.ndcg,
    ),
    "mrr": Measure(
        "Reciprocal rank", "The mean of 1 over the rank of a group's first positive.",
        _ranked(queries.mrr, queries.measure), "queries", queries.mrr,
    ),
}
MEASURES = SUMMARY | WITHIN_GROUPS | {
    "prevalence": Measure(
        "Prevalence", "The share of rows that are positive.",
        means.prevalence, "share", lambda c: (c.tp + c.fn, c.fp + c.tn), better=NEITHER,
    ),
    "mean_score": Measure(
        "Mean score", "The mean of the scores.", means.mean_score,
        "mean", means.MEAN_SCORE, limits=_ANY, better=NEITHER, needs_labels=False,
    ),
} | dict([
    _at_threshold("accuracy", "Accuracy"),
    _at_threshold("precision", "Precision"),
    _at_threshold("recall", "Recall"),
    _at_threshold("specificity", "Specificity"),
    _at_threshold("fpr", "False positive rate", better=LOWER),
    _at_threshold("npv", "Negative predictive value"),
    _at_threshold("flag_rate", "Flag rate", better=NEITHER, needs_labels=False),
    _at_threshold("balanced_accuracy", "Balanced accuracy"),
    _at_threshold("f1", "F1"),
    _at_threshold("mcc", "MCC", _SIGNED),
    _at_threshold("kappa", "Kappa", _SIGNED),
    _at_threshold("geometric_mean", "Geometric mean"),
    _at_threshold("discriminant_power", "Discriminant power", _ANY),
    _at_threshold("lift", "Lift", _POSITIVE),
    _at_threshold("youden", "Youden's J", _SIGNED),
    ("f_score", Measure(
        "F-score", "A mean of precision and recall.", _f_score, "matrix", confusion.f_score
    )),
])
# fmt: on


def look_up(name: str, parameters: Mapping[str, Any]) -> Measure:
    """The measure of this name, if it takes these parameters."""
    choose("metric", name, MEASURES)
    taken = MEASURES[name].parameters
    for parameter in parameters.keys() - taken:
        offer = f"It takes {', '.join(taken)}." if taken else "It takes none."
        raise InputError(f"{name} has no parameter {quote(parameter)}. {offer}")
    return MEASURES[name]


def resolved(name: str, parameters: Mapping[str, Any]) -> Measure:
    """As `look_up`, for finding an interval. A part of the AUC is a measure like any other."""
    measure = look_up(name, parameters)
    whole = parameters.get("max_fpr") in (None, 1)
    return measure if whole else replace(measure, interval="bootstrap", area=None)


def with_groups(names: Iterable[str], view: View) -> list[str]:
    """These measures and, where groups were named, those within them."""
    return [*names, *(WITHIN_GROUPS if view.options.group else ())]


def parameters_in(text: str) -> dict[str, Any] | None:
    """What "alpha=7, transform=power" says, or None if it is not of that form."""
    found = [_PARAMETER.fullmatch(item.strip()) for item in text.split(",") if text]
    if not all(found):
        return None
    return {p[1]: p[4] or (int(p[2]) if p[2] else float(p[3])) for p in found if p}


def named(text: str) -> tuple[str, dict[str, Any]]:
    """The name and the checked parameters in "brier" or "recall(threshold=0.9)"."""
    match = re.fullmatch(r"(\w+)\((.*)\)", str(text))
    parameters = parameters_in(match[2]) if match else None
    name, parameters = (text, {}) if match is None or parameters is None else (match[1], parameters)
    look_up(name, parameters)
    return name, parameters


def compute(view: View, name: str, **parameters: Any) -> Estimate:
    return MEASURES[name].compute(view, **parameters)


def baseline(view: View, name: str) -> float:
    """What a model that predicts the prevalence for every row scores, at default parameters."""
    value = MEASURES[name].baseline
    return float(value(view) if callable(value) else value) if view.total else math.nan
