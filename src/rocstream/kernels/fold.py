"""The hot loop: each block of rows is checked, summed and binned while it is in the cache."""

import math

import numpy as np

from rocstream.kernels.jit import Array, kernel
from rocstream.kernels.layout import BLOCK
from rocstream.kernels.rows import block_extent, read_pair
from rocstream.kernels.sums import scratch_for_sums, sum_block
from rocstream.kernels.table import BY_COUNTER, BY_TABLE, BY_UNIT_COUNTER, count_block

_BINADE = 52  # the grain at which a bin spans a power of two
_DETOUR = 32  # in blocks


@kernel("sums", "extent", "slots", "counters")
def fold(
    scores: Array,
    labels: Array,
    pair: Array,
    weights: Array | None,
    counts: Array | None,
    strata: Array | None,
    thresholds: Array,
    logits: bool | None,
    sums: Array,
    edge_keys: Array | None,
    grain: int,
    first_key: int,
    room: int,
    extent: Array,
    slots: Array,
    counters: Array,
) -> tuple[int, int]:
    """Fold rows into the first row of `sums` and a table. Returns the rows done and the new bins.

    It stops once more than `room` bins are new, and before a block that holds a NaN or a label
    outside `pair`. `counters` is empty where it has no use.
    """
    classes, scratch = np.empty(BLOCK, np.uint8), scratch_for_sums()
    keys, missed = np.empty(BLOCK, np.int64), np.empty(BLOCK, np.uint32)
    done = opened = detour = 0
    while done < len(scores) and opened <= room:
        stop = done + min(BLOCK, len(slots) // 4)
        block = scores[done:stop]
        sides = classes[: len(block)]
        low, high = block_extent(block)
        if not read_pair(labels[done:stop], pair, sides) or math.isnan(low) or math.isnan(high):
            break
        extent[0], extent[1] = min(extent[0], low), max(extent[1], high)
        sum_block(
            block, sides, weights, counts, strata, done,
            thresholds, logits, scratch, sums[0],
        )  # fmt: skip
        unit = extent[0] >= 0 and extent[1] <= 1 and grain <= _BINADE
        route = BY_UNIT_COUNTER if unit else BY_COUNTER
        new, ties = count_block(
            block, sides, weights, counts, edge_keys, done, grain, first_key,
            route if len(counters) and detour <= 0 else BY_TABLE, slots, counters, keys, missed,
        )  # fmt: skip
        # Heavy ties have no counters, so where they are common the table is the quicker way.
        detour = _DETOUR if ties > len(block) // 8 else detour - 1
        done, opened = done + len(block), opened + new
    return done, opened
