"""Confusion matrices at given thresholds, and the search for the best one."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rocstream.errors import InputError, choose
from rocstream.kernels.jit import Array
from rocstream.metrics.confusion import FORMULAS, Confusion, Matrix, f_score
from rocstream.metrics.counts import running_total
from rocstream.metrics.estimate import Estimate
from rocstream.metrics.view import View
from rocstream.options import real_number
from rocstream.state.floats import round_to

GOALS = ("f1", "f_score", "youden", "mcc", "recall", "precision", "cost")
# Measures that differ by less are equal, so that rounding does not decide a tie or a constraint.
_SLACK = 1e-12


def shown_thresholds(view: View) -> tuple[float, ...]:
    """The default 0.5 means nothing for scores that are not probabilities."""
    options = view.options
    return options.thresholds if options.declared_thresholds or not view.not_probabilities else ()


def default_threshold(view: View) -> float:
    thresholds = shown_thresholds(view)
    if len(thresholds) != 1:
        raise InputError(
            "Name the threshold, as in confusion(0.5) or precision(threshold=0.5): this "
            f"evaluation has {len(thresholds)} of its own."
        )
    return thresholds[0]


def confusion(view: View, threshold: float | None) -> Confusion:
    return _confusion(view, *at(view, threshold), 0)


def at(view: View, threshold: float | None, *, squares: bool = False) -> tuple[Array, Matrix]:
    """The nearest threshold whose counts are known, and those counts or their sums of squares."""
    wanted = default_threshold(view) if threshold is None else real_number("threshold", threshold)
    return _nearest(view, np.array([wanted]), squares)


def measure_at(view: View, formula: Callable[[Confusion], Estimate], threshold: Any) -> Estimate:
    """A measure at the very threshold asked for, bounded by the ends of a bin that it splits."""
    nearest = confusion(view, threshold)
    estimate = formula(nearest)
    if threshold is None or nearest.threshold == threshold:
        return estimate
    flagged = int(_bins_above(view, view.internal(threshold)))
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
    flagged = _bins_above(view, scores)
    below_low, below_high = np.append(low, -np.inf)[flagged], np.append(high, -np.inf)[flagged]
    straddled = ~known & ((scores < below_high) | (below_high == np.inf))
    with np.errstate(invalid="ignore"):  # edges may be infinite
        down = straddled & ~(scores - below_low > below_high - scores)
    moved = np.where(down, below_low, below_high) * sign + 0.0
    binned = [cell[flagged + down] for cell in _binned(view, squares)]
    if known.any():
        binned = [np.where(known, cell[place], b) for cell, b in zip(matrix, binned, strict=True)]
    return np.where(straddled, moved, wanted), Matrix(*binned)


def points(view: View) -> tuple[Array, Matrix]:
    """Every threshold whose counts are known, from the strictest down, and those counts."""
    thresholds, matrix = view.thresholds, _binned(view)
    if not view.counts.mixed.any():
        return thresholds, matrix
    declared, extra = _declared(view)
    scores = round_to(declared * view.options.sign, view.float_type)[::-1]
    above, high = _bins_above(view, scores), view.edges[1]
    inside = scores < np.append(high, -np.inf)[above]
    merged = [
        np.insert(own, above[inside] + 1, more[::-1][inside]) if inside.any() else own
        for own, more in zip((thresholds, *matrix), (declared, *extra), strict=True)
    ]
    return merged[0], Matrix(*merged[1:])


def columns(view: View, thresholds: Iterable[float] | None) -> dict[str, Array]:
    """The counts and every measure at each threshold; by default, at all that are known."""
    if thresholds is None:
        used, matrix = points(view)
    else:
        used, matrix = _nearest(view, np.array([real_number("threshold", t) for t in thresholds]))
    kind = np.float64 if view.state.weighted else np.int64
    counts = {name: cell.astype(kind) for name, cell in matrix._asdict().items()}
    shares = matrix.shares()
    return {"threshold": used, **counts} | {name: f(shares) for name, f in FORMULAS.items()}


def top(view: View, k: float | None, fraction: float | None) -> Confusion:
    if (k is None) == (fraction is None):
        raise InputError("Pass either k or fraction, as in top(k=100) or top(fraction=0.01).")
    most = real_number("fraction", fraction, 0, 1) * view.total if k is None else k
    most = real_number("k", most, 0)
    thresholds, matrix = points(view)
    reach = most + (_SLACK * most if view.state.weighted else min(_SLACK * most, 0.01))
    flagged = matrix.tp + matrix.fp
    last = flagged[flagged.searchsorted(reach, "right") - 1]
    return _confusion(view, thresholds, matrix, int(flagged.searchsorted(last)))


def best(
    view: View,
    goal: str,
    beta: float,
    constraints: dict[str, float | None],
    costs: tuple[float, float, float | None],
) -> Confusion:
    choose("goal", goal, GOALS)
    if goal != "cost" and costs != (1, 1, None):
        raise InputError(f'Costs and prevalence do not bear on {goal}. Choose by "cost" instead.')
    if goal not in ("f1", "f_score") and beta != 1:
        raise InputError(f'beta does not bear on {goal}. Choose by "f_score" instead.')
    thresholds, raw = points(view)
    matrix = raw.shares()
    if goal == "cost":
        merit = -_expected_cost(view, matrix, *costs)
    else:
        merit = f_score(matrix, beta) if goal in ("f1", "f_score") else FORMULAS[goal](matrix)
    if np.isnan(merit).all() or (goal != "cost" and view.undefined_reason(negatives=False)):
        reason = view.undefined_reason() or "all rows have the same score"
        raise InputError(f"No threshold is best by {goal}: {reason}.")
    for name, limit in constraints.items():
        if limit is not None:
            side, measure = name.split("_")
            sign = 1 if side == "min" else -1
            reached = np.where(np.isnan(merit), np.nan, sign * FORMULAS[measure](matrix))
            met = reached >= sign * real_number(name, limit, 0, 1) - _SLACK
            if not met.any():
                nearest = sign * np.fmax.reduce(reached)
                raise InputError(
                    f"No threshold meets {name}={limit:g}: the best {measure} on offer is "
                    f"{nearest:.4g}. Loosen the constraint."
                )
            merit = np.where(met, merit, np.nan)
    peak = np.nanmax(merit)
    return _confusion(view, thresholds, raw, int(np.argmax(merit >= peak - _SLACK * abs(peak))))


def _expected_cost(
    view: View, matrix: Matrix, cost_fp: float, cost_fn: float, prevalence: float | None
) -> Array:
    cost_fp, cost_fn = (real_number("A cost", cost, 0, 1e100) for cost in (cost_fp, cost_fn))
    if prevalence is not None:
        share = real_number("prevalence", prevalence, 0, 1)
        negatives, positives = matrix.fp[-1], matrix.tp[-1]
        if view.undefined_reason():
            return np.full(len(matrix.tp), np.nan)
        cost_fp, cost_fn = cost_fp * (1 - share) / negatives, cost_fn * share / positives
    cost: Array = cost_fp * matrix.fp + cost_fn * matrix.fn
    return cost


def _confusion(view: View, thresholds: Array, matrix: Matrix, place: int) -> Confusion:
    kind = float if view.state.weighted else int
    return Confusion(float(thresholds[place]), *(kind(cell[place]) for cell in matrix))


def _bins_above(view: View, scores: Any) -> Any:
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
