"""Sorts rows into classes and groups."""

import numpy as np

from rocstream.kernels.jit import Array, kernel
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
                found[i] = found[i] if present[i] else UNLABELLED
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
def select(values: Array, classes: Array, first: int, last: int, out: Array) -> int:
    """Copy the values whose class is from `first` to `last`. `out` needs one spare place."""
    n = 0
    for i in range(len(values)):
        out[np.uint64(n)] = values[i]
        n += (first <= classes[i]) & (classes[i] <= last)
    return n


@kernel("sizes")
def number_segments(codes: Array, groups: Array, classes: Array, sizes: Array) -> Array:
    """Each row's segment, two a group and one a class, counted into `sizes`."""
    segments = np.empty(len(codes), np.uint32)
    for i in range(len(codes)):
        segments[i] = 2 * groups[np.uint64(codes[i])] + classes[i]
        sizes[segments[i]] += 1
    return segments


@kernel("cursors", "out")
def scatter(values: Array, segments: Array, cursors: Array, out: Array) -> None:
    """Append each value to its segment of `out`."""
    for i in range(len(values)):
        out[np.uint64(cursors[segments[i]])] = values[i]
        cursors[segments[i]] += 1


@kernel()
def mark_used(codes: Array, n_codes: int) -> Array:
    """Which of the codes occur."""
    used = np.zeros(n_codes, np.bool_)
    for code in codes:
        used[np.uint64(code)] = True
    return used


@kernel()
def has_nan(values: Array) -> bool:
    found = False
    for i in range(len(values)):
        found |= values[i] != values[i]
    return found


@kernel()
def is_positive_and_finite(values: Array) -> bool:
    fine = True
    for i in range(len(values)):
        fine &= (values[i] > 0) & (values[i] < np.inf)
    return fine
