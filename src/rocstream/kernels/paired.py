"""The second pass of a comparison: how differently each row moves two models' measures."""

import numpy as np

from rocstream.kernels.grid import bits, from_bits, key_at
from rocstream.kernels.jit import Array, kernel, step
from rocstream.kernels.layout import KEY
from rocstream.kernels.sums import logit_losses, probability_losses
from rocstream.kernels.table import EMPTY, find_slot

# A model's table has a region for each group: its first slot, its mask, and the group's grain.
# A slot is half a cache line of float32. After a bin's key, which takes two, come the influence of
# a negative and of a positive on AUC and on AP, and the cell that the bin is pooled to.
AUC_INFLUENCE, AP_INFLUENCE, CELL, SLOT_WIDTH = 2, 4, 6, 8
# A row's terms: those two influences, and from MEANS on what it adds to the sums from SCORE_SUM on.
MEANS, N_TERMS = 2, 6
_BLOCK = 512


@kernel("slots")
def fill_regions(entries: Array, offsets: Array, regions: Array, slots: Array) -> None:
    tags, keys = slots.view(np.float64), entries.view(np.float64)
    for slot in range(len(slots)):
        tags[slot, KEY] = from_bits(EMPTY)
    for group in range(len(regions)):
        first, mask, grain = regions[group, 0], regions[group, 1], regions[group, 2]
        for i in range(offsets[group], offsets[group + 1]):
            slot = find_slot(tags, bits(keys[i, KEY]), grain, first, mask)
            for column in range(tags.shape[1]):
                tags[slot, column] = keys[i, column]


@step
def _find_slots(
    scores: Array,
    groups: Array | None,
    given_keys: Array | None,
    start: int,
    regions: Array,
    slots: Array,
    found: Array,
) -> int:
    """Fill `found` with each row's slot. Returns the rows that have none."""
    tags, unknown = slots.view(np.float64), 0
    first, mask, grain = regions[0, 0], regions[0, 1], regions[0, 2]
    for i in range(len(scores)):
        own_grain = grain if groups is None else regions[groups[start + i], 2]
        found[i] = key_at(scores[i], own_grain) if given_keys is None else given_keys[start + i]
    for i in range(len(scores)):
        if groups is not None:
            group = groups[start + i]
            first, mask, grain = regions[group, 0], regions[group, 1], regions[group, 2]
        found[i] = slot = find_slot(tags, found[i], grain, first, mask)
        unknown += bits(tags[slot, KEY]) == EMPTY
    return unknown


@step
def _fill_terms(
    scores: Array, classes: Array, found: Array, slots: Array, logits: bool | None, out: Array
) -> None:
    """Each row's terms, and then its cell."""
    for i in range(len(scores)):
        slot = np.uint64(found[i])
        out[0, i] = slots[slot, AUC_INFLUENCE + classes[i]]
        out[1, i] = slots[slot, AP_INFLUENCE + classes[i]]
        out[N_TERMS, i] = slots[slot, CELL]
    own, probabilities, losses, squares = out[MEANS], out[MEANS + 1], out[MEANS + 2], out[MEANS + 3]
    for i in range(len(scores)):
        score = probability = np.float64(scores[i])
        if logits is None:
            loss, wrong, _ = probability_losses(score, classes[i])
        else:
            loss, wrong, probability = logit_losses(score, classes[i])  # type: ignore[assignment]
        own[i], probabilities[i], losses[i], squares[i] = score, probability, loss, wrong * wrong


@step
def _add_moments(
    first: Array, second: Array, centre: float, classes: Array, squares: Array, out: Array
) -> None:
    negative = positive = negative_squared = positive_squared = 0.0
    for i in range(len(classes)):
        gap = first[i] - second[i] - centre
        no, yes = (0.0, squares[i] * gap) if classes[i] else (squares[i] * gap, 0.0)
        negative, negative_squared = negative + no, negative_squared + no * gap
        positive, positive_squared = positive + yes, positive_squared + yes * gap
    out[0, 0] += negative
    out[0, 1] += positive
    out[1, 0] += negative_squared
    out[1, 1] += positive_squared


@kernel("moments", "table")
def add_pair(
    first_scores: Array,
    second_scores: Array,
    classes: Array,
    squares: Array | None,
    groups: Array | None,
    first_keys: Array | None,
    second_keys: Array | None,
    first_regions: Array,
    second_regions: Array,
    first_slots: Array,
    second_slots: Array,
    logits: bool | None,
    centres: Array,
    moments: Array,
    table: Array,
) -> int:
    """Add each row's gap in each term, and its square, to `moments`: by group, term, power, class.

    Also add the row to `table`, by group, class and its two cells. Returns how often a score had
    no bin.
    """
    first, second = np.empty((N_TERMS + 1, _BLOCK)), np.empty((N_TERMS + 1, _BLOCK))
    found, ones, unknown = np.empty(_BLOCK, np.int64), np.empty(_BLOCK), 0
    for i in range(_BLOCK):
        ones[i] = 1.0
    for start in range(0, len(classes), _BLOCK):
        stop = start + _BLOCK
        labels, weight = classes[start:stop], ones if squares is None else squares[start:stop]
        mine, theirs = first_scores[start:stop], second_scores[start:stop]
        unknown += _find_slots(mine, groups, first_keys, start, first_regions, first_slots, found)
        _fill_terms(mine, labels, found, first_slots, logits, first)
        unknown += _find_slots(
            theirs, groups, second_keys, start, second_regions, second_slots, found
        )
        _fill_terms(theirs, labels, found, second_slots, logits, second)
        if groups is None:
            for k in range(N_TERMS):
                _add_moments(first[k], second[k], centres[0, k], labels, weight, moments[0, k])
        for i in range(len(labels)):
            group = 0 if groups is None else groups[start + i]
            cells = np.uint32(first[N_TERMS, i]), np.uint32(second[N_TERMS, i])
            table[group, labels[i], cells[0], cells[1]] += weight[i]
            for k in range(0 if groups is None else N_TERMS):
                gap = first[k, i] - second[k, i] - centres[group, k]
                moments[group, k, 0, labels[i]] += weight[i] * gap
                moments[group, k, 1, labels[i]] += weight[i] * gap * gap
    return unknown


@kernel("table")
def add_by_bucket(
    scores: Array,
    classes: Array,
    masses: Array | None,
    groups: Array | None,
    keys: Array | None,
    regions: Array,
    slots: Array,
    buckets: Array,
    table: Array,
) -> int:
    """Add one model's rows to `table`, by group, class, cell and bucket. Returns the unknown."""
    found, unknown = np.empty(_BLOCK, np.int64), 0
    for start in range(0, len(scores), _BLOCK):
        block = scores[start : start + _BLOCK]
        unknown += _find_slots(block, groups, keys, start, regions, slots, found)
        for i in range(len(block)):
            row, cell = np.uint64(start + i), np.uint32(slots[np.uint64(found[i]), CELL])
            group, mass = (
                0 if groups is None else groups[row],
                1.0 if masses is None else masses[row],
            )
            table[group, classes[row], cell, np.uint32(buckets[row])] += mass
    return unknown
