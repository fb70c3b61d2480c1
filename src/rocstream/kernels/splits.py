"""Cuts bins into cells: a score's cell, and the scores that a cell spans.

Half of a bin's keys lie evenly over it. The others crowd toward its two ends on a logarithmic
scale, as scores do that pile against a limit. Dropping low bits joins neighbouring cells.
"""

import math

import numpy as np

from rocstream.kernels.grid import bits, exact_key, from_bits
from rocstream.kernels.jit import Array, helper, kernel, step

# A split is a row of int64: its group, the exact keys of its lowest and its highest score, that of
# its cells from which the others are counted, and the bits of the two scales' factors.
GROUP, LOWEST, HIGHEST, ORIGIN, EVEN, LOGARITHMIC, _WIDTH = range(7)
# Of the keys, for each end. It is no simple fraction, or their low bits would repeat and collide.
_LOG_SHARE = math.pi / 13
_BLOCK = 256


@helper
def _log(distance: int) -> float:
    """Rises by 2**52 as the distance doubles."""
    return float(bits(float(distance + 1)) - bits(1.0))


@step
def _gather(splits: Array, owners: Array, own: Array) -> None:
    """Give each of a block's rows a column with its split, so that their arithmetic vectorises."""
    for j in range(len(owners)):
        for field in range(LOWEST, _WIDTH):
            own[field, j] = splits[owners[j], field]


@helper
def _cell(place: int, own: Array, j: int) -> int:
    # Each term is rounded alone, so that all processors agree and the sum never falls.
    above, below = place - own[LOWEST, j], own[HIGHEST, j] - place
    even, logarithmic = from_bits(own[EVEN, j]), from_bits(own[LOGARITHMIC, j])
    spread = int(_log(above) * logarithmic) - int(_log(below) * logarithmic)
    return own[ORIGIN, j] + int(above * even) + spread  # type: ignore[no-any-return]


@helper
def _score(place: int) -> float:
    return -from_bits(-place) if place < 0 else from_bits(place)


@kernel()
def lay_out(groups: Array, lowest: Array, highest: Array, starts: Array) -> Array:
    """The splits of bins whose keys lie between `starts`, after one that holds no row."""
    splits = np.empty((len(groups) + 1, _WIDTH), np.int64)
    for field in range(_WIDTH):
        splits[0, field] = -(2**63)
    for i in range(len(groups)):
        split, n_keys = splits[i + 1], starts[i + 1] - starts[i]
        split[GROUP] = groups[i]
        split[LOWEST], split[HIGHEST] = exact_key(lowest[i]), exact_key(highest[i])
        width = split[HIGHEST] - split[LOWEST]
        logarithmic = _LOG_SHARE * n_keys / _log(width + 1)
        split[EVEN], split[LOGARITHMIC] = bits(0.5 * n_keys / (width + 1)), bits(logarithmic)
        split[ORIGIN] = starts[i] + int(_log(width) * logarithmic)
    return splits


@kernel()
def rows_inside(scores: Array, groups: Array | None, candidates: Array, splits: Array) -> Array:
    """The places of the rows that lie in their candidate: the last split that they reach."""
    inside, n = np.empty(len(scores) + 1, np.int64), 0
    for row in range(len(scores)):
        i = candidates[row]
        own = True if groups is None else splits[i, GROUP] == groups[row]
        inside[np.uint64(n)] = row
        n += own & (exact_key(scores[row]) <= splits[i, HIGHEST])
    return inside[:n]


@kernel()
def cell_keys(scores: Array, owners: Array, splits: Array, shift: int) -> Array:
    keys, own = np.empty(len(scores), np.int64), np.empty((_WIDTH, _BLOCK), np.int64)
    for start in range(0, len(scores), _BLOCK):
        block, found = scores[start : start + _BLOCK], keys[start : start + _BLOCK]
        _gather(splits, owners[start : start + _BLOCK], own)
        for j in range(len(block)):
            found[j] = _cell(exact_key(block[j]), own, j) >> shift
    return keys


@kernel()
def lowest_scores(keys: Array, owners: Array, splits: Array) -> Array:
    """In each owning split, the lowest score whose key is at least this, or else the next above."""
    found, short = np.empty(len(keys)), np.empty(_BLOCK, np.int64)
    own = np.empty((_WIDTH, _BLOCK), np.int64)
    for start in range(0, len(keys), _BLOCK):
        wanted, stride = keys[start : start + _BLOCK], 1
        _gather(splits, owners[start : start + _BLOCK], own)
        for j in range(len(wanted)):
            short[j] = own[LOWEST, j] - 1
            while stride <= (own[HIGHEST, j] - short[j]) >> 1:
                stride <<= 1
        while stride:  # a bisection of the whole block in step
            for j in range(len(wanted)):
                probe = short[j] + min(stride, own[HIGHEST, j] - short[j])
                short[j] = probe if _cell(probe, own, j) < wanted[j] else short[j]
            stride >>= 1
        for j in range(len(wanted)):
            found[start + j] = _score(min(short[j] + 1, bits(np.inf)))
    return found
