"""The second pass of a comparison: how differently each row moves two models' measures."""

import numpy as np

from rocstream.kernels.grid import bits, from_bits, key_at
from rocstream.kernels.jit import Array, kernel, step
from rocstream.kernels.layout import KEY
from rocstream.kernels.sums import logit_losses, probability_losses
from rocstream.kernels.table import EMPTY, find_slot

# A model's table has a region for each group: its first slot, its mask, and the group's grain.
# A slot is half a cache line of float32. After a bin's key, which takes two, come the influence of
# a negative and of a positive on AUC and on AP, and from which point of the cost curve's grid on
# the bin is flagged.
AUC_INFLUENCE, AP_INFLUENCE, COST_STEP, SLOT_WIDTH = 2, 4, 6, 8
N_MEASURES = 4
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
def _influences(
    scores: Array,
    classes: Array,
    groups: Array | None,
    given_keys: Array | None,
    start: int,
    regions: Array,
    slots: Array,
    logits: bool | None,
    keys: Array,
    out: Array,
) -> int:
    """Fill `out` with each row's four influences and its cost step. Returns the unknown rows."""
    tags, unknown = slots.view(np.float64), 0
    first, mask, grain = regions[0, 0], regions[0, 1], regions[0, 2]
    for i in range(len(scores)):
        own_grain = grain if groups is None else regions[groups[start + i], 2]
        keys[i] = key_at(scores[i], own_grain) if given_keys is None else given_keys[start + i]
    for i in range(len(scores)):
        if groups is not None:
            group = groups[start + i]
            first, mask, grain = regions[group, 0], regions[group, 1], regions[group, 2]
        slot = find_slot(tags, keys[i], grain, first, mask)
        unknown += bits(tags[slot, KEY]) == EMPTY
        out[0, i] = slots[slot, AUC_INFLUENCE + classes[i]]
        out[1, i] = slots[slot, AP_INFLUENCE + classes[i]]
        out[4, i] = slots[slot, COST_STEP]
    losses, squares = out[2], out[3]
    for i in range(len(scores)):
        if logits is None:
            loss, wrong, _ = probability_losses(np.float64(scores[i]), classes[i])
        else:
            loss, wrong, _ = logit_losses(np.float64(scores[i]), classes[i])
        losses[i], squares[i] = loss, wrong * wrong
    return unknown


@step
def _add_spread(
    first: Array, second: Array, centre: float, classes: Array, squares: Array, out: Array
) -> None:
    negative = positive = 0.0
    for i in range(len(classes)):
        term = squares[i] * (first[i] - second[i] - centre) ** 2
        negative += 0.0 if classes[i] else term
        positive += term if classes[i] else 0.0
    out[0] += negative
    out[1] += positive


@kernel("spreads", "agreement")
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
    spreads: Array,
    agreement: Array,
) -> int:
    """Add each row's squared difference in influence to `spreads`, by group, measure and class.

    Without `groups`, also count each row into `agreement`, by class and its two cost steps.
    Returns how often a score had no bin.
    """
    first, second = np.empty((5, _BLOCK)), np.empty((5, _BLOCK))
    keys, ones, unknown = np.empty(_BLOCK, np.int64), np.empty(_BLOCK), 0
    for i in range(_BLOCK):
        ones[i] = 1.0
    for start in range(0, len(classes), _BLOCK):
        stop = start + _BLOCK
        labels, weight = classes[start:stop], ones if squares is None else squares[start:stop]
        unknown += _influences(
            first_scores[start:stop], labels, groups, first_keys, start,
            first_regions, first_slots, logits, keys, first,
        ) + _influences(
            second_scores[start:stop], labels, groups, second_keys, start,
            second_regions, second_slots, logits, keys, second,
        )  # fmt: skip
        if groups is None:
            for k in range(N_MEASURES):
                _add_spread(first[k], second[k], centres[0, k], labels, weight, spreads[0, k])
            for i in range(len(labels)):
                agreement[labels[i], np.uint32(first[4, i]), np.uint32(second[4, i])] += weight[i]
        else:
            for i in range(len(labels)):
                group = groups[start + i]
                for k in range(N_MEASURES):
                    gap = first[k, i] - second[k, i] - centres[group, k]
                    spreads[group, k, labels[i]] += weight[i] * gap * gap
    return unknown
