"""Plain threads. NumPy, Arrow and the kernels all let go of the GIL."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.options import whole_number

T = TypeVar("T")


def thread_count(threads: int | None) -> int:
    if threads is not None:
        return whole_number("threads", threads)
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_threads(
    function: Callable[[Any], T], items: Sequence[Any], threads: int | None = None
) -> list[T]:
    if threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(thread_count(threads)) as pool:
        return list(pool.map(function, items))


def runs_of(starts: Array, size: int) -> list[slice]:
    """Runs of neighbouring items, each of about `size` in all, given where each item starts."""
    cuts = np.unique(starts[:-1].searchsorted(np.arange(size, starts[-1], size))).tolist()
    ends = [0, *(cut for cut in cuts if cut < len(starts) - 1), len(starts) - 1]
    return [slice(start, stop) for start, stop in pairwise(ends)]
