"""Rows into a hash table of bins, most of them by way of a small counter.

Once a bin is known to be mixed, a row in it changes nothing but a count. Such a bin lends out two
16-bit counters, one a class, in a dense array that fits the cache. The bin is credited in advance
with all that they can take, each row counts its counter down, and `settle` takes back what is
left. A counter at zero, be it spent or never lent, sends the row to the table.
"""

import numpy as np

from rocstream.kernels.grid import bits, coarse_key, from_bits, key_at, shift_down, unit_key
from rocstream.kernels.jit import Array, helper, kernel, step
from rocstream.kernels.layout import KEY, MASS, SCORE, SQUARES, WEIGHTED_WIDTH

EMPTY = -(2**63)
# Counters cover a run of keys, of which the last stands for all the others, by sign and class.
COUNTERS_A_KEY = 4
# A block's route: straight to the table, or by counters, which cost less for scores in [0, 1].
BY_TABLE, BY_COUNTER, BY_UNIT_COUNTER = range(3)
_CREDIT = 0x7FFF
_GOLDEN = -0x61C8_8646_80B5_83EB


@helper
def _scramble(key: int) -> int:
    return ((key ^ (key >> 32)) * _GOLDEN) >> 32


@helper
def _first_probe(key: int, grain: int) -> int:
    # Neighbouring bins never collide at their own low bits. Raw scores need a real hash.
    return key if grain else _scramble(key)


@helper
def find_slot(slots: Array, key: int, grain: int, first: int, mask: int) -> int:
    """The slot that holds `key`, or else the empty one where it belongs, from `first` on."""
    slot = _first_probe(key, grain) & mask
    while True:
        held = bits(slots[np.uint64(first + slot), KEY])
        if held == key or held == EMPTY:  # noqa: SIM109
            break
        slot = (slot + (_scramble(~key) | 1)) & mask
    return np.uint64(first + slot)  # type: ignore[return-value]


@helper
def _place(key: int, first_key: int, n_keys: int) -> int:
    return np.int64(min(np.uint64(key - first_key), np.uint64(n_keys - 1)))  # type: ignore[return-value]


@helper
def _counter(key: int, first_key: int, n_keys: int) -> int:
    sign = -1 if key < 0 else 0
    return 2 * (_place(key ^ sign, first_key, n_keys) + (sign & n_keys))


@helper
def _has_counter(key: int, first_key: int, n_keys: int) -> bool:
    return 0 <= (key ^ (key >> 63)) - first_key < n_keys - 1


@step
def _count_down(
    scores: Array,
    classes: Array,
    grain: int,
    first_key: int,
    probabilities: bool,
    counters: Array,
    missed: Array,
) -> int:
    """Count the rows that have a live counter, and list the others in `missed`."""
    n_keys = len(counters) // COUNTERS_A_KEY
    if probabilities:  # half the arithmetic, and a score of 1 finds no counter
        for i in range(len(scores)):
            key = shift_down(unit_key(scores[i]), grain)
            missed[i] = 2 * _place(key, first_key, n_keys) + classes[i]
    else:
        for i in range(len(scores)):
            missed[i] = _counter(coarse_key(scores[i], grain), first_key, n_keys) + classes[i]
    n_missed = 0
    for i in range(len(scores)):
        counter = missed[i]
        counters[counter] = left = np.int16(counters[counter] - 1)
        if left < 0:
            counters[counter] = 0
            missed[np.uint64(n_missed)] = i
            n_missed += 1
    return n_missed


@helper
def _add_mass(
    slots: Array, slot: int, label: int, weights: Array | None, counts: Array | None, row: int
) -> None:
    mass = 1.0 if counts is None else counts[np.uint64(row)]
    if weights is not None:
        weight = weights[np.uint64(row)]
        mass *= weight
        slots[slot, SQUARES + label] += mass * weight
    slots[slot, MASS + label] += mass


@step
def count_block(
    scores: Array,
    classes: Array,
    weights: Array | None,
    counts: Array | None,
    given_keys: Array | None,
    start: int,
    grain: int,
    first_key: int,
    route: int,
    slots: Array,
    counters: Array,
    keys: Array,
    missed: Array,
) -> tuple[int, int]:
    """Add a block of rows, whose weights, counts and keys lie from `start` on.

    `given_keys` names each row's bin off the grid. Returns the number of new bins, and of
    the ties that took the slow way.
    """
    mask, n_keys = len(slots) - 1, len(counters) // COUNTERS_A_KEY
    if weights is None and counts is None and route != BY_TABLE:
        unit = route == BY_UNIT_COUNTER
        n_missed = _count_down(scores, classes, grain, first_key, unit, counters, missed)
    else:
        # Most rows find their bin at the first probe, and leave its score as it is.
        for i in range(len(scores)):
            keys[i] = key_at(scores[i], grain) if given_keys is None else given_keys[start + i]
            missed[i] = _first_probe(keys[i], grain) & mask
        n_missed = 0
        for i in range(len(scores)):
            slot = missed[i]
            if (bits(slots[slot, KEY]) == keys[i]) & (not abs(slots[slot, SCORE] - scores[i]) > 0):
                _add_mass(slots, slot, classes[i], weights, counts, start + i)
            else:
                missed[np.uint64(n_missed)] = i
                n_missed += 1
    opened = n_ties = 0
    for i in range(n_missed):
        row = missed[i]
        score = np.float64(scores[row]) + 0.0
        key = key_at(score, grain) if given_keys is None else int(given_keys[start + row])
        slot = find_slot(slots, key, grain, 0, mask)
        if bits(slots[slot, KEY]) == EMPTY:
            slots[slot, KEY], slots[slot, SCORE] = from_bits(key), score
            for column in range(MASS, SQUARES if weights is None else WEIGHTED_WIDTH):
                slots[slot, column] = 0.0
            opened += 1
        elif slots[slot, SCORE] == score:
            n_ties += 1
        else:
            slots[slot, SCORE] = np.nan
            if _has_counter(key, first_key, n_keys):
                for side in range(2):
                    counter = _counter(key, first_key, n_keys) + side
                    slots[slot, MASS + side] += _CREDIT - counters[counter]
                    counters[counter] = _CREDIT
        _add_mass(slots, slot, classes[row], weights, counts, start + row)
    return opened, n_ties


@kernel()
def settle(slots: Array, counters: Array, first_key: int, n_bins: int) -> Array:
    """The table's bins, in no order, less the credit that their counters have not used."""
    bins = np.empty((n_bins, min(slots.shape[1], WEIGHTED_WIDTH)))
    n, n_keys = 0, len(counters) // COUNTERS_A_KEY
    for slot in range(len(slots)):
        key = bits(slots[slot, KEY])
        if key != EMPTY:
            for column in range(bins.shape[1]):
                bins[n, column] = slots[slot, column]
            if n_keys:
                for side in range(2):
                    bins[n, MASS + side] -= counters[_counter(key, first_key, n_keys) + side]
            n += 1
    return bins


@kernel("slots")
def refill(bins: Array, old_grain: int, grain: int, slots: Array) -> int:
    """Clear a table and put bins in, at their own or a coarser grain. Returns the slots in use."""
    for slot in range(len(slots)):
        slots[slot, KEY] = from_bits(EMPTY)
    opened = 0
    for i in range(len(bins)):
        key = bits(bins[i, KEY])
        if grain != old_grain:
            key = key >> (grain - old_grain) if old_grain else key_at(bins[i, SCORE], grain)
        slot = find_slot(slots, key, grain, 0, len(slots) - 1)
        fresh = bits(slots[slot, KEY]) == EMPTY
        opened += fresh
        slots[slot, KEY], slots[slot, SCORE] = from_bits(key), bins[i, SCORE] if fresh else np.nan
        for column in range(MASS, bins.shape[1]):
            slots[slot, column] = bins[i, column] + (0.0 if fresh else slots[slot, column])
    return opened
