"""Walks each query's ranking from the top, for its AUC, reciprocal rank and NDCG.

The last two are averaged over the orders of a tie. A row's mark is twice its bucket's id, plus its
class.
"""

import math

import numpy as np

from rocstream.kernels.grid import exact_key
from rocstream.kernels.jit import Array, helper, kernel
from rocstream.kernels.layout import (
    BY_POSITIVES,
    BY_ROWS,
    EQUALLY,
    MAX_K,
    N_QUERIES,
    N_RANKED,
    N_SPLIT,
    N_TWO_CLASS,
    N_UNEVEN,
    NDCG,
    RANKED_WEIGHT,
    RECIPROCAL_RANK,
)

# A walk so far: the rows and the positives among them, each class's weight, the weight of the
# wrongly ordered pairs, the two ranking sums, and the least and the most weight of a row.
_ROWS, _HITS, _NEGATIVE, _POSITIVE, _LOSING, _RECIPROCAL, _DCG, _LEAST, _MOST, _GAINS = range(10)
WALK_WIDTH = _GAINS + MAX_K  # then the chance of a positive at each of the first ranks
_DISCOUNTS = 1 / np.log2(np.arange(1024) + 2)
_IDEAL = np.append(0, _DISCOUNTS.cumsum())
_OVER_IDEAL = 1 / _IDEAL[1:]
# This far into one tie, which only counts reach, ranks are taken in strides.
_STRIDE_FROM = 2.0**20


@helper
def _discounts(above: float, n: float) -> float:
    """The sum of the discounts of `n` ranks."""
    if above + n < len(_IDEAL):
        return float(_IDEAL[np.uint64(above + n)] - _IDEAL[np.uint64(above)])
    total = done = 0.0
    while done < n:
        stride = min(1 + np.floor(done / _STRIDE_FROM), n - done)
        total += stride / math.log2(above + done + (stride + 3) / 2)
        done += stride
    return total


@helper
def _reciprocal_rank(above: float, n: float, hits: float) -> float:
    """The mean reciprocal rank of the first positive in a tie."""
    total, done, none_yet = 0.0, 0.0, 1.0
    while done <= n - hits and none_yet > 1e-18:
        stride = min(1 + np.floor(done / _STRIDE_FROM), n - hits - done + 1)
        chance = hits / (n - done - (stride - 1) / 2)
        if stride > 1:
            chance = -math.expm1(stride * math.log1p(-chance))
        total += none_yet * chance / (above + done + (stride + 1) / 2)
        none_yet, done = none_yet * (1 - chance), done + stride
    return total


@helper
def _take_ties(walk: Array, ties: Array, n_ties: int) -> None:
    """Those that hold positives: each one's rows above, its rows and its positives."""
    if n_ties and not walk[_HITS]:
        walk[_RECIPROCAL] = _reciprocal_rank(ties[0, 0], ties[0, 1], ties[0, 2])
    gains, all_hits, dcg = walk[_GAINS:], 0.0, 0.0
    for i in range(n_ties):
        above, n, hits = ties[i, 0], ties[i, 1], ties[i, 2]
        all_hits += hits
        if n == 1 and above < MAX_K:
            gains[np.uint32(above)] = 1.0
            dcg += _DISCOUNTS[np.uint32(above)]
        else:
            gains[int(min(above, MAX_K)) : int(min(above + n, MAX_K))] = hits / n
            dcg += hits / n * _discounts(above, n)
    walk[_HITS] += all_hits
    walk[_DCG] += dcg


@helper
def _add_ranked(walk: Array, sums: Array) -> None:
    weight, hits, depth = walk[_MOST], walk[_HITS], int(min(walk[_ROWS], MAX_K))
    sums[N_RANKED] += 1
    sums[N_UNEVEN] += walk[_LEAST] < weight * (1 - 1e-9)
    sums[RANKED_WEIGHT] += weight
    sums[RECIPROCAL_RANK] += weight * walk[_RECIPROCAL]
    sums[NDCG] += weight * walk[_DCG] / _discounts(0.0, hits)
    gains, at_k, dcg, ndcg = walk[_GAINS:], sums[NDCG + 1 :], 0.0, 0.0
    least = _OVER_IDEAL[np.uint32(min(hits, MAX_K) - 1)]
    for k in range(depth):
        dcg += gains[k] * _DISCOUNTS[k]
        ndcg = weight * dcg * max(_OVER_IDEAL[k], least)
        at_k[k] += ndcg
        gains[k] = 0.0
    beyond = at_k[depth:]
    for k in range(len(beyond)):
        beyond[k] += ndcg


@helper
def _close(walk: Array, sums: Array) -> None:
    negative, positive = walk[_NEGATIVE], walk[_POSITIVE]
    sums[N_QUERIES] += 1
    if positive:
        _add_ranked(walk, sums)
    if positive and negative:
        auc = 1 - walk[_LOSING] / negative / positive
        sums[N_TWO_CLASS] += 1
        for column, weight in (
            (BY_ROWS, negative + positive),
            (EQUALLY, 1.0),
            (BY_POSITIVES, positive),
        ):
            sums[column] += weight
            sums[column + 1] += weight * auc
    for column in range(_GAINS):
        walk[column] = 0.0


@kernel()
def falling_keys(scores: Array, row_bits: int) -> Array:
    """Integers that rise as the scores fall, with each one's row in place of their lowest bits."""
    keys = np.empty(len(scores), np.int64)
    for i in range(len(scores)):
        keys[i] = -exact_key(scores[i]) >> row_bits << row_bits | i
    return keys


@kernel("walk", "sums")
def walk_queries(
    scores: Array,
    marks: Array,
    weights: Array | None,
    counts: Array | None,
    order: Array,
    starts: Array,
    places: Array,
    walk: Array,
    sums: Array,
) -> None:
    """Add each query, whose rows lie in `order` from the top down, to its lowest bucket's sums.

    `places` has each bucket's row of `sums`. Where there are none, `walk` is left open, and the
    next call goes on with the same query.
    """
    ties = np.empty((len(order) + 1, 3))
    for query in range(len(starts) - 1):
        first, stop = np.uint64(starts[query]), np.uint64(starts[query + 1])
        above, negative_above, all_positive = walk[_ROWS], walk[_NEGATIVE], walk[_POSITIVE]
        least, most, losing = walk[_LEAST] if above else np.inf, walk[_MOST], walk[_LOSING]
        lowest = highest = marks[order[first]]
        n = hits = negative = positive = 0.0
        n_ties = np.uint64(0)
        for i in range(first, stop):
            row = order[i]
            side = np.float64(marks[row] & 1)
            lowest, highest = min(lowest, marks[row]), max(highest, marks[row])
            copies = 1.0 if counts is None else np.rint(counts[row])
            weight = 1.0 if weights is None else weights[row]
            mass = weight if counts is None else weight * counts[row]
            least, most = min(least, weight), max(most, weight)
            n, hits = n + copies, hits + side * copies
            negative, positive = negative + (1 - side) * mass, positive + side * mass
            following = np.uint64(i) + np.uint64(1)
            if following == stop or scores[order[following]] != scores[row]:
                # A branch on the class would be guessed wrong half the time.
                ties[n_ties, 0], ties[n_ties, 1], ties[n_ties, 2] = above, n, hits
                n_ties += np.uint64(hits > 0)
                losing += positive * (negative_above + negative / 2)
                above, negative_above = above + n, negative_above + negative
                all_positive += positive
                n = hits = negative = positive = 0.0
        _take_ties(walk, ties, np.int64(n_ties))  # type: ignore[arg-type]
        walk[_ROWS], walk[_NEGATIVE], walk[_POSITIVE] = above, negative_above, all_positive
        walk[_LEAST], walk[_MOST], walk[_LOSING] = least, most, losing
        if len(places):
            sums[places[lowest >> 1], N_SPLIT] += lowest >> 1 != highest >> 1
            _close(walk, sums[places[lowest >> 1]])
