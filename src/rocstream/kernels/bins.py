"""Builds, merges and coarsens sorted bins, for many histograms in one call.

A stack of histograms is their bins end to end, the offset at which each starts, and their grains.
"""

import numpy as np

from rocstream.kernels.grid import bits, bits_to_drop, fit, from_bits, key_at
from rocstream.kernels.jit import Array, helper, kernel, routine
from rocstream.kernels.layout import KEY, MASS, SCORE, SQUARES


@helper
def _copy(source: Array, i: int, out: Array, n: int) -> None:
    out[n, KEY], out[n, SCORE] = source[i, KEY], source[i, SCORE]
    out[n, MASS], out[n, MASS + 1] = source[i, MASS], source[i, MASS + 1]
    if out.shape[1] > SQUARES:
        out[n, SQUARES], out[n, SQUARES + 1] = source[i, SQUARES], source[i, SQUARES + 1]


@helper
def _pour(source: Array, i: int, out: Array, n: int) -> None:
    """Add one bin to another that covers it."""
    out[n, SCORE] = source[i, SCORE] if out[n, SCORE] == source[i, SCORE] else np.nan
    out[n, MASS] += source[i, MASS]
    out[n, MASS + 1] += source[i, MASS + 1]
    if out.shape[1] > SQUARES:
        out[n, SQUARES] += source[i, SQUARES]
        out[n, SQUARES + 1] += source[i, SQUARES + 1]


@helper
def _key_of(bins: Array, i: int, own_grain: int, grain: int) -> int:
    """A bin's key at its own or a coarser grain."""
    exact = own_grain == 0 < grain
    return key_at(bins[i, SCORE], grain) if exact else bits(bins[i, KEY]) >> (grain - own_grain)


@routine
def _coarsen(bins: Array, old_grain: int, grain: int, max_bins: int, out: Array) -> tuple[int, int]:
    """Write bins to `out` at the finest grain from `grain` that fits. Returns their number too."""
    keys = np.empty(len(bins), np.int64)
    grain = max(grain, 1) if len(bins) > max_bins else grain
    for i in range(len(bins)):
        keys[i] = _key_of(bins, i, old_grain, grain)
    shift, n = bits_to_drop(keys, max_bins), 0
    for i in range(len(bins)):
        if i and keys[i] >> shift == keys[i - 1] >> shift:
            _pour(bins, i, out, n - 1)
        else:
            _copy(bins, i, out, n)
            out[n, KEY] = from_bits(keys[i] >> shift)
            n += 1
    return n, grain + shift


@routine
def _unite(first: Array, second: Array, out: Array) -> int:
    """Write the bins of two histograms of one grain to `out`, in order."""
    i = j = n = 0
    while i < len(first) or j < len(second):
        if j == len(second) or (i < len(first) and bits(first[i, KEY]) <= bits(second[j, KEY])):
            _copy(first, i, out, n)
            if j < len(second) and bits(first[i, KEY]) == bits(second[j, KEY]):
                _pour(second, j, out, n)
                j += 1
            i += 1
        else:
            _copy(second, j, out, n)
            j += 1
        n += 1
    return n


@routine
def _join(
    first: Array, first_grain: int, second: Array, second_grain: int, max_bins: int, out: Array
) -> tuple[int, int]:
    """Merge two histograms into `out` at the finest grain that fits: the bins, and that grain."""
    if first_grain < second_grain:
        first, first_grain, second, second_grain = second, second_grain, first, first_grain
    total, width = len(first) + len(second), out.shape[1]
    both = out if total <= max_bins else np.empty((total, width))
    if second_grain < first_grain:
        raised = np.empty((len(second), width))
        second = raised[: _coarsen(second, second_grain, first_grain, total, raised)[0]]
    n = _unite(first, second, both)
    if total <= max_bins:
        return n, first_grain
    return _coarsen(both[:n], first_grain, first_grain, max_bins, out)


@kernel("out")
def merge_pairs(
    first: Array, first_spans: Array, second: Array, second_spans: Array, max_bins: int, out: Array
) -> Array:
    """Merge pairs of histograms, each given as (start, stop, grain). Returns their new spans."""
    spans = np.empty((len(first_spans), 3), np.int64)
    filled = 0
    for group in range(len(spans)):
        a, b = first_spans[group], second_spans[group]
        n, grain = _join(
            first[a[0] : a[1]], a[2], second[b[0] : b[1]], b[2], max_bins, out[filled:]
        )
        spans[group, 0], spans[group, 1], spans[group, 2] = filled, filled + n, grain
        filled += n
    return spans


@routine
def _runs(
    scores: Array,
    weights: Array | None,
    counts: Array | None,
    start: int,
    stop: int,
    side: int,
    grain: int,
    max_bins: int,
    out: Array,
) -> tuple[int, int]:
    """Bin one class's sorted scores at the finest grain from `grain` that fits."""
    run = scores[start:stop]
    keys, ends = np.empty(len(run), np.int64), np.empty(len(run) + 1, np.int64)
    grain, shift = fit(run, grain, max_bins, keys)
    n = 0
    for i in range(1, len(run)):
        ends[np.uint64(n)] = i
        n += (keys[i] ^ keys[i - 1]) >> shift != 0
    ends[n] = len(run)
    n += len(run) > 0
    first = 0
    for b in range(n):
        last = ends[b]
        out[b, KEY] = from_bits(keys[first] >> shift)
        out[b, SCORE] = run[first] + 0.0 if run[first] == run[last - 1] else np.nan
        for column in range(MASS, out.shape[1]):
            out[b, column] = 0.0
        if weights is None and counts is None:
            out[b, MASS + side] = last - first
        else:
            for row in range(start + first, start + last):
                mass = 1.0 if counts is None else counts[row]
                if weights is not None:
                    mass *= weights[row]
                    out[b, SQUARES + side] += mass * weights[row]
                out[b, MASS + side] += mass
        first = last
    return n, grain + shift


@kernel("out")
def bin_sorted(
    scores: Array,
    weights: Array | None,
    counts: Array | None,
    offsets: Array,
    grains: Array,
    max_bins: int,
    out: Array,
) -> Array:
    """Bin each group's negatives and positives, which lie sorted between `offsets`.

    No group comes out finer than its entry in `grains`. Returns the spans in `out`.
    """
    spans = np.empty((len(grains), 3), np.int64)
    filled = 0
    for group in range(len(grains)):
        start, middle, stop = offsets[2 * group], offsets[2 * group + 1], offsets[2 * group + 2]
        negatives = np.empty((min(middle - start, max_bins), out.shape[1]))
        positives = np.empty((min(stop - middle, max_bins), out.shape[1]))
        n0, grain0 = _runs(
            scores, weights, counts, start, middle, 0, grains[group], max_bins, negatives
        )
        n1, grain1 = _runs(scores, weights, counts, middle, stop, 1, grain0, max_bins, positives)
        n, grain = _join(negatives[:n0], grain0, positives[:n1], grain1, max_bins, out[filled:])
        spans[group, 0], spans[group, 1], spans[group, 2] = filled, filled + n, grain
        filled += n
    return spans


@kernel()
def sum_cells(bins: Array, spans: Array, grain: int, highest: Array) -> Array:
    """Masses by histogram, class and cell. Cells run down from their `highest` key at `grain`."""
    table = np.zeros((len(spans), 2, len(highest)))
    for group in range(len(spans)):
        cell = len(highest) - 1
        for i in range(spans[group, 0], spans[group, 1]):
            while cell and _key_of(bins, i, spans[group, 2], grain) > highest[cell]:
                cell -= 1
            table[group, 0, cell] += bins[i, MASS]
            table[group, 1, cell] += bins[i, MASS + 1]
    return table
