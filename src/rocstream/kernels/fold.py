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


@kernel("slots")
def count_keyed(
    scores: Array,
    classes: Array,
    weights: Array | None,
    counts: Array | None,
    given_keys: Array,
    room: int,
    slots: Array,
) -> tuple[int, int]:
    """As `fold`, for checked rows that need no sums and bring their own keys."""
    keys, missed = np.empty(BLOCK, np.int64), np.empty(BLOCK, np.uint32)
    no_counters = np.empty(0, np.int16)
    done = opened = 0
    while done < len(scores) and opened <= room:
        stop = min(done + min(BLOCK, len(slots) // 4), len(scores))
        opened += count_block(
            scores[done:stop], classes[done:stop], weights, counts, given_keys, done, 1, 0,
            BY_TABLE, slots, no_counters, keys, missed,
        )[0]  # fmt: skip
        done = stop
    return done, opened
