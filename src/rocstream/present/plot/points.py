"""Which points to draw: no more than the eye can tell apart, and enough to show each bend."""

from itertools import pairwise

import numpy as np

from rocstream.kernels.jit import Array

# The least value that a log axis shows.
FLOOR = 1e-12
# More than the pixels across a page at 300 dpi.
_COLUMNS = 2500
# From 0 to 1, close enough together on a linear axis and on a log axis.
FINE = np.union1d(np.linspace(0, 1, 201), np.geomspace(FLOOR, 1, 481))


def least_positive(x: Array) -> float:
    return max(float(np.min(x, where=x > 0, initial=1)), FLOOR)


def visible(x: Array, y: Array) -> Array:
    """The places of the points that decide how a curve looks, as `x` rises from 0 to 1.

    Those are the first, last, lowest and highest in each thin column (Jugel et al. 2014, "M4").
    The columns are thin on a log axis too, so the scale may be changed after drawing.
    """
    if len(x) <= _COLUMNS:
        return np.arange(len(x))
    edges = np.append(np.linspace(0, 1, _COLUMNS), np.geomspace(least_positive(x), 1, _COLUMNS))
    starts = np.union1d(x.searchsorted(edges), [0, len(x)])
    peaks = [
        start + place
        for start, stop in pairwise(starts.tolist())
        if stop - start > 2
        for place in (y[start:stop].argmin(), y[start:stop].argmax())
    ]
    return np.unique(np.concatenate([starts[:-1], starts[1:] - 1, np.array(peaks, np.int64)]))


def subdivided(x: Array, y: Array) -> tuple[Array, Array]:
    """The same line with points along its segments, which a nonlinear axis has to bend."""
    extra = np.setdiff1d(FINE[(x[0] < FINE) & (x[-1] > FINE)], x)
    places = x.searchsorted(extra)
    return np.insert(x, places, extra), np.insert(y, places, np.interp(extra, x, y))
