"""How far pooled tallies are from the reference's, on scales where a fixed limit makes sense."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from rocstream.inference.drift import PSI_GROUPS, PSI_SMOOTHING
from rocstream.kernels.jit import Array
from rocstream.monitor.alerts import design_effects as effects
from rocstream.monitor.alerts import tallies as t
from rocstream.monitor.alerts.rules import FEWEST_OF_A_CLASS

# In standard errors. Each hour brings a test for every rule, pool and slice, so an alert takes far
# more evidence than one test would.
TO_FAIL, TO_CLEAR = 4.5, 3.0


class Change(NamedTuple):
    """Larger is worse, and NaN is unknown."""

    size: Array
    at_least: Array
    at_most: Array
    now: Array  # the measure itself
    then: Array

    @classmethod
    def normal(cls, size: Array, stderr: Array, now: Array, then: Array) -> "Change":
        return cls(size, size - TO_FAIL * stderr, size + TO_CLEAR * stderr, now, then)


@dataclass(frozen=True)
class DefaultRule:
    name: str
    limit: float
    change: Callable[[Array, Array], Change]  # from tallies, and the reference's
    design_effect: Callable[[Array], Array]
    # With {now}, {then}, {moved}, {means}, {where}, {since} and {hours}.
    words: str
    causes: tuple[str, ...] = ()  # rules whose faults would make this one fail too
    shadowed_by: tuple["DefaultRule", ...] = ()  # those of them that may take longer to be sure
    upset_by: str | None = None  # a rule whose faults make it fail only as they begin and end
    applies: Callable[[t.Baseline], bool] = lambda _: True
    # No hour of the day excuses more than this, or a fault that came daily would pass for a custom.
    most_seasonal: float = math.inf

    def measured(self, now: Array, then: Array, baseline: t.Baseline) -> Change:
        if baseline.is_clustered:
            now, then = (effects.widened(x, self.design_effect(x), TO_FAIL) for x in (now, then))
        return self.change(now, then)


def count_change(count: Array, least: Array, most: Array, stderr: Array | float = 0.0) -> Change:
    """The log of the factor by which a count lies outside what is expected, which has `stderr`."""
    # The root of a Poisson count has a standard deviation of one half.
    root = np.sqrt(count + 3 / 8)

    def outside(z: float) -> Array:
        low, high = np.maximum(root + z / 2, 0.1) ** 2, np.maximum(root - z / 2, 0.1) ** 2
        factor: Array = np.log(np.maximum((least + 3 / 8) / low, high / (most + 3 / 8)))
        return factor - z * stderr

    return Change(outside(0), outside(TO_FAIL), outside(-TO_CLEAR), count, least)


def _rows(tally: Array) -> Array:
    """The number of equally weighted rows that would be as informative."""
    rows: Array = tally[..., t.WEIGHT] ** 2 / tally[..., t.SQUARES]
    return rows


def _psi(now: Array, then: Array) -> Change:
    """Its root, which is close to a distance."""

    def shares(tally: Array) -> Array:
        n = _rows(tally)[..., None]
        counts = tally[..., t.DECILES] / tally[..., t.WEIGHT, None] * n + PSI_SMOOTHING
        smoothed: Array = counts / (n + PSI_SMOOTHING * PSI_GROUPS)
        return smoothed

    mine, theirs = shares(now), shares(then)
    # One group that happens to be empty must not outweigh all others.
    psi, steady = (
        (1 + PSI_GROUPS * floor)
        * ((mine - theirs) * np.log((mine + floor) / (theirs + floor))).sum(axis=-1)
        for floor in (0, 0.02)
    )
    noise = 1 / _rows(now) + 1 / _rows(then)
    size = np.sqrt(np.maximum(steady - (PSI_GROUPS - 1) * noise, 0))
    return Change.normal(size, 1.15 * np.sqrt(noise), psi, np.zeros_like(psi))


def _flag_rate(place: int, now: Array, then: Array) -> Change:
    column = t.FLAGS + 2 * place
    (rate, n), (usual, n_then) = (
        (x[..., column] / x[..., column + 1], _rows(x) * x[..., column + 1] / x[..., t.WEIGHT])
        for x in (now, then)
    )
    expected = (usual + 0.5 / n_then) * n
    change = count_change(rate * n, expected, expected, 1 / np.sqrt(usual * n_then + 1))
    return change._replace(now=rate, then=usual)


class _Labelled:
    def __init__(self, tally: Array) -> None:
        self.tally, self.cells = tally, (tally[..., t.NEGATIVES], tally[..., t.POSITIVES])
        self.weights = np.stack([cells.sum(axis=-1) for cells in self.cells], axis=-1)
        self.rows = self.weights**2 / tally[..., t.CLASS_SQUARES]
        self.total = self.weights.sum(axis=-1)
        self.prevalence = self.weights[..., 1] / self.total
        self.is_enough = (self.rows >= FEWEST_OF_A_CLASS).all(axis=-1)

    def has_labels_like(self, other: "_Labelled") -> Array:
        """While most labels are still to come, the first ones tend to be of one class."""
        mine, theirs = (side.total / side.tally[..., t.WEIGHT] for side in (self, other))
        alike: Array = mine >= 0.8 * theirs
        return alike

    def auc(self) -> tuple[Array, Array, Array]:
        """Its value, what ties within the cells may hide, and each class's variance of a row."""
        negatives, positives = (c / self.weights[..., i, None] for i, c in enumerate(self.cells))
        below = negatives.cumsum(axis=-1) - negatives / 2
        above = 1 - positives.cumsum(axis=-1) + positives / 2
        auc, tied = (positives * below).sum(axis=-1), (positives * negatives).sum(axis=-1)
        spreads = [(negatives * above**2).sum(axis=-1), (positives * below**2).sum(axis=-1)]
        return auc, tied / 2, np.maximum(np.stack(spreads, axis=-1) - auc[..., None] ** 2, 0)

    def entropy(self) -> tuple[Array, Array]:
        """The normalised entropy, and its variance."""
        tally, base_losses = self.tally, -np.log(self.weights / self.total[..., None])
        base = (self.weights * base_losses).sum(axis=-1)
        value = tally[..., t.LOSS] / base
        moved = value[..., None] * base_losses
        rest = moved**2 * tally[..., t.CLASS_SQUARES] - 2 * moved * tally[..., t.CLASS_LOSS]
        return value, np.maximum(tally[..., t.LOSS_SQUARES] + rest.sum(axis=-1), 0) / base**2


def _roc_auc(now: Array, then: Array) -> Change:
    mine, theirs = _Labelled(now), _Labelled(then)
    (auc, hidden, spreads), (usual, usually_hidden, usual_spreads) = mine.auc(), theirs.auc()
    # A few rows may happen to lie close together, so they get at least the reference's spread.
    variance = np.maximum(spreads, usual_spreads) / mine.rows + usual_spreads / theirs.rows
    fall = np.where(mine.is_enough & theirs.is_enough, usual - auc, np.nan)
    change = Change.normal(fall, np.sqrt(variance.sum(axis=-1)), auc, usual)
    # Scores that have shifted crowd into few cells, where they only seem to tie.
    return change._replace(at_least=change.at_least - np.maximum(hidden - usually_hidden, 0))


def _entropy(now: Array, then: Array) -> Change:
    mine, theirs = _Labelled(now), _Labelled(then)
    (value, variance), (usual, usual_variance) = mine.entropy(), theirs.entropy()
    scaled = usual_variance * theirs.rows.min(axis=-1) / mine.rows.min(axis=-1)
    known = mine.is_enough & theirs.is_enough & mine.has_labels_like(theirs)
    stderr = np.sqrt(np.maximum(variance, scaled) + usual_variance)
    return Change.normal(np.where(known, value - usual, np.nan), stderr, value, usual)


def _prevalence(now: Array, then: Array) -> Change:
    mine, theirs = _Labelled(now), _Labelled(then)
    # Positives may have their own weight, so they are counted in the reference's.
    unit = np.fmax(theirs.weights / theirs.rows, mine.weights / mine.rows)[..., 1]
    known = theirs.is_enough & mine.has_labels_like(theirs)
    expected = np.where(known, theirs.prevalence * mine.total / unit, np.nan)
    stderr = 1 / np.sqrt(theirs.rows[..., 1])
    change = count_change(mine.weights[..., 1] / unit, expected, np.array(np.inf), stderr)
    return change._replace(now=mine.prevalence, then=theirs.prevalence)


_PSI = DefaultRule(
    "psi",
    math.sqrt(0.1),
    _psi,
    effects.of_scores,
    "Scores{where} have drifted since {since}: PSI is {now:.2f} over {hours}, and their mean has "
    "gone {means}.",
)
_ROC_AUC = DefaultRule(
    "roc_auc",
    0.03,
    _roc_auc,
    effects.of_auc,
    "ROC AUC{where} has fallen from {then:.2f} to {now:.2f} in the {hours} since {since}.",
    upset_by="psi",  # shifted scores rank as well as ever, but not beside unshifted ones
    most_seasonal=0.1,
)
RULES_ON_LABELS = [
    DefaultRule(
        "prevalence",
        math.log(1.5),
        _prevalence,
        effects.of_prevalence,
        "The share of positive labels{where} has fallen from {then:.3g} to {now:.3g} since {since}."
        " Check that labels still come, and match their rows.",
        causes=("labels",),
    ),
    _ROC_AUC,
    DefaultRule(
        "normalized_entropy",
        0.1,
        _entropy,
        lambda tally: effects.entropy_variance(tally) / _Labelled(tally).entropy()[1],
        "Scores{where} have been worse as probabilities since {since}: normalised entropy has "
        "risen from {then:.2f} to {now:.2f}.",
        causes=("labels", "psi", "prevalence", "roc_auc"),
        shadowed_by=(_PSI, _ROC_AUC),
        applies=attrgetter("has_losses"),
        most_seasonal=0.3,
    ),
]


def rules_on_scores(thresholds: tuple[float, ...]) -> list[DefaultRule]:
    rules = [_PSI]
    for place, threshold in enumerate(thresholds):
        words = "{where} has {moved} from {then:.3g} to {now:.3g} since {since}."
        flag_rate = DefaultRule(
            f"flag_rate(threshold={threshold})",
            math.log(1.5),
            partial(_flag_rate, place),
            partial(effects.of_flags, place),
            f"The flag rate at {threshold:g}{words}",
            causes=tuple(rule.name for rule in rules),
            shadowed_by=(_PSI,),
            applies=attrgetter("shows_thresholds"),
        )
        rules.append(flag_rate)
    return rules
