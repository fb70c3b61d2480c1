"""Hashes of ids and rows. They are stored, so they are the same in every process and release."""

import numpy as np

from rocstream.kernels.jit import Array, helper, kernel, recast, step
from rocstream.kernels.layout import POSITIVE

_FEW = 256
_MINUS, _ZERO = ord("-"), ord("0")
_ODD = np.uint64(0x9E3779B97F4A7C15)


@helper
def _scrambled(value: np.uint64) -> np.uint64:
    value = (value ^ value >> np.uint64(32)) * _ODD
    value = (value ^ value >> np.uint64(29)) * _ODD
    return value ^ value >> np.uint64(32)


@helper
def _scrambled_32(value: np.uint32) -> np.uint32:
    """Narrow, so that a vector holds twice as many. The constants are MurmurHash3's."""
    value = np.uint32((value ^ value >> np.uint32(16)) * np.uint32(0x85EBCA6B))
    value = np.uint32((value ^ value >> np.uint32(13)) * np.uint32(0xC2B2AE35))
    return np.uint32(value ^ value >> np.uint32(16))


@step
def _add_totals(hashes: Array, labels: Array, codes: Array, totals: Array) -> None:
    plain, weighted, others = np.uint32(0), np.uint32(0), np.int32(0)
    for i in range(len(hashes)):
        plain = np.uint32(plain + hashes[i])
        weighted = np.uint32(weighted + hashes[i] * np.uint32(labels[i]))
        others = np.int32(others | (codes[i] ^ codes[0]))
    if not others:  # as for rows in order
        totals[codes[0], 0] += len(hashes)
        totals[codes[0], 1] += plain
        totals[codes[0], 2] += weighted
    for i in range(len(hashes) if others else 0):
        group = np.uint32(codes[i])
        totals[group, 0] += 1
        totals[group, 1] += hashes[i]
        totals[group, 2] += np.int64(hashes[i]) * labels[i]


@kernel()
def hash_integers(values: Array) -> Array:
    hashes = np.empty(len(values), np.uint64)
    for i in range(len(values)):
        hashes[i] = _scrambled(np.uint64(values[i]))
    return hashes


@kernel()
def hash_texts(offsets: Array, data: Array) -> Array:
    """A text that spells an integer plainly has that integer's hash."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        start, stop = offsets[i], offsets[i + 1]
        first = start + (stop - start > 1 and data[start] == _MINUS)
        whole = 0 < stop - first < 20 and (data[first] != _ZERO or stop - start == 1)
        number, mixed = np.uint64(0), np.uint64(stop - start)
        for place in range(start, stop):
            digit = np.uint64(data[place] - _ZERO)
            mixed = (mixed ^ np.uint64(data[place])) * _ODD
            mixed ^= mixed >> np.uint64(32)
            if place >= first:
                whole &= digit < np.uint64(10)
                number = number * np.uint64(10) + digit
        number = np.uint64(0) - number if first > start else number
        hashes[i] = _scrambled(number if whole else mixed)
    return hashes


@kernel("hashes")
def move_low_to_front(hashes: Array, limit: int) -> int:
    """Those below a limit that few are below, and how many they are."""
    n = 0
    for start in range(0, len(hashes), _FEW):
        block, lowest = hashes[start : start + _FEW], np.uint32(limit)
        for i in range(len(block)):
            lowest = min(lowest, block[i])
        for i in range(len(block) if lowest < limit else 0):
            hashes[np.uint64(n)] = value = block[i]
            n += value < limit
    return n


@kernel("hashes", "totals")
def hash_rows(
    scores: Array,
    marks: Array | None,
    labels: Array,
    codes: Array | None,
    salts: Array,
    hashes: Array,
    totals: Array,
) -> int:
    """Hash each row's score, its mark and its group's salt, and count the rows with a label.

    A group's totals gain its rows, the sum of their hashes, and that sum weighted by their labels.
    Scores are hashed as float32, which a change of format leaves alone.
    """
    salt, plain, weighted, n_labelled = salts[0], np.uint32(0), np.uint32(0), np.uint32(0)
    for i in range(len(scores)):
        value = np.uint32(recast(np.float32(scores[i]) + np.float32(0)))
        if marks is not None:
            value = np.uint32(value + marks[i])
        if codes is not None:
            salt = salts[np.uint32(codes[i])]
        hashes[i] = value = _scrambled_32(np.uint32(value + salt))
        plain = np.uint32(plain + value)
        weighted = np.uint32(weighted + value * np.uint32(labels[i]))
        n_labelled = np.uint32(n_labelled + (labels[i] <= POSITIVE))
    if codes is None:
        totals[0, 0] += len(scores)
        totals[0, 1] += plain
        totals[0, 2] += weighted
    else:
        for start in range(0, len(scores), _FEW):
            stop = start + _FEW
            _add_totals(hashes[start:stop], labels[start:stop], codes[start:stop], totals)
    return int(n_labelled)
