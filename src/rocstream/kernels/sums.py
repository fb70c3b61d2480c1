"""The exact part of the state: row counts, both losses, and the confusion counts."""

import math

import numpy as np

from rocstream.kernels.grid import bits, from_bits
from rocstream.kernels.jit import Array, helper, kernel, routine, step
from rocstream.kernels.layout import (
    BLOCK,
    BRIER_SUM,
    CLIPPED,
    LOG_LOSS_SUM,
    NEGATIVE,
    POSITIVE,
    PROBABILITY_SUM,
    SCORE_SUM,
    STRATA,
    STRATUM_WIDTH,
)

EPSILON = 2.0**-52
_SQRT_HALF = 0x3FE6_A09E_667F_3BCD
_LN2 = math.log(2)
# ln 2 in two parts, of which the first has few enough bits to multiply exactly.
_LN2_HIGH = 0.693145751953125
_LN2_LOW = 1.42860682030941723212e-06
_ROUNDER = 1.5 * 2.0**52 + 1023
_ATANH_SERIES = np.array([2 / k for k in range(19, 0, -2)])
_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(12, -1, -1)])


@helper
def _log(x: float) -> float:
    """The logarithm of a normal, positive number. Unlike libm's, it vectorises."""
    exponent = (bits(x) - _SQRT_HALF) >> 52
    mantissa = from_bits(bits(x) - (exponent << 52))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square, series = s * s, 0.0
    for k in range(len(_ATANH_SERIES)):
        series = series * square + _ATANH_SERIES[k]
    return s * series + np.float64(np.int32(exponent)) * _LN2


@helper
def _exp(x: float) -> float:
    """The exponential of a number at or below 0. Unlike libm's, it vectorises."""
    bounded = x if x > -708.0 else -708.0
    # Adding so large a number rounds to a whole one, which then stands in the low bits.
    biased = bounded * (1 / _LN2) + _ROUNDER
    power = biased - _ROUNDER
    rest = bounded - power * _LN2_HIGH - power * _LN2_LOW
    series = 0.0
    for k in range(len(_EXP_SERIES)):
        series = series * rest + _EXP_SERIES[k]
    return series * from_bits(bits(biased) << 52) if x > -708.0 else 0.0


@helper
def probability_losses(score: float, label: int) -> tuple[float, float, bool]:
    """A probability's log-loss, its distance from the label, and whether it was clipped."""
    right = score if label else 1.0 - score
    clipped = right < EPSILON
    return -_log(EPSILON if clipped else right), 1.0 - score if label else score, clipped


@helper
def logit_losses(score: float, label: int) -> tuple[float, float, float]:
    """A logit's log-loss, its probability's distance from the label, and that probability."""
    small = _exp(-abs(score))
    total = 1.0 + small
    large = 1.0 / total
    against = -score if label else score
    # The middle term is what rounding `total` lost, which makes the last two a log1p.
    loss = (against if against > 0 else 0.0) + (small - (total - 1.0)) * large + _log(total)
    return loss, large if against > 0 else small * large, large if score > 0 else small * large


@step
def _add_losses_by_product(scores: Array, classes: Array, sums: Array) -> bool:
    """Take one logarithm for a whole block. Adds nothing, and says so, if that is not exact."""
    product, brier, total, lowest = 1.0, 0.0, 0.0, bits(1.0)
    for i in range(len(scores)):
        score = np.float64(scores[i])
        right, wrong = (score, 1.0 - score) if classes[i] else (1.0 - score, score)
        product *= right
        brier += wrong * wrong
        total += score
        lowest = min(lowest, bits(right))
    if from_bits(lowest) < 0:  # no probabilities, so the losses will not be read
        product = 1.0
    elif from_bits(lowest) < EPSILON or product < 1e-307:
        return False
    sums[LOG_LOSS_SUM] -= math.log(product)
    sums[BRIER_SUM] += brier
    sums[SCORE_SUM] += total
    sums[PROBABILITY_SUM] += total
    return True


@step
def _add_losses(
    scores: Array, classes: Array, mass: Array, copies: Array, logits: bool | None, sums: Array
) -> None:
    log_loss = brier = total = probabilities = clipped = 0.0
    for i in range(len(scores)):
        score = np.float64(scores[i])
        if logits is None:
            loss, wrong, was_clipped = probability_losses(score, classes[i])
            clipped += copies[i] if was_clipped else 0.0
        else:
            loss, wrong, probability = logit_losses(score, classes[i])
            probabilities += mass[i] * probability
        log_loss += mass[i] * loss
        brier += mass[i] * wrong * wrong
        total += mass[i] * score
    sums[LOG_LOSS_SUM] += log_loss
    sums[BRIER_SUM] += brier
    sums[SCORE_SUM] += total
    sums[PROBABILITY_SUM] += total if logits is None else probabilities
    sums[CLIPPED] += clipped


@helper
def _count_flagged(scores: Array, classes: Array, threshold: float) -> tuple[int, int]:
    # Both counts share a 32-bit lane, which keeps as many rows in a vector as the scores allow.
    both = np.int32(0)
    for i in range(len(scores)):
        # A product, not a choice: without AVX-512 a load under a condition does not vectorise.
        both = np.int32(both + (scores[i] >= threshold) * (1 + 0xFFFF * classes[i]))
    return both & 0xFFFF, both >> 16  # type: ignore[return-value]


@step
def _count_strata(scores: Array, classes: Array, thresholds: Array, sums: Array) -> None:
    """Count every row in the lowest stratum, then move it up past each threshold it reaches."""
    positives = np.int16(0)
    for i in range(len(classes)):
        positives = np.int16(positives + classes[i])
    for first in (NEGATIVE, STRATA):
        sums[first] += len(classes) - positives
        sums[first + 1] += positives
    for j in range(len(thresholds)):
        flagged = _count_flagged(scores, classes, thresholds[j])
        for side in range(2):
            sums[STRATA + STRATUM_WIDTH * j + side] -= flagged[side]
            sums[STRATA + STRATUM_WIDTH * (j + 1) + side] += flagged[side]


@step
def _weigh_strata(
    scores: Array, classes: Array, mass: Array, weight: Array, thresholds: Array, sums: Array
) -> None:
    """Sum each stratum by itself: a difference would lose small weights beside large ones."""
    for j in range(len(thresholds) + 1):
        low = np.float64(thresholds[j - 1]) if j else -np.inf
        high = np.float64(thresholds[j]) if j < len(thresholds) else np.nan
        negative = positive = negative_squares = positive_squares = 0.0
        for i in range(len(scores)):
            inside = mass[i] if (scores[i] >= low) != (scores[i] >= high) else 0.0
            no, yes = (0.0, inside) if classes[i] else (inside, 0.0)
            negative += no
            positive += yes
            negative_squares += no * weight[i]
            positive_squares += yes * weight[i]
        for column, value in enumerate((negative, positive, negative_squares, positive_squares)):
            sums[STRATA + STRATUM_WIDTH * j + column] += value


@step
def _count_rows(classes: Array, copies: Array, sums: Array) -> None:
    rows = positives = 0.0
    for i in range(len(classes)):
        rows += copies[i]
        positives += copies[i] if classes[i] else 0.0
    sums[NEGATIVE] += rows - positives
    sums[POSITIVE] += positives


@routine
def scratch_for_sums() -> Array:
    """A block of ones, and room for a block of products."""
    scratch = np.empty((2, BLOCK))
    for i in range(BLOCK):
        scratch[0, i] = 1.0
    return scratch


@step
def sum_block(
    scores: Array,
    classes: Array,
    weights: Array | None,
    counts: Array | None,
    strata: Array | None,
    start: int,
    thresholds: Array,
    logits: bool | None,
    scratch: Array,
    sums: Array,
) -> None:
    """Add a block of rows, whose weights, counts and strata lie from `start` on.

    `strata` gives each row's place among the thresholds where they are too many to compare with.
    Sums of squares are kept only where there are `weights`.
    """
    copies = scratch[0] if counts is None else counts[start:]
    weight = scratch[0] if weights is None else weights[start:]
    mass = copies if weights is None else weight
    if weights is not None and counts is not None:
        for i in range(len(scores)):
            scratch[1, i] = copies[i] * weight[i]
        mass = scratch[1]
    plain = weights is None and counts is None
    if not (plain and logits is None and _add_losses_by_product(scores, classes, sums)):
        _add_losses(scores, classes, mass, copies, logits, sums)
    if strata is not None:
        _count_rows(classes, copies, sums)
        located = strata[start:]
        for i in range(len(scores)):
            stratum = np.uint64(STRATA + STRATUM_WIDTH * located[i] + classes[i])
            sums[stratum] += mass[i]
            if weights is not None:
                sums[stratum + np.uint64(2)] += mass[i] * weight[i]
    elif weights is None and counts is None:
        _count_strata(scores, classes, thresholds, sums)
    else:
        _count_rows(classes, copies, sums)
        _weigh_strata(scores, classes, mass, weight, thresholds, sums)


@kernel("sums")
def add_sums(
    scores: Array,
    classes: Array,
    weights: Array | None,
    counts: Array | None,
    offsets: Array,
    strata: Array | None,
    thresholds: Array,
    logits: bool | None,
    sums: Array,
) -> None:
    """Add the rows between each pair of `offsets` to that group's row of `sums`."""
    scratch = scratch_for_sums()
    for group in range(len(offsets) - 1):
        for start in range(offsets[group], offsets[group + 1], BLOCK):
            stop = min(start + BLOCK, offsets[group + 1])
            sum_block(
                scores[start:stop], classes[start:stop], weights, counts, strata, start,
                thresholds, logits, scratch, sums[group],
            )  # fmt: skip
