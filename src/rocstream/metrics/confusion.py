"""The confusion matrix, and every measure of one. The formulas take numbers or arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.metrics.counts import ratio
from rocstream.metrics.estimate import Estimate, undefined
from rocstream.metrics.plottable import Plottable
from rocstream.options import real_number


class Matrix(NamedTuple):
    tp: Any
    fp: Any
    fn: Any
    tn: Any

    def shares(self) -> "Matrix":
        """The cells scaled by a power of two to about 1 in all, so that products stay in range."""
        exponent = np.frexp(self.tp + self.fp + self.fn + self.tn)[1]
        return Matrix(*(np.ldexp(np.asarray(cell, np.float64), -exponent) for cell in self))


# Measures that are a share of rows: which cells count as hits, and which as misses.
PROPORTIONS = {
    "accuracy": (("tp", "tn"), ("fp", "fn")),
    "precision": (("tp",), ("fp",)),
    "recall": (("tp",), ("fn",)),
    "specificity": (("tn",), ("fp",)),
    "fpr": (("fp",), ("tn",)),
    "npv": (("tn",), ("fn",)),
    "flag_rate": (("tp", "fp"), ("fn", "tn")),
}


def hits_and_misses(name: str, matrix: Matrix) -> tuple[Any, Any]:
    hits, misses = (sum(getattr(matrix, cell) for cell in side) for side in PROPORTIONS[name])
    return hits, misses


def _share(name: str) -> Callable[[Matrix], Array]:
    def formula(matrix: Matrix) -> Array:
        hits, misses = hits_and_misses(name, matrix)
        return ratio(hits, hits + misses)

    return formula


def f_score(c: Matrix, beta: float = 1) -> Array:
    weight = real_number("beta", beta, 0, 1e100) ** 2
    return ratio((1 + weight) * c.tp, (1 + weight) * c.tp + weight * c.fn + c.fp)


def _mcc(c: Matrix) -> Array:
    spread = np.sqrt((c.tp + c.fp) * (c.tn + c.fn) * ((c.tp + c.fn) * (c.tn + c.fp)))
    return ratio(c.tp * c.tn - c.fp * c.fn, spread)


def _kappa(c: Matrix) -> Array:
    chance = (c.tp + c.fp) * (c.fp + c.tn) + (c.tp + c.fn) * (c.fn + c.tn)
    return ratio(2 * (c.tp * c.tn - c.fp * c.fn), chance)


def _discriminant_power(c: Matrix) -> Array:
    with np.errstate(divide="ignore"):
        power: Array = math.sqrt(3) / math.pi * np.log(ratio(c.tp * c.tn, c.fp * c.fn))
    return power


_recall, _specificity = _share("recall"), _share("specificity")
FORMULAS: dict[str, Callable[..., Array]] = {
    **{name: _share(name) for name in PROPORTIONS},
    "balanced_accuracy": lambda c: (_recall(c) + _specificity(c)) / 2,
    "f1": f_score,
    "mcc": _mcc,
    "kappa": _kappa,
    "geometric_mean": lambda c: np.sqrt(_recall(c) * _specificity(c)),
    "discriminant_power": _discriminant_power,
    "lift": lambda c: ratio(_recall(c), _share("flag_rate")(c)),
    "youden": lambda c: _recall(c) - _share("fpr")(c),
}


def _measure(name: str, doc: str) -> Any:
    return property(lambda self: self._estimate(name, FORMULAS[name](self._matrix)), doc=doc)


@dataclass(frozen=True)
class Confusion(Plottable):
    """The exact counts at one threshold, and the measures of them. Weighted counts are floats.

    >>> import rocstream as rs
    >>> c = rs.evaluate([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8]).confusion(0.3)
    >>> c
    Confusion(threshold=0.3, tp=2, fp=1, fn=0, tn=1)
    >>> c.recall, c.accuracy, c.f_score(beta=1)
    (1.0, 0.75, 0.8)
    """

    threshold: float
    tp: float
    fp: float
    fn: float
    tn: float
    # From a search: the most by which any threshold on the raw scores could beat this one.
    shortfall: float = field(default=0.0, repr=False, compare=False)

    accuracy = _measure("accuracy", "The share of rows that are classed rightly.")
    precision = _measure("precision", "The share of flagged rows that are positive.")
    recall = _measure("recall", "The share of positives that are flagged.")
    specificity = _measure("specificity", "The share of negatives that are not flagged.")
    fpr = _measure("fpr", "The share of negatives that are flagged.")
    npv = _measure("npv", "The share of unflagged rows that are negative.")
    flag_rate = _measure("flag_rate", "The share of rows that are flagged.")
    balanced_accuracy = _measure("balanced_accuracy", "The mean of recall and specificity.")
    f1 = _measure("f1", "The harmonic mean of precision and recall.")
    mcc = _measure("mcc", "Matthews' correlation between the flag and the label.")
    kappa = _measure("kappa", "Cohen's agreement between the flag and the label, beyond chance.")
    geometric_mean = _measure("geometric_mean", "The root of recall times specificity.")
    discriminant_power = _measure("discriminant_power", "The log odds ratio times sqrt(3) / pi.")
    lift = _measure("lift", "Precision over the prevalence.")
    youden = _measure("youden", "Youden's J: recall plus specificity, less 1.")

    @property
    def n_flagged(self) -> float:
        """The rows that pass the threshold."""
        return self.tp + self.fp

    def f_score(self, beta: float = 1) -> Estimate:
        """The F-beta score. A `beta` above 1 favours recall."""
        return self._estimate("f1", f_score(self._matrix, beta))

    @property
    def _matrix(self) -> Matrix:
        return Matrix(self.tp, self.fp, self.fn, self.tn).shares()

    def _estimate(self, name: str, value: Array) -> Estimate:
        if not np.isnan(value):
            return Estimate(float(value))
        margins = {
            "there are no rows to evaluate": self.tp + self.fp + self.fn + self.tn,
            "there are no positives": name in ("precision", "npv") or self.tp + self.fn,
            "there are no negatives": name in ("precision", "npv", "lift") or self.fp + self.tn,
            "no row is flagged": self.tp + self.fp,
        }
        return undefined(next((r for r, n in margins.items() if not n), "every row is flagged"))
