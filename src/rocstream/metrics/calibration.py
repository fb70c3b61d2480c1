"""The reliability curve, and the expected calibration error."""

from dataclasses import dataclass

import numpy as np

from rocstream.errors import choose
from rocstream.kernels.jit import Array
from rocstream.kernels.layout import PROBABILITY_SUM
from rocstream.metrics.counts import dot
from rocstream.metrics.estimate import Estimate, undefined
from rocstream.metrics.plottable import Curve
from rocstream.metrics.view import View
from rocstream.options import MAX_BINS, whole_number
from rocstream.state.floats import round_to


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Curve):
    """How often rows are positive against how likely they were said to be, by rising score.

    Bins that hold no rows are left out.

    >>> import rocstream as rs
    >>> curve = rs.evaluate([0, 1, 1, 1], [0.25, 0.25, 0.75, 0.75]).calibration(bins=2)
    >>> curve.predicted.tolist(), curve.observed.tolist(), curve.ece
    ([0.25, 0.75], [0.5, 1.0], 0.25)
    """

    predicted: Array  # the mean probability
    observed: Array  # the share of positives
    weight: Array
    low: Array  # the range of probabilities in the bin
    high: Array
    ece: Estimate


def calibration(view: View, bins: int = 10, strategy: str = "quantile") -> Calibration:
    n_groups = whole_number("bins", bins, 1, MAX_BINS)
    choose("strategy", strategy, ("quantile", "uniform"))
    if reason := view.not_probabilities:
        nothing = np.empty(0)
        return Calibration(nothing, nothing, nothing, nothing, nothing, undefined(reason))
    counts, total = view.counts, view.total
    low, high = (edge[::-1] for edge in view.probabilities)
    negatives, positives = counts.negatives[::-1], counts.positives[::-1]
    mass = negatives + positives
    starts, split = group_starts(view, n_groups, strategy)

    def by_group(values: Array) -> Array:
        return np.add.reduceat(values, starts)

    weight, hits = by_group(mass), by_group(positives)
    least, most = by_group(mass * low), by_group(mass * high)
    # Place the scores inside their bins so that they add up to their exact sum.
    room = float((most - least).sum())
    inside = np.clip((view.sums[PROBABILITY_SUM] - least.sum()) / room, 0, 1) if room else 0
    expected = least + inside * (most - least)
    # Rows of a bin that a group's edge splits may belong to another group, which moves two gaps.
    moved = 2 * (dot(positives[split], 1 - low[split]) + dot(negatives[split], high[split]))
    at_best = np.maximum(np.maximum(least - hits, hits - most), 0).sum() - moved
    at_worst = np.maximum(most - hits, hits - least).sum() + moved
    error = view.estimate(
        np.abs(expected - hits).sum() / total, max(at_best / total, 0), min(at_worst / total, 1)
    )
    ends = np.append(starts[1:], len(mass)) - 1
    return Calibration(expected / weight, hits / weight, weight, low[starts], high[ends], error)


def ece(view: View, bins: int = 10, strategy: str = "quantile") -> Estimate:
    return calibration(view, bins, strategy).ece


def group_starts(view: View, n_groups: int, strategy: str) -> tuple[Array, Array]:
    """By rising score, the first bin of each group, and the mixed bins that an edge splits."""
    counts, shares = view.counts, np.arange(1, n_groups) / n_groups
    mixed = counts.mixed[::-1]
    if strategy == "quantile":
        # A row's group goes by the weight below its score, so ties stay together.
        below = (counts.tn + counts.fn)[::-1] / view.total
        low, high = below[:-1] + 1e-12, below[1:] - 1e-12
    else:
        if view.options.logits:
            shares = np.log(shares / (1 - shares))
        shares = round_to(shares, view.float_type)
        low, high = (edge[::-1] for edge in view.edges)
    starts = np.unique(low.searchsorted(shares))
    last_before = low.searchsorted(shares) - 1
    split = (last_before >= 0) & mixed[last_before] & (high[last_before] > shares)
    return np.union1d([0], starts[starts < len(low)]), np.unique(last_before[split])
