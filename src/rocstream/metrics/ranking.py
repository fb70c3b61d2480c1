"""How well the scores rank: AUC, average precision, KS, and the measures of early retrieval.

Each formula gives a value, and its bounds from the worst and the best order inside mixed bins.
Most are the mean credit that a positive earns for its place, which a tie spreads evenly.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from rocstream.errors import choose
from rocstream.kernels.areas import AP, AP_HIGH
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import WEIGHTED_WIDTH
from rocstream.metrics.counts import Counts, dot, ratio
from rocstream.metrics.estimate import Estimate, undefined
from rocstream.metrics.view import View
from rocstream.options import real_number
from rocstream.state.histograms import Histograms

Bounded: TypeAlias = tuple[Array, Array, Array]  # the value, at worst, at best
Formula: TypeAlias = Callable[[Counts], Bounded]
# The mean credit over the places from a start over a width, which may be 0. It never rises.
Credit: TypeAlias = Callable[[Array, Any], Array]


def measure(view: View, formula: Formula, *, negatives: bool = True) -> Estimate:
    if reason := view.undefined_reason(negatives=negatives):
        return undefined(reason)
    return view.estimate(*formula(view.counts))


def roc_auc(view: View, max_fpr: float | None = None) -> Estimate:
    if max_fpr is not None and max_fpr != 1:
        return measure(view, partial_auc(max_fpr))
    if reason := view.undefined_reason():
        return undefined(reason)
    return view.estimate(*view.whole.roc_auc[:, 0])


def gini(view: View) -> Estimate:
    auc = roc_auc(view)
    low, high = auc.error_bounds
    return Estimate(2 * auc - 1, (2 * low - 1, 2 * high - 1), auc.reason)


def resampled_gini(counts: Counts) -> Bounded:
    value, low, high = (2 * auc - 1 for auc in partial_auc()(counts))
    return value, low, high


def average_precision(view: View) -> Estimate:
    if reason := view.undefined_reason(negatives=False):
        return undefined(reason)
    return view.estimate(*view.whole.average_precision[:, 0])


def resampled_average_precision(counts: Counts) -> Bounded:
    keys, scores = np.zeros(len(counts.mixed)), np.where(counts.mixed, np.nan, 0)
    masses = (counts.negatives, counts.positives, counts.negative_squares, counts.positive_squares)
    bins = np.stack(np.broadcast_arrays(keys, scores, *masses), axis=-1)[..., ::-1, :]
    starts = np.arange(0, counts.positives.size, len(keys))
    spans = np.column_stack([starts, starts + len(keys), starts])
    areas = Histograms(np.ascontiguousarray(bins).reshape(-1, WEIGHTED_WIDTH), spans).areas()
    value, low, high = areas[AP : AP_HIGH + 1].reshape(3, *counts.positives.shape[:-1])
    return value, low, high


def ks(counts: Counts) -> Bounded:
    tpr, fpr = counts.tpr, counts.fpr
    value = np.abs(tpr - fpr).max(axis=-1)
    corners = np.maximum(tpr[..., 1:] - fpr[..., :-1], fpr[..., 1:] - tpr[..., :-1])
    return value, value, np.maximum(value, (corners * counts.mixed).max(axis=-1))


def partial_auc(max_fpr: float | None = None) -> Formula:
    limit = real_number("max_fpr", 1 if max_fpr is None else max_fpr, 0, 1, strict=True)

    def formula(counts: Counts) -> Bounded:
        def credit(start: Array, width: Any) -> Array:
            inside, span = _inside(start, width, limit)
            return inside * (1 - (start + span / 2) / limit)

        # McClish's standardisation, by which a random model scores one half.
        value, low, high = (
            0.5 + 0.5 * (mean - limit / 2) / (1 - limit / 2) for mean in _by_fpr(counts, credit)
        )
        return value, low, high

    return formula


def croc_auc(alpha: float = 7, transform: str = "exponential") -> Formula:
    magnify = magnification(alpha, transform)
    return lambda counts: _by_fpr(counts, lambda start, width: 1 - magnify(start, width))


def bedroc(alpha: float = 20) -> Formula:
    magnify = magnification(alpha, "exponential")

    def formula(counts: Counts) -> Bounded:
        def credit(start: Array, width: Any) -> Array:
            return 1 - magnify(start, width)

        share = counts.prevalence[..., 0]
        best, worst = credit(0 * share, share), credit(1 - share, share)
        value, low, high = (
            ratio(mean - worst, best - worst).clip(0, 1) for mean in _by_rank(counts, credit)
        )
        return value, low, high

    return formula


def enrichment(fraction: float = 0.01) -> Formula:
    top = real_number("fraction", fraction, 0, 1, strict=True)
    return lambda counts: _by_rank(counts, lambda start, width: _inside(start, width, top)[0] / top)


def random_bedroc(view: View) -> float:
    """What one tie of all rows scores."""
    masses = np.array(view.weights)[:, None]
    tie = Counts(masses[0], masses[1], np.array([False]), masses[0], masses[1])
    return math.nan if view.undefined_reason() else float(bedroc()(tie)[0])


def magnification(alpha: float, transform: str) -> Credit:
    """The CROC transform of the x axis, as its mean from a start over a width."""
    choose("transform", transform, ("exponential", "power", "logarithmic"))
    alpha = real_number("alpha", alpha, 0, strict=True)

    def exponential(start: Array, width: Any) -> Array:
        # The mean of 1 - exp(-alpha x), in two parts that neither cancel nor overflow.
        z = np.asarray(alpha * width)
        within = np.where(z < 1e-3, z * (1 / 2 - z * (1 / 6 - z / 24)), 1 + ratio(np.expm1(-z), z))
        before = -np.expm1(-alpha * start)
        return (before + (1 - before) * within) / -math.expm1(-alpha)  # type: ignore[no-any-return]

    def power(start: Array, width: Any) -> Array:
        end, exponent = start + width, 1 / (1 + alpha)
        share = np.minimum(ratio(width, end), 1)
        with np.errstate(divide="ignore"):
            mean = ratio(-np.expm1((1 + exponent) * np.log1p(-share)), (1 + exponent) * share)
        return np.maximum(end, 0) ** exponent * np.where(share > 0, mean, 1)  # type: ignore[no-any-return]

    def logarithmic(start: Array, width: Any) -> Array:
        r = alpha * width / (1 + alpha * start)
        series = r * (1 / 2 - r * (1 / 6 - r / 12))
        within = np.where(r < 1e-3, series, ratio((1 + r) * np.log1p(r), r) - 1)
        return (np.log1p(alpha * start) + within) / math.log1p(alpha)  # type: ignore[no-any-return]

    return {"exponential": exponential, "power": power, "logarithmic": logarithmic}[transform]


def _inside(start: Array, width: Any, limit: float) -> tuple[Array, Array]:
    """The share of each span that lies below `limit`, and that part's width."""
    span = np.clip(limit - start, 0, width)
    return np.where(width > 0, ratio(span, width), start < limit), span


def _by_fpr(counts: Counts, credit: Credit) -> Bounded:
    """Where a positive's place is the share of the negatives above it."""
    return _mean_credit(counts, credit, counts.fpr, 0.0)


def _by_rank(counts: Counts, credit: Credit) -> Bounded:
    """Where a positive's place is the share of all rows above it, and it takes up room itself."""
    return _mean_credit(counts, credit, counts.flagged, counts.prevalence)


def _mean_credit(counts: Counts, credit: Credit, axis: Array, room: float | Array) -> Bounded:
    start, end, hits = axis[..., :-1], axis[..., 1:], counts.hits
    if hits.ndim > 1:  # resamples, whose bounds nobody reads
        value = dot(hits, credit(start, end - start))
        return value, value, value
    earning = np.flatnonzero(hits)
    start, end, hits = start[earning], end[earning], hits[earning]
    spread = credit(start, end - start)
    value = dot(hits, spread)
    unsure = np.flatnonzero((counts.mixed & (counts.negatives > 0))[earning])
    start, end, hits, spread = start[unsure], end[unsure], hits[unsure], spread[unsure]
    own = hits * room if np.any(room) else 0.0
    worst, best = credit(end - own, own), credit(start, own)
    return value, value - dot(hits, spread - worst), value + dot(hits, best - spread)
