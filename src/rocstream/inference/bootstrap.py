"""Resamples the histogram instead of the rows, so the cost does not grow with their number."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.metrics.counts import Counts, ratio

# The low end, the high end and the standard error.
Spread: TypeAlias = tuple[Any, Any, Any]

DRAWS, MAX_DRAWS = 1000, 100_000
# Neighbouring bins are pooled to about this many for each class, most finely at the top.
_POOLS = 200
_DRAWS_AT_ONCE = 100


def spread(
    counts: Counts,
    statistic: Any,
    value: Any,
    level: float,
    draws: int,
    seed: int,
    optimised: bool,
    stretch: float = 1,
) -> Spread:
    """`optimised` marks a statistic that picks its own best threshold, and so flatters.

    `stretch` scales the resamples about their mean.
    """
    centre, drawn = _resample(counts, statistic, draws, seed)
    shift, mean = value - centre, ratio(np.nansum(drawn, axis=0), np.isfinite(drawn).sum(axis=0))
    if optimised:
        # The optimism grows as the noise's variance to the 2/3, and a resample has twice the
        # variance. So the resamples' excess shows the sample's own, and both are taken off.
        shift = shift - (mean - centre) / (1 - 2 ** (-2 / 3))
    low, high, stderr = percentiles(drawn + (drawn - mean) * (stretch - 1) + shift, level)
    # A measure that rests on a handful of rows, such as no hits at all, needs the doubt added.
    stuck = (high - low < 1e-12) | ((value == 0) & (low <= 0))
    if np.any(stuck):
        doubted = _resample(_with_doubt(counts), statistic, draws, seed)[1]
        wider = percentiles(doubted + (doubted - value) * (stretch**2 - 1), level)
        low, high, stderr = np.where(stuck, wider, (low, high, stderr))
    return low, high, stderr


def percentiles(drawn: Array, level: float) -> Spread:
    drawn = drawn[np.isfinite(drawn).reshape(len(drawn), -1).all(axis=1)]
    if len(drawn) < 2:
        return (np.full(drawn.shape[1:], np.nan),) * 3
    low, high = np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull")
    return low, high, drawn.std(axis=0, ddof=1)


def _resample(
    counts: Counts, statistic: Callable[[Counts], Array], draws: int, seed: int
) -> tuple[Array, Array]:
    """The statistic of the pooled bins, and of each resample of them along the first axis."""
    cells, random = pooled(counts, cell_starts(counts)), np.random.default_rng(seed)
    sizes = np.diff([*range(0, draws, _DRAWS_AT_ONCE), draws])
    resampled = [statistic(_drawn(cells, size, random)) for size in sizes]
    return statistic(cells), np.concatenate(resampled)


def _with_doubt(counts: Counts) -> Counts:
    """The counts with one more typical row of each class at either end of the ranking.

    No resample of a perfect model, or of one with no hits, differs from it. These rows let some.
    """
    padded = []
    for mass, squares in _sides(counts):
        row = squares.sum() / mass.sum() if mass.any() else 0.0
        padded.append([np.concatenate([[r], a, [r]]) for a, r in ((mass, row), (squares, row**2))])
    (negatives, negative_squares), (positives, positive_squares) = padded
    mixed = np.pad(counts.mixed, 1, constant_values=True)
    return Counts(negatives, positives, mixed, negative_squares, positive_squares)


def effective_rows(mass: Array, squares: Array) -> tuple[Array, Array]:
    """The number of equal rows that has this weight and sum of squares, and each one's weight."""
    unit = np.nan_to_num(ratio(squares, mass))
    # Rounded, so that the scale of the weights cannot change which random numbers are drawn.
    return np.nan_to_num(ratio(mass, unit)).astype(np.float32).astype(np.float64), unit


def _sides(counts: Counts) -> list[tuple[Array, Array]]:
    return [
        (counts.negatives, counts.negative_squares),
        (counts.positives, counts.positive_squares),
    ]


def cell_starts(counts: Counts, n_marks: int = _POOLS) -> Array:
    """The first bin of each cell that bins are pooled to, with about `n_marks` for each class."""
    if len(counts.mixed) <= 2 * n_marks:
        return np.arange(len(counts.mixed))
    marks = np.linspace(0, 1, n_marks + 1)[1:-1] ** 3 * (1 + 1e-9)
    # Cutting on both sides of a mark leaves a heavy tie in a cell of its own.
    cuts = [rate.searchsorted(marks) for rate in (counts.fpr, counts.tpr) if rate[-1] > 0]
    heavy = [
        cut[mass[cut - 1] > mass.sum() / n_marks] - 1
        for cut, (mass, _) in zip(cuts, [s for s in _sides(counts) if s[0].any()], strict=True)
    ]
    starts: Array = np.unique(np.concatenate([[0], *cuts, *heavy]))
    return starts[starts < len(counts.mixed)]


def pooled(counts: Counts, starts: Array) -> Counts:
    mixed = counts.mixed[starts] | (np.diff(starts, append=len(counts.mixed)) > 1)
    (negatives, negative_squares), (positives, positive_squares) = (
        [np.add.reduceat(values, starts) for values in side] for side in _sides(counts)
    )
    return Counts(negatives, positives, mixed, negative_squares, positive_squares)


def _drawn(counts: Counts, size: int, random: np.random.Generator) -> Counts:
    """The Poisson bootstrap, with each bin's weight matched in mean and variance."""
    drawn = []
    for mass, squares in _sides(counts):
        rows, unit = effective_rows(mass, squares)
        weight = random.poisson(rows, (size, len(rows))) * unit
        drawn.append((weight, weight * unit))
    (negatives, negative_squares), (positives, positive_squares) = drawn
    return Counts(negatives, positives, counts.mixed, negative_squares, positive_squares)
