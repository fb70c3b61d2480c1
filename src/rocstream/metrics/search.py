"""The search for the best threshold, and how much better one inside a bin could be."""

from dataclasses import replace

import numpy as np

from rocstream.errors import InputError, choose
from rocstream.kernels.jit import Array
from rocstream.metrics.confusion import FORMULAS, Confusion, Matrix, f_score
from rocstream.metrics.estimate import FINER_BINS, MAX_HALF_WIDTH
from rocstream.metrics.thresholds import Points, confusion_at, points
from rocstream.metrics.view import View
from rocstream.options import real_number

GOALS = ("f1", "f_score", "youden", "mcc", "recall", "precision", "cost")
# Measures that differ by less are equal, so that rounding does not decide a tie or a constraint.
_SLACK = 1e-12
_FEW_ROWS = 10


def top(view: View, k: float | None, fraction: float | None) -> Confusion:
    if (k is None) == (fraction is None):
        raise InputError("Pass either k or fraction, as in top(k=100) or top(fraction=0.01).")
    most = real_number("fraction", fraction, 0, 1) * view.total if k is None else k
    most = real_number("k", most, 0)
    known = points(view)
    reach = most + (_SLACK * most if view.state.weighted else min(_SLACK * most, 0.01))
    flagged = known.matrix.tp + known.matrix.fp
    last, shortfall = int(flagged.searchsorted(reach, "right")) - 1, 0.0
    if last < len(known.unknown) and known.unknown[last]:
        shortfall = ((most if view.state.weighted else int(reach)) - flagged[last]) / view.total
    place = int(flagged.searchsorted(flagged[last]))
    # The limit on the shortfall would let a short list come back empty.
    mostly_hidden = (
        shortfall * view.total > most / 2 and shortfall * view.effective_rows >= _FEW_ROWS
    )
    if mostly_hidden and view.options.default_bins:
        raise _too_coarse("could flag over twice as many rows")
    return _certified(view, known, place, shortfall, "could flag {:.3g} more of the rows")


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
    known = points(view)
    matrix, n_known = _with_corners(known).shares(), len(known.thresholds)

    def measured(name: str) -> Array:
        if name == "cost":
            return -_share_of_cost(view, matrix, *costs)
        values = f_score(matrix, beta) if name in ("f1", "f_score") else FORMULAS[name](matrix)
        # Beside a corner that flags no row or all, a measure that is undefined there is at most 0.
        values[n_known:] = np.nan_to_num(values[n_known:])
        return values

    merit = measured(goal)
    reason = view.undefined_reason(negatives=goal in ("youden", "mcc"))
    if np.isnan(merit).all() or (goal != "cost" and reason):
        reason = view.undefined_reason() or "all rows have the same score"
        raise InputError(f"No threshold is best by {goal}: {reason}.")
    wanted = f"is best by {goal}"
    for name, limit in constraints.items():
        if limit is not None:
            side, measure = name.split("_")
            sign = 1 if side == "min" else -1
            reached = np.where(np.isnan(merit), np.nan, sign * measured(measure))
            met = reached >= sign * real_number(name, limit, 0, 1) - _SLACK
            wanted = f"meets {name}={limit:g}"
            if not met.any():
                nearest = sign * np.fmax.reduce(reached[:n_known])
                raise InputError(
                    f"No threshold {wanted}: the best {measure} on offer is {nearest:.4g}. "
                    "Loosen the constraint."
                )
            merit = np.where(met, merit, np.nan)
    if np.isnan(merit[:n_known]).all():
        raise InputError(
            f"The bins are too coarse to tell which threshold, if any, {wanted}: {FINER_BINS}."
        )
    peak = np.nanmax(merit[:n_known])
    place = int(np.argmax(merit >= peak - _SLACK * abs(peak)))
    gain = f"could improve {goal} by {{:.3g}}" + " of the largest possible" * (goal == "cost")
    return _certified(view, known, place, np.nanmax(merit) - peak, gain)


def _with_corners(known: Points) -> Matrix:
    """The known counts, and then those of each unknown step if all its positives came first.

    No goal or constraint fares better inside a step than at that corner.
    """
    (tp, fp, fn, tn), before = known.matrix, np.flatnonzero(known.unknown)
    corners = (tp[before + 1], fp[before], fn[before + 1], tn[before])
    return Matrix(*map(np.concatenate, zip(known.matrix, corners, strict=True)))


def _certified(view: View, known: Points, place: int, shortfall: float, gain: str) -> Confusion:
    if shortfall > MAX_HALF_WIDTH and view.options.default_bins:
        raise _too_coarse(gain.format(shortfall))
    found = confusion_at(view, known.thresholds, known.matrix, place)
    return replace(found, shortfall=float(shortfall) if shortfall > _SLACK else 0.0)


def _too_coarse(gain: str) -> InputError:
    return InputError(
        f"The bins are too coarse for this search, since a threshold inside one {gain}: "
        f"{FINER_BINS}."
    )


def _share_of_cost(
    view: View, matrix: Matrix, cost_fp: float, cost_fn: float, prevalence: float | None
) -> Array:
    """Each cost over that of classing every row wrongly."""
    cost_fp, cost_fn = (real_number("A cost", cost, 0, 1e100) for cost in (cost_fp, cost_fn))
    negatives, positives = matrix.tn[0], matrix.fn[0]
    if prevalence is not None:
        share = real_number("prevalence", prevalence, 0, 1)
        if view.undefined_reason():
            return np.full(len(matrix.tp), np.nan)
        cost_fp, cost_fn = cost_fp * (1 - share) / negatives, cost_fn * share / positives
    cost: Array = cost_fp * matrix.fp + cost_fn * matrix.fn
    return cost / (cost_fp * negatives + cost_fn * positives or 1)
