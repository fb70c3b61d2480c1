"""Deals rows into segments, two a group and one a class, without knowing their sizes first.

Each segment fills one short page at a time, and takes the next free page when that is full.
"""

import numpy as np

from rocstream.kernels.jit import Array, kernel

PAGE = 64


@kernel("cursors", "owners", "places")
def deal(
    codes: Array,
    groups: Array,
    classes: Array,
    cursors: Array,
    owners: Array,
    n_pages: int,
    places: Array,
) -> tuple[int, int]:
    """Find each row a place, until a code has no group or the pages run out.

    Returns the rows done, and the pages now in use.
    """
    for i in range(len(codes)):
        group = groups[np.uint32(codes[i])]
        if group < 0:
            return i, n_pages
        segment = np.uint32(2 * group + classes[i])
        place = int(cursors[segment])
        if place % PAGE == 0:
            if n_pages == len(owners):
                return i, n_pages
            owners[n_pages], place = segment, n_pages * PAGE
            n_pages += 1
        places[i], cursors[segment] = place, place + 1
    return len(codes), n_pages


@kernel("pages")
def put(values: Array, places: Array, pages: Array) -> None:
    for i in range(len(places)):
        pages[places[i]] = values[i]


@kernel("out")
def collect(pages: Array, order: Array, lengths: Array, out: Array) -> None:
    """Copy the first `lengths` rows of the pages in `order` end to end."""
    filled = 0
    for i in range(len(order)):
        page, target = pages[order[i] * PAGE :], out[filled:]
        for row in range(lengths[i]):
            target[row] = page[row]
        filled += lengths[i]
