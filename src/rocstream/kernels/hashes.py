"""Hashes of ids and rows. They are stored, so they are the same in every process and release."""

import numpy as np

from rocstream.kernels.jit import Array, helper, kernel, recast, step
from rocstream.kernels.layout import POSITIVE

_FEW = 256
_PLUS, _COMMA, _MINUS, _POINT, _ZERO, _NINE, _COLON = b"+,-.09:"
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


@helper
def _word(data: Array, start: int, length: int) -> np.uint64:
    """Up to eight bytes as one number. For eight, the compiler makes one load of it."""
    word = np.uint64(0)
    for k in range(length):
        word |= np.uint64(data[np.uint64(start) + np.uint64(k)]) << np.uint64(8 * k)
    return word


@helper
def _leading_number(data: Array, start: int, stop: int) -> tuple[int, int, np.uint64]:
    """Where the digits at the start of a text begin and end, and the number that they spell."""
    first = start + (stop - start > 1 and data[np.uint64(start)] == _MINUS)
    number, place = np.uint64(0), first
    while place < stop and _ZERO <= data[np.uint64(place)] <= _NINE:
        number = number * np.uint64(10) + np.uint64(data[np.uint64(place)] - _ZERO)
        place += 1
    return first, place, np.uint64(0) - number if first > start else number


@kernel()
def hash_texts(offsets: Array, data: Array) -> Array:
    """A text that spells an integer plainly has that integer's hash."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        start, stop = offsets[i], offsets[i + 1]
        first, end, value = _leading_number(data, start, stop)
        if not (
            end == stop and 0 < end - first < 20 and (data[first] != _ZERO or end - start == 1)
        ):
            value = _scrambled(np.uint64(stop - start))
            for place in range(start, stop - 8, 8):
                value = _scrambled(value ^ _word(data, place, 8))
            short = stop - start < 8
            value ^= _word(data, start, stop - start) if short else _word(data, stop - 8, 8)
            value = _scrambled(value)
        hashes[i] = _scrambled(value)
    return hashes


@kernel()
def find_floats_and_times(offsets: Array, data: Array) -> tuple[bool, bool]:
    """Whether any text starts as 7.0, 7,0 and 1e+05 do, and any as a date with a time does."""
    floats = times = False
    for i in range(len(offsets) - 1):
        first, end, _ = _leading_number(data, offsets[i], offsets[i + 1])
        if first < end < offsets[i + 1] - 1:
            floats |= data[end] == _POINT or data[end] == _COMMA or data[end + 1] == _PLUS
            times |= end - first == 4 and offsets[i + 1] - first > 13 and data[first + 13] == _COLON
    return floats, times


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
