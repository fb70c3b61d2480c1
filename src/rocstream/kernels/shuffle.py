"""Brings together the rows that have the same hash."""

import numpy as np

from rocstream.kernels.jit import Array, kernel, routine

N_PARTS = 256


@kernel()
def order_by_part(hashes: Array, shift: int) -> tuple[Array, Array]:
    """The rows by the byte of their hash at `shift`, and where each such part starts among them."""
    starts, order = np.zeros(N_PARTS + 1, np.uint32), np.empty(len(hashes), np.uint32)
    parts, sizes = np.empty(len(hashes), np.uint8), starts[1:]
    for i in range(len(hashes)):
        parts[i] = hashes[i] >> np.uint64(shift)
    for i in range(len(hashes)):
        sizes[parts[i]] += 1
    for part in range(N_PARTS):
        starts[part + 1] += starts[part]
    cursors = starts.copy()
    for i in range(len(hashes)):
        part = parts[i]
        place = cursors[part]
        order[place], cursors[part] = i, place + 1
    return order, starts


@routine
def _number(hashes: Array, codes: Array) -> int:
    """Fill `codes` with a number from 1 for each distinct hash, and say how many those are."""
    size = 16
    while size < 2 * len(hashes):
        size *= 2
    slots, distinct = np.zeros(size, np.uint32), np.empty(len(hashes) + 1, np.uint64)
    mask, n = np.uint64(size - 1), 0
    for i in range(len(hashes)):
        slot = hashes[i] & mask
        while slots[slot] and distinct[slots[slot]] != hashes[i]:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot]:
            n += 1
            slots[slot], distinct[n] = n, hashes[i]
        codes[i] = slots[slot]
    return n


@kernel()
def has_repeats(hashes: Array) -> bool:
    return _number(hashes, np.empty(len(hashes), np.uint32)) < len(hashes)


@kernel()
def order_by_hash(hashes: Array, order: Array) -> tuple[Array, Array]:
    """The rows of each distinct hash in their given `order`, and where each hash's rows start."""
    codes = np.empty(len(hashes), np.uint32)
    n = _number(hashes, codes)
    ends = np.zeros(n + 2, np.uint32)
    for i in range(len(codes)):
        ends[np.uint64(codes[i] + 1)] += 1
    for code in range(1, n + 1):
        ends[code + 1] += ends[code]
    together = np.empty(len(hashes), np.uint32)
    for row in order:
        code = codes[np.uint64(row)]
        together[ends[code]] = row
        ends[code] += 1
    return together, ends[: n + 1]
