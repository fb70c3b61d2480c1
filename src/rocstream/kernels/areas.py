"""AUC and average precision, from bins with their bounds, or from sorted scores exactly."""

import math

import numpy as np

from rocstream.kernels.jit import Array, helper, kernel
from rocstream.kernels.layout import MASS, SCORE, SQUARES

# An area's noise is the root of the sum of the squares of its bins' errors.
AUC, AUC_LOW, AUC_HIGH, AUC_NOISE, AP, AP_LOW, AP_HIGH, AP_NOISE, AUC_VARIANCE = range(9)
# Then the largest share of the negatives and of the positives in a mixed bin, and in one with both.
HIDDEN = 9


@helper
def _log1p(x: float) -> float:
    # Most bins are small beside all that lies above them, where six terms are exact.
    if x < 2e-3:
        return x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5 - x * (1 / 6))))))
    return math.log1p(x)


@helper
def _mixed_precision(
    tp: float, fp: float, positive: float, negative: float, row: float
) -> tuple[float, float, float]:
    """What a mixed bin adds to the sum of precisions: on average over orders, at worst, at best.

    `tp` and `fp` lie above the bin, and `row` is the weight of a typical positive in it.
    """
    above, mass = tp + fp, positive + negative
    best = positive * (tp + positive) / (above + positive)
    if fp + negative == 0:
        return best, best, best
    worst = min(positive - (fp + negative) * _log1p(positive / (above + negative)), best)
    rate = (positive - row) / (mass - row) if mass > row else 1.0
    harmonic = _log1p(mass / (above + row / 2))
    mean = positive * (rate + (tp + row - rate * (above + row)) * harmonic / mass)
    return min(max(mean, worst), best), worst, best


@helper
def _add(total: float, lost: float, term: float) -> tuple[float, float]:
    """Kahan's summation: bounds must hold to 1e-12 over millions of bins."""
    updated = total + (term - lost)
    return updated, (updated - total) - (term - lost)


@kernel("errors")
def binned_areas(bins: Array, spans: Array, weighted: bool, errors: Array) -> Array:
    """Each histogram's AUC and AP with their bounds, DeLong's variance, and what bins hide.

    Unless it is empty, `errors` gets each unsure bin's part in the two half-widths.
    """
    results = np.empty((len(spans), HIDDEN + 4))
    squares = SQUARES if weighted else MASS
    for group in range(len(spans)):
        start, stop = spans[group, 0], spans[group, 1]
        negatives = positives = negative_squares = positive_squares = 0.0
        for i in range(stop - 1, start - 1, -1):
            negatives += bins[i, MASS]
            positives += bins[i, MASS + 1]
            negative_squares += bins[i, squares]
            positive_squares += bins[i, squares + 1]
        # A power of two changes no digit, and keeps products of extreme weights in range.
        unit = math.ldexp(1.0, -math.frexp(positives)[1])
        tp = fp = losing = unsure = ap = under = over = 0.0
        tp_lost = fp_lost = losing_lost = ap_lost = auc_noise = ap_noise = 0.0
        per_hit = 1 / (positives * unit)
        per_pair = per_hit / (negatives * unit) if negatives else 0.0
        for i in range(stop - 1, start - 1, -1):
            negative, positive = bins[i, MASS] * unit, bins[i, MASS + 1] * unit
            if positive > 0:
                losing, losing_lost = _add(losing, losing_lost, positive * (fp + negative / 2))
                if bins[i, SCORE] == bins[i, SCORE]:
                    gain = positive * (tp + positive) / (tp + fp + positive + negative)
                else:
                    row = min(bins[i, squares + 1] / bins[i, MASS + 1] * unit, positive)
                    gain, worst, best = _mixed_precision(tp, fp, positive, negative, row)
                    unsure += positive * negative / 2
                    under += gain - worst
                    over += best - gain
                    auc_error = positive * negative / 2 * per_pair
                    ap_error = (best - worst) / 2 * per_hit
                    auc_noise += auc_error * auc_error
                    ap_noise += ap_error * ap_error
                    if len(errors):
                        errors[i, 0], errors[i, 1] = auc_error, ap_error
                ap, ap_lost = _add(ap, ap_lost, gain)
            tp, tp_lost = _add(tp, tp_lost, positive)
            fp, fp_lost = _add(fp, fp_lost, negative)
        pairs = tp * fp
        auc, ap = min(max(1 - losing / pairs, 0.0), 1.0), min(ap / tp, 1.0)

        # A row's placement is the share of the other class that it is ranked rightly against.
        tpr = fpr = negative_spread = positive_spread = 0.0
        negative_hidden = positive_hidden = negative_shared = positive_shared = 0.0
        per_negative, per_positive = 1 / negatives, 1 / positives
        for i in range(stop - 1, start - 1, -1):
            negative, positive = bins[i, MASS] * per_negative, bins[i, MASS + 1] * per_positive
            negative_spread += bins[i, squares] * (tpr + positive / 2 - auc) ** 2
            positive_spread += bins[i, squares + 1] * (1 - fpr - negative / 2 - auc) ** 2
            if bins[i, SCORE] != bins[i, SCORE]:
                negative_hidden = negative if negative > negative_hidden else negative_hidden
                positive_hidden = positive if positive > positive_hidden else positive_hidden
                if negative > 0 and positive > 0:
                    negative_shared = max(negative_shared, negative)
                    positive_shared = max(positive_shared, positive)
            tpr += positive
            fpr += negative
        result = results[group]
        result[AUC_VARIANCE] = negative_spread / (
            negatives * negatives - negative_squares
        ) + positive_spread / (positives * positives - positive_squares)
        result[HIDDEN], result[HIDDEN + 1] = negative_hidden, positive_hidden
        result[HIDDEN + 2], result[HIDDEN + 3] = negative_shared, positive_shared
        result[AUC], result[AP] = auc, ap
        result[AUC_LOW], result[AUC_HIGH] = auc - unsure / pairs, auc + unsure / pairs
        result[AP_LOW], result[AP_HIGH] = ap - under / tp, ap + over / tp
        result[AUC_NOISE], result[AP_NOISE] = math.sqrt(auc_noise), math.sqrt(ap_noise)
    return results


@kernel()
def sorted_areas(
    negatives: Array,
    negative_tails: Array | None,
    positives: Array,
    positive_tails: Array | None,
    fp: float,
    tp: float,
) -> tuple[float, float]:
    """The weight of wrongly ordered pairs, and the sum of precisions, over sorted scores.

    `fp` and `tp` lie above these scores. With weights, a tail is the weight from each row up,
    and ends in a 0.
    """
    # First, without a branch, how many negatives lie below each positive.
    below = np.empty(len(positives) + 1, np.int64)
    i = j = 0
    while i < len(positives) and j + 16 <= len(negatives):
        ahead = 0
        for k in range(16):
            ahead += negatives[np.uint64(j + k)] < positives[np.uint64(i)]
        j += ahead
        below[np.uint64(i)] = j
        i += ahead < 16
    for rest in range(i, len(positives)):
        while j < len(negatives) and negatives[j] < positives[rest]:
            j += 1
        below[rest] = j

    losing = precisions = losing_lost = precisions_lost = 0.0
    first = 0
    while first < len(positives):
        score, last = positives[first], first + 1
        while last < len(positives) and positives[last] == score:
            last += 1
        reached = passed = below[first]
        while passed < len(negatives) and negatives[passed] == score:
            passed += 1
        if negative_tails is None or positive_tails is None:
            mass, hits = float(last - first), float(len(positives) - first)
            flagged, higher = float(len(negatives) - reached), float(len(negatives) - passed)
        else:
            mass, hits = positive_tails[first] - positive_tails[last], positive_tails[first]
            flagged, higher = negative_tails[reached], negative_tails[passed]
        losing, losing_lost = _add(losing, losing_lost, mass * (fp + (flagged + higher) / 2))
        precision = (tp + hits) / (tp + hits + fp + flagged)
        precisions, precisions_lost = _add(precisions, precisions_lost, mass * precision)
        first = last
    return losing, precisions


@kernel()
def upper_hull(x: Array, y: Array) -> Array:
    """The places of the corners of the upper convex hull of points that rise to the right."""
    corners = np.empty(len(x), np.int64)
    n = 0
    for i in range(len(x)):
        while n >= 2:
            a, b = corners[n - 2], corners[n - 1]
            if (x[b] - x[a]) * (y[i] - y[a]) < (y[b] - y[a]) * (x[i] - x[a]):
                break
            n -= 1
        corners[n] = i
        n += 1
    return corners[:n]
