"""Confusion matrices at given thresholds, and at all those whose counts are known."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from rocstream.errors import InputError
from rocstream.kernels.jit import Array
from rocstream.metrics.confusion import FORMULAS, Confusion, Matrix
from rocstream.metrics.counts import running_total
from rocstream.metrics.estimate import Estimate
from rocstream.metrics.view import View
from rocstream.options import real_number
from rocstream.state.floats import round_to


class Points(NamedTuple):
    """Every threshold whose counts are known, from the strictest down."""

    thresholds: Array
    matrix: Matrix
    unknown: Array  # for each step to the next, whether other thresholds may lie in it


def shown_thresholds(view: View) -> tuple[float, ...]:
    """The default 0.5 means nothing for scores that are not probabilities."""
    options = view.options
    return options.thresholds if options.declared_thresholds or not view.not_probabilities else ()


def default_threshold(view: View) -> float:
    thresholds = shown_thresholds(view)
    if len(thresholds) != 1:
        raise InputError(
            f"Name the threshold, since this evaluation has {len(thresholds)} of its own: as in "
            'confusion(0.5) or, where a measure is named, "precision(threshold=0.5)".'
        )
    return thresholds[0]


def confusion(view: View, threshold: float | None) -> Confusion:
    return confusion_at(view, *at(view, threshold), 0)


def at(view: View, threshold: float | None, *, squares: bool = False) -> tuple[Array, Matrix]:
    """The nearest threshold whose counts are known, and those counts or their sums of squares."""
    wanted = default_threshold(view) if threshold is None else real_number("threshold", threshold)
    return _nearest(view, np.array([wanted]), squares)


def measure_at(view: View, formula: Callable[[Confusion], Estimate], threshold: Any) -> Estimate:
    """A measure at the very threshold asked for, bounded by the ends of a bin that it splits."""
    threshold = None if threshold is None else real_number("threshold", threshold)
    nearest = confusion(view, threshold)
    estimate = formula(nearest)
    if threshold is None or nearest.threshold == threshold:
        return estimate
    flagged = int(bins_above(view, view.internal(threshold)))
    # A trace of the bin stays on either side, so that a measure has a limit where it is undefined.
    tp, fp, fn, tn = (
        (ends + 1e-100 * np.ptp(ends)).tolist()
        for ends in (cell[flagged : flagged + 2] for cell in _binned(view))
    )
    corners = (Confusion(threshold, tp[i], fp[j], fn[i], tn[j]) for i in (0, 1) for j in (0, 1))
    values = [round(value, 40) for value in map(formula, corners) if not math.isnan(value)]
    if not values:
        return estimate
    return view.estimate(values[0] if math.isnan(estimate) else estimate, min(values), max(values))


def _nearest(view: View, wanted: Array, squares: bool = False) -> tuple[Array, Matrix]:
    sign, scores = view.options.sign, round_to(wanted * view.options.sign, view.float_type)
    declared, matrix = _declared(view, squares)
    rounded = round_to(declared * sign, view.float_type)
    place = rounded.searchsorted(scores)
    known = np.append(rounded, np.nan)[place] == scores
    place = place.clip(0, len(declared) - 1)
    if known.all():
        return wanted, Matrix(*(cell[place] for cell in matrix))

    low, high = view.edges
    flagged = bins_above(view, scores)
    below_low, below_high = np.append(low, -np.inf)[flagged], np.append(high, -np.inf)[flagged]
    straddled = ~known & ((scores < below_high) | (below_high == np.inf))
    with np.errstate(invalid="ignore"):  # edges may be infinite
        down = straddled & ~(scores - below_low > below_high - scores)
    moved = np.where(down, below_low, below_high) * sign + 0.0
    binned = [cell[flagged + down] for cell in _binned(view, squares)]
    if known.any():
        binned = [np.where(known, cell[place], b) for cell, b in zip(matrix, binned, strict=True)]
    return np.where(straddled, moved, wanted), Matrix(*binned)


def points(view: View) -> Points:
    thresholds, matrix, mixed = view.thresholds, _binned(view), view.counts.mixed
    if not mixed.any():
        return Points(thresholds, matrix, mixed)
    declared, extra = _declared(view)
    declared, extra = declared[::-1], Matrix(*(cell[::-1] for cell in extra))
    scores = round_to(declared * view.options.sign, view.float_type)
    above = bins_above(view, scores)
    inside = scores < np.append(view.edges[1], -np.inf)[above]
    # Where float types are mixed, a threshold may also pass narrow scores from the next bin.
    ends = np.minimum(above + 1, len(mixed))
    for own, more in ((matrix.tp, extra.tp), (matrix.fp, extra.fp)):
        inside &= more <= own[ends] * (1 + 1e-9)
    if not inside.any():
        return Points(thresholds, matrix, mixed)
    thresholds, *cells = (
        np.insert(own, ends[inside], more[inside])
        for own, more in zip((thresholds, *matrix), (declared, *extra), strict=True)
    )
    return Points(thresholds, Matrix(*cells), np.insert(mixed, above[inside], True))


def columns(view: View, thresholds: Iterable[float] | None) -> dict[str, Array]:
    """The counts and every measure at each threshold; by default, at all that are known."""
    if thresholds is None:
        used, matrix, _ = points(view)
    else:
        used, matrix = _nearest(view, np.array([real_number("threshold", t) for t in thresholds]))
    kind = np.float64 if view.state.weighted else np.int64
    counts = {name: cell.astype(kind) for name, cell in matrix._asdict().items()}
    shares = matrix.shares()
    return {"threshold": used, **counts} | {name: f(shares) for name, f in FORMULAS.items()}


def confusion_at(view: View, thresholds: Array, matrix: Matrix, place: int) -> Confusion:
    kind = float if view.state.weighted else int
    return Confusion(float(thresholds[place]), *(kind(cell[place]) for cell in matrix))


def bins_above(view: View, scores: Any) -> Any:
    """How many bins lie wholly at or above each score."""
    low = view.edges[0]
    return len(low) - low[::-1].searchsorted(scores)


def _binned(view: View, squares: bool = False) -> Matrix:
    counts = view.counts
    if squares:
        return _cumulative(counts.negative_squares, counts.positive_squares)
    return Matrix(counts.tp, counts.fp, counts.fn, counts.tn)


def _declared(view: View, squares: bool = False) -> tuple[Array, Matrix]:
    """The declared thresholds, from the most lenient up, and their counts."""
    strata = view.state.overall.strata[0, ::-1, 2 * squares :]
    matrix = Matrix(*(cell[-2:0:-1] for cell in _cumulative(strata[:, 0], strata[:, 1])))
    return np.array(view.options.thresholds)[:: int(view.options.sign)], matrix


def _cumulative(negatives: Array, positives: Array) -> Matrix:
    fn, tn = (running_total(side[::-1])[::-1] for side in (positives, negatives))
    return Matrix(running_total(positives), running_total(negatives), fn, tn)
