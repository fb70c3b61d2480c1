"""Places scores among many sorted cuts (thresholds or fixed edges), mostly without a search."""

import numpy as np

from rocstream.kernels.jit import Array, helper, kernel

_BLOCK = 1024
_FAR = 1e300


@helper
def _span(cuts: Array, n_buckets: int) -> tuple[float, float, float]:
    low = min(max(np.float64(cuts[0]), -_FAR), _FAR)
    high = min(max(np.float64(cuts[-1]), -_FAR), _FAR)
    return low, high, (n_buckets - 3) / max(high - low, 1 / _FAR)


@helper
def _bucket(value: float, low: float, high: float, scale: float) -> int:
    # The first and the last bucket hold no cut, so that what lies beyond all needs no search.
    passed = np.int32(value >= low) + np.int32(value > high)
    value = value if value > low else low
    value = value if value < high else high
    return np.int32((value - low) * scale) + passed  # type: ignore[return-value]


@kernel()
def build_guide(cuts: Array, n_buckets: int) -> Array:
    """For each of `n_buckets` even buckets over the cuts, how many cuts lie in earlier ones."""
    low, high, scale = _span(cuts, n_buckets)
    guide = np.empty(n_buckets + 1, np.uint32)
    below = 0
    for bucket in range(n_buckets + 1):
        while below < len(cuts) and _bucket(np.float64(cuts[below]), low, high, scale) < bucket:
            below += 1
        guide[bucket] = below
    return guide


@kernel()
def locate(scores: Array, cuts: Array, guide: Array) -> Array:
    """How many cuts each score reaches."""
    low, high, scale = _span(cuts, len(guide) - 1)
    reached = np.empty(len(scores), np.uint32)
    ends = guide[1:]
    for start in range(0, len(scores), _BLOCK):
        block, found = scores[start : start + _BLOCK], reached[start : start + _BLOCK]
        for i in range(len(block)):
            found[i] = _bucket(np.float64(block[i]), low, high, scale)
        for i in range(len(block)):
            first = np.int64(guide[found[i]])
            left = ends[found[i]] - first
            while left:
                half = left >> 1
                first += (left - half) * (block[i] >= cuts[np.uint64(first + half)])
                left = half
            found[i] = first
    return reached
