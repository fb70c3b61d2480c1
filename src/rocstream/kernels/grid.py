"""The nested grid: a score's bin at each level, and back.

At level 0 a key is the score's bit pattern, ordered. From level 1 the binade [0.5, 1) is replaced
by the 52 binades of 1 - p, so that scores piled against 1 are resolved as well as those near 0.
Each further level drops one bit, which joins neighbours. Every bin is closed at its lower edge.
"""

import numpy as np

from rocstream.kernels.jit import Array, helper, kernel

_MAGNITUDE = 0x7FFF_FFFF_FFFF_FFFF
_HALF = 0x3FE0_0000_0000_0000
_ONE = 0x3FF0_0000_0000_0000
_INFINITY = 0x7FF0_0000_0000_0000
# What the mirror adds to the level 1 key of a score from 1 up.
_SHIFT = 52 << 51


@helper
def bits(value: float) -> int:
    return np.float64(value).view(np.int64)  # type: ignore[return-value]


@helper
def from_bits(pattern: int) -> float:
    return np.int64(pattern).view(np.float64)


@helper
def exact_key(score: float) -> int:
    pattern = bits(score)
    return -(pattern & _MAGNITUDE) if pattern < 0 else pattern


@helper
def fine_key(score: float) -> int:
    """The key at level 1. Each branch is halved before its offset, or it would pass 64 bits."""
    score = np.float64(score)
    mirrored = (2 * _HALF - bits(1.0 - score)) >> 1
    plain = (exact_key(score) >> 1) + (_SHIFT if score >= 1.0 else 0)
    return mirrored if (score >= 0.5) & (score < 1.0) else plain


@helper
def key_at(score: float, level: int) -> int:
    return fine_key(score) >> (level - 1) if level else exact_key(score)


@helper
def _lowest_score(key: int) -> float:
    """The lowest score whose level 1 key is at least `key`."""
    if key < 0:
        return -from_bits(2 * min(-key, _INFINITY >> 1))
    if key < _HALF >> 1:
        return from_bits(2 * key)
    if key >= (_ONE >> 1) + _SHIFT:
        return from_bits(2 * min(key - _SHIFT, _INFINITY >> 1))
    gap = from_bits(2 * (_HALF - key))
    return float(1.0 - np.floor(gap * 2.0**53) * 2.0**-53)


@kernel()
def bin_edges(keys: Array, level: int) -> Array:
    """The lower and upper edge of each bin at a level above 0."""
    edges = np.empty((2, len(keys)))
    for i in range(len(keys)):
        edges[0, i] = _lowest_score(max(keys[i] << (level - 1), -_MAGNITUDE))
        last = (keys[i] << (level - 1)) | ((1 << (level - 1)) - 1)
        edges[1, i] = _lowest_score(min(last, _MAGNITUDE - 1) + 1)
    return edges


@helper
def levels_to_drop(keys: Array, max_bins: int) -> int:
    """The fewest bits to drop from ordered keys, for at most `max_bins` distinct ones to remain."""
    later = keys[1:]
    too_few, enough = -1, 63
    while enough - too_few > 1:
        # Keys are usually at or near their level already, so look there first.
        shift = too_few + 1 if too_few < 1 else (too_few + enough) // 2
        distinct = 1
        for i in range(len(later)):
            distinct += (keys[i] ^ later[i]) >> shift != 0
        if distinct <= max_bins:
            enough = shift
        else:
            too_few = shift
    return enough


@kernel()
def fitting_level(scores: Array, level: int, max_bins: int) -> tuple[int, int, int]:
    """The finest level from `level` at which sorted scores fit, its bins, and its middle key."""
    keys = np.empty(len(scores), np.int64)
    while True:
        n_bins = 0
        for i in range(len(scores)):
            key = key_at(scores[i], level)
            keys[n_bins] = key
            n_bins += (n_bins == 0) | (key != keys[max(n_bins - 1, 0)])
        if n_bins <= max_bins:
            return level, n_bins, keys[n_bins // 2]
        level += levels_to_drop(keys[:n_bins], max_bins) if level else 1
