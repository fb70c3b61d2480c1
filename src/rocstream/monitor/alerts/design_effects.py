"""How many times more a pool's measures vary than if its rows were independent.

Each is the variance that the buckets of clusters show, over the one that the rows alone would give.
"""

from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from rocstream.kernels.jit import Array
from rocstream.monitor.alerts import tallies as t
from rocstream.state.buckets import FEW_BUCKETS

_CELLS = np.arange(t.NEGATIVES.stop - t.NEGATIVES.start)


def widened(tally: Array, effect: Array, z: float) -> Any:
    """The tally of fewer, heavier rows. It also allows for the effect's own error, `z` out."""
    weights = tally[..., t.by_bucket(t.BY_WEIGHT)]
    n_buckets = (weights > 1e-9 * tally[..., t.WEIGHT, None]).sum(axis=-1)
    margins = (stdtrit(np.arange(1, FEW_BUCKETS), ndtr(z)) / z) ** 2
    # A reference that was evaluated without clusters has no bucket, and one bucket tells nothing.
    factor = np.fmax(effect, 1) * np.append([1, np.nan], margins)[n_buckets]
    # A cluster that lasts, as when all ids turn to 0, is evidence anew in each step of time.
    factor = np.fmin(factor, np.maximum(tally[..., t.VOLUME] / tally[..., t.FILLED], 1))
    tally = tally.copy()
    tally[..., t.SQUARED] *= factor[..., None]
    return tally


def of_scores(tally: Array) -> Any:
    effects = (
        _variance(_centred(tally, t.BY_DECILE + i, t.BY_WEIGHT)) / _spread(tally[..., t.DECILES], x)
        for i, x in enumerate(t.DECILE_TERMS)
    )
    return np.fmax(*effects) / tally[..., t.SQUARES]


def of_flags(place: int, tally: Array) -> Any:
    rate = _sum(tally, t.BY_FLAG + place) / _sum(tally, t.BY_WEIGHT)
    spread = rate * (1 - rate) * tally[..., t.SQUARES]
    effect = _variance(_centred(tally, t.BY_FLAG + place, t.BY_WEIGHT)) / spread
    return np.where(np.isnan(effect), of_scores(tally), effect)  # as where none is flagged


def of_auc(tally: Array) -> Any:
    """A row's cell number stands in for its placement."""
    moved, spread, squares = [], 0, tally[..., t.CLASS_SQUARES]
    for side, cells in enumerate((t.NEGATIVES, t.POSITIVES)):
        weight = _sum(tally, t.BY_CLASS + side)
        moved.append(_centred(tally, t.BY_CLASS_CELL + side, t.BY_CLASS + side) / weight[..., None])
        spread += _spread(tally[..., cells], _CELLS) * squares[..., side] / weight**2
    return _variance(moved[1] - moved[0]) / spread


def of_prevalence(tally: Array) -> Any:
    negatives, positives, shares = _classes(tally)
    moved = positives * shares[..., :1] - negatives * shares[..., 1:]
    spread = (tally[..., t.CLASS_SQUARES] * shares[..., ::-1] ** 2).sum(axis=-1)
    return _variance(_left_out(moved, negatives + positives)) / spread


def entropy_variance(tally: Array) -> Any:
    negatives, positives, shares = _classes(tally)
    base = -negatives * np.log(shares[..., :1]) - positives * np.log(shares[..., 1:])
    losses, total = tally[..., t.by_bucket(t.BY_LOSS)], base.sum(axis=-1, keepdims=True)
    return _variance(
        _left_out(losses - base * _sum(tally, t.BY_LOSS)[..., None] / total, base) / total
    )


def volume_stderr(weights: Array, count: Array, n_steps: Array) -> Any:
    """On the log scale, beyond a Poisson count's. Clusters fall into the buckets at random."""
    total = weights.sum(axis=-1)
    variance = _variance(weights - total[..., None] / FEW_BUCKETS) / total**2
    return np.sqrt(np.nan_to_num(np.minimum(variance, 1 / n_steps) - 1 / count, neginf=0).clip(0))


def _classes(tally: Array) -> tuple[Array, Array, Array]:
    sides = [tally[..., t.by_bucket(t.BY_CLASS + side)] for side in range(2)]
    weights = np.stack([side.sum(axis=-1) for side in sides], axis=-1)
    return sides[0], sides[1], weights / weights.sum(axis=-1, keepdims=True)


def _sum(tally: Array, block: int) -> Any:
    return tally[..., t.by_bucket(block)].sum(axis=-1)


def _centred(tally: Array, sums: int, weights: int) -> Any:
    """Each bucket's sum, less what its weight would have at the mean of all."""
    mean = _sum(tally, sums) / _sum(tally, weights)
    own = tally[..., t.by_bucket(weights)]
    return _left_out(tally[..., t.by_bucket(sums)] - own * mean[..., None], own)


def _left_out(moved: Array, weights: Array) -> Any:
    """As against the mean of the other buckets, since a heavy one pulls that of all its way."""
    return moved / (1 - weights / weights.sum(axis=-1, keepdims=True))


def _variance(moved: Array) -> Any:
    return (moved**2).sum(axis=-1) * FEW_BUCKETS / (FEW_BUCKETS - 1)


def _spread(masses: Array, values: Array) -> Any:
    shares = masses / masses.sum(axis=-1, keepdims=True)
    return shares @ values**2 - (shares @ values) ** 2
