"""Plain threads. NumPy, Arrow and the kernels all let go of the GIL."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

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
