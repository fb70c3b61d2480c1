"""Classes, checks and selects rows."""

import numpy as np

from rocstream.kernels.jit import Array, helper, kernel, recast, step
from rocstream.kernels.layout import NEGATIVE, POSITIVE, UNLABELLED

_BLOCK = 16_384


@kernel("classes")
def classify(
    labels: Array, valid: Array | None, known: Array, classes: Array
) -> tuple[int, int, int]:
    """Match labels with the `known` negative, positive and ignored value, and count each kind."""
    negative, positive, ignored = known[0], known[1], known[2]
    n_negative = n_positive = n_unlabelled = 0
    for start in range(0, len(labels), _BLOCK):
        block, found = labels[start : start + _BLOCK], classes[start : start + _BLOCK]
        for i in range(len(block)):
            other = UNLABELLED if block[i] == ignored else 255
            found[i] = POSITIVE if block[i] == positive else (
                NEGATIVE if block[i] == negative else other
            )  # fmt: skip
        if valid is not None:
            present = valid[start : start + _BLOCK]
            for i in range(len(block)):
                found[i] = found[i] * present[i] + UNLABELLED * (1 - present[i])
        # Narrow counters keep more rows in a vector.
        negatives = positives = unlabelled = np.int16(0)
        for i in range(len(block)):
            negatives = np.int16(negatives + (found[i] == NEGATIVE))
            positives = np.int16(positives + (found[i] == POSITIVE))
            unlabelled = np.int16(unlabelled + (found[i] == UNLABELLED))
        n_negative += negatives  # type: ignore[assignment]
        n_positive += positives  # type: ignore[assignment]
        n_unlabelled += unlabelled  # type: ignore[assignment]
    return n_negative, n_positive, n_unlabelled


@kernel("out")
def select(values: Array, classes: Array, side: int, out: Array) -> Array:
    """The values of one class, in `out`, which needs one spare place."""
    n = 0
    for i in range(len(values)):
        out[np.uint64(n)] = values[i]
        n += classes[i] == side
    return out[:n]


@kernel()
def mark_used(codes: Array, n_codes: int) -> Array:
    """Which of the codes occur."""
    used = np.zeros(n_codes, np.bool_)
    for code in codes:
        used[np.uint64(code)] = True
    return used


@step
def block_extent(values: Array) -> tuple[float, float]:
    """The least and the greatest of some floats, of which one is NaN if any is."""
    # The minimum of their bit patterns vectorises, where that of floats cannot.
    low = high = _in_order(recast(values[0]))
    for i in range(len(values)):
        ordered = _in_order(recast(values[i]))
        low, high = ordered if ordered < low else low, ordered if ordered > high else high
    return recast(_in_order(low)) + 0.0, recast(_in_order(high)) + 0.0


@helper
def _in_order(pattern: int) -> int:
    """Flips the magnitude of a negative float's bits, and back."""
    kind = type(pattern)
    return kind(pattern ^ np.iinfo(kind).max) if pattern < 0 else pattern


@kernel()
def find_extent(values: Array) -> tuple[float, float]:
    return block_extent(values) if len(values) else (np.inf, -np.inf)


@step
def read_pair(labels: Array, pair: Array, classes: Array) -> bool:
    """Class labels by the negative and the positive value, and say whether all are one of them."""
    negative, positive, stray = pair[0], pair[1], False
    for i in range(len(labels)):
        classes[i] = labels[i] == positive
        stray |= (labels[i] != positive) & (labels[i] != negative)
    return not stray


@kernel("out_scores", "out_classes")
def stage(
    scores: Array, labels: Array, pair: Array, at: int, out_scores: Array, out_classes: Array
) -> bool:
    """Copy rows to `at` and on, and say whether all are fit to fold."""
    copies, missing = out_scores[at:], False
    for i in range(len(scores)):
        copies[i] = scores[i]
        missing |= scores[i] != scores[i]
    return read_pair(labels, pair, out_classes[at:]) and not missing
