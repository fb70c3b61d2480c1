"""Builds, merges and coarsens sorted bins, for many histograms in one call.

A stack of histograms is their bins end to end, the offset at which each starts, and their levels.
"""

import numpy as np

from rocstream.kernels.grid import fit, key_at, levels_to_drop
from rocstream.kernels.jit import Array, helper, kernel
from rocstream.kernels.layout import KEY, MASS, SCORE, SQUARES

_LAST = 2**63 - 1


@helper
def _keys_at(bins: Array, old_level: int, level: int, keys: Array) -> None:
    tags = bins.view(np.int64)
    for i in range(len(bins)):
        if old_level or not level:
            keys[i] = tags[i, KEY] >> (level - old_level)
        else:
            keys[i] = key_at(bins[i, SCORE], level)


@helper
def _join(
    first: Array, first_level: int, second: Array, second_level: int, max_bins: int, out: Array
) -> tuple[int, int]:
    """Merge two histograms into `out` at the finest level that fits: the bins, and that level."""
    level = max(first_level, second_level)
    total = len(first) + len(second)
    # Both lists of keys lie side by side, each closed by a key that loses every comparison.
    both, keys = np.empty(total + 2, np.int64), np.empty(total, np.int64)
    sources = np.empty(total, np.int64)
    split = len(first) + 1
    both[split - 1] = both[total + 1] = _LAST
    while True:
        _keys_at(first, first_level, level, both)
        _keys_at(second, second_level, level, both[split:])
        i, j = 0, split
        for n in range(total):
            mine, theirs = both[np.uint64(i)], both[np.uint64(j)]
            take = mine <= theirs
            keys[n], sources[n] = min(mine, theirs), i if take else j
            i += take
            j += 1 - take
        shift = levels_to_drop(keys, max_bins)
        if level or not shift:
            break
        level = 1
    tags, n, previous = out.view(np.int64), -1, _LAST
    for k in range(total):
        source = first[sources[k]] if sources[k] < split else second[sources[k] - split]
        key = keys[k] >> shift
        fresh = key != previous
        n += fresh
        previous = tags[n, KEY] = key
        out[n, SCORE] = source[SCORE] if fresh | (out[n, SCORE] == source[SCORE]) else np.nan
        for column in range(MASS, out.shape[1]):
            out[n, column] = source[column] + (0.0 if fresh else out[n, column])
    return n + 1, level + shift


@kernel("out")
def merge_pairs(
    first: Array, first_spans: Array, second: Array, second_spans: Array, max_bins: int, out: Array
) -> Array:
    """Merge pairs of histograms, each given as (start, stop, level). Returns their new spans."""
    spans = np.empty((len(first_spans), 3), np.int64)
    filled = 0
    for group in range(len(spans)):
        a, b = first_spans[group], second_spans[group]
        n, level = _join(
            first[a[0] : a[1]], a[2], second[b[0] : b[1]], b[2], max_bins, out[filled:]
        )
        spans[group, 0], spans[group, 1], spans[group, 2] = filled, filled + n, level
        filled += n
    return spans


@helper
def _runs(
    scores: Array,
    weights: Array | None,
    counts: Array | None,
    start: int,
    stop: int,
    side: int,
    level: int,
    max_bins: int,
    out: Array,
) -> tuple[int, int]:
    """Bin one class's sorted scores at the finest level from `level` that fits."""
    run = scores[start:stop]
    keys, ends = np.empty(len(run), np.int64), np.empty(len(run) + 1, np.int64)
    level, shift = fit(run, level, max_bins, keys)
    n = 0
    for i in range(1, len(run)):
        ends[np.uint64(n)] = i
        n += (keys[i] ^ keys[i - 1]) >> shift != 0
    ends[n] = len(run)
    n += len(run) > 0
    tags, first = out.view(np.int64), 0
    for b in range(n):
        last = ends[b]
        tags[b, KEY] = keys[first] >> shift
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
    return n, level + shift


@kernel("out")
def bin_sorted(
    scores: Array,
    weights: Array | None,
    counts: Array | None,
    offsets: Array,
    levels: Array,
    max_bins: int,
    out: Array,
) -> Array:
    """Bin each group's negatives and positives, which lie sorted between `offsets`.

    No group comes out finer than its entry in `levels`. Returns the spans in `out`.
    """
    spans = np.empty((len(levels), 3), np.int64)
    filled = 0
    for group in range(len(levels)):
        start, middle, stop = offsets[2 * group], offsets[2 * group + 1], offsets[2 * group + 2]
        negatives = np.empty((min(middle - start, max_bins), out.shape[1]))
        positives = np.empty((min(stop - middle, max_bins), out.shape[1]))
        n0, level0 = _runs(
            scores, weights, counts, start, middle, 0, levels[group], max_bins, negatives
        )
        n1, level1 = _runs(scores, weights, counts, middle, stop, 1, level0, max_bins, positives)
        n, level = _join(negatives[:n0], level0, positives[:n1], level1, max_bins, out[filled:])
        spans[group, 0], spans[group, 1], spans[group, 2] = filled, filled + n, level
        filled += n
    return spans
