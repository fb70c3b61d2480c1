"""The nested grid: a score's bin at each grain, and back.

The grain says how coarse bins are. At grain 0 a key is the score's bit pattern, ordered. From
grain 1 the binade [0.5, 1) is replaced by the 52 binades of 1 - p, so that scores piled against 1
are resolved as well as those near 0. Each further grain drops one bit, which joins neighbours.
Every bin is closed at its lower edge.
"""

import numpy as np

from rocstream.kernels.jit import Array, helper, kernel, recast, routine

_MAGNITUDE = 0x7FFF_FFFF_FFFF_FFFF
_HALF = 0x3FE0_0000_0000_0000
_ONE = 0x3FF0_0000_0000_0000
_INFINITY = 0x7FF0_0000_0000_0000
# What the mirror adds to the grain 1 key of a score from 1 up.
_SHIFT = 52 << 51


@helper
def bits(value: float) -> int:
    return recast(np.float64(value))  # type: ignore[no-any-return]


@helper
def from_bits(pattern: int) -> float:
    return recast(np.int64(pattern))  # type: ignore[no-any-return]


@helper
def shift_down(value: int, places: int) -> int:
    """A shift for what is not negative. Before AVX-512, vectors have no signed one."""
    return np.int64(np.uint64(value) >> np.uint64(places))  # type: ignore[return-value]


@helper
def exact_key(score: float) -> int:
    pattern = bits(score)
    return -(pattern & _MAGNITUDE) if pattern < 0 else pattern


@helper
def unit_key(score: float) -> int:
    """For a score in [0, 1), twice the key at grain 1. For 1, a key far above all of theirs."""
    score = np.float64(score)
    return 2 * _HALF - bits(1.0 - score) if score >= 0.5 else bits(score)


@helper
def fine_key(score: float) -> int:
    """The key at grain 1. Each branch is halved before its offset, or it would pass 64 bits."""
    plain = (exact_key(score) >> 1) + (_SHIFT if score >= 1.0 else 0)
    return unit_key(score) >> 1 if (score > 0.0) & (score < 1.0) else plain


@helper
def coarse_key(score: float, grain: int) -> int:
    """The key at a grain above 0."""
    key = fine_key(score)
    sign = -1 if key < 0 else 0
    return shift_down(key ^ sign, grain - 1) ^ sign


@helper
def key_at(score: float, grain: int) -> int:
    return coarse_key(score, grain) if grain else exact_key(score)


@helper
def _lowest_score(key: int) -> float:
    """The lowest score whose grain 1 key is at least `key`."""
    if key < 0:
        return -from_bits(2 * min(-key, _INFINITY >> 1))
    if key < _HALF >> 1:
        return from_bits(2 * key)
    if key >= (_ONE >> 1) + _SHIFT:
        return from_bits(2 * min(key - _SHIFT, _INFINITY >> 1))
    gap = from_bits(2 * (_HALF - key))
    return float(1.0 - np.floor(gap * 2.0**53) * 2.0**-53)


@kernel()
def bin_edges(keys: Array, grain: int) -> Array:
    """The lower and upper edge of each bin at a grain above 0."""
    edges = np.empty((2, len(keys)))
    for i in range(len(keys)):
        edges[0, i] = _lowest_score(max(keys[i] << (grain - 1), -_MAGNITUDE))
        last = (keys[i] << (grain - 1)) | ((1 << (grain - 1)) - 1)
        edges[1, i] = _lowest_score(min(last, _MAGNITUDE - 1) + 1)
    return edges


@routine
def count_distinct(keys: Array, shift: int) -> int:
    """How many of the ordered keys stay distinct without their last `shift` bits."""
    later, distinct = keys[1:], min(len(keys), 1)
    for i in range(len(later)):
        distinct += (keys[i] ^ later[i]) >> shift != 0
    return distinct


@routine
def bits_to_drop(keys: Array, max_bins: int) -> int:
    """The fewest bits to drop from ordered keys, for at most `max_bins` distinct ones to remain."""
    too_few, enough = -1, 63 if len(keys) > max_bins else 0
    while enough - too_few > 1:
        # Keys are usually at or near their grain already, so look there first.
        shift = too_few + 1 if too_few < 1 else (too_few + enough) // 2
        if count_distinct(keys, shift) <= max_bins:
            enough = shift
        else:
            too_few = shift
    return enough


@routine
def fit(scores: Array, grain: int, max_bins: int, keys: Array) -> tuple[int, int]:
    """Fill `keys` for sorted scores. Returns their grain, and the bits to drop for them to fit."""
    later, distinct = scores[1:], 1
    for i in range(len(later) if grain == 0 else 0):
        distinct += scores[i] != later[i]
    grain = 1 if distinct > max_bins else grain
    for i in range(len(scores)):
        keys[i] = key_at(scores[i], grain)
    return grain, bits_to_drop(keys, max_bins)


@kernel()
def fitting_grain(scores: Array, max_bins: int) -> tuple[int, int, int]:
    """The finest grain at which sorted scores fit, their bins there, and a key in their midst."""
    keys = np.empty(len(scores), np.int64)
    grain, shift = fit(scores, 0, max_bins, keys)
    # The middle of the distinct scores, since a heavy tie such as 0 may lie far from all else.
    sampled = keys[::64]
    middle, half = 0, count_distinct(sampled, 0) // 2
    while half:
        middle += 1
        half -= sampled[middle] != sampled[middle - 1]
    centre = sampled[middle] >> shift if len(sampled) else 0
    return grain + shift, count_distinct(keys, shift), centre


@kernel()
def fitting_shift(keys: Array, max_bins: int) -> tuple[int, int]:
    """The fewest bits to drop from ordered keys for them to fit, and their bins then."""
    shift = bits_to_drop(keys, max_bins)
    return shift, count_distinct(keys, shift)
