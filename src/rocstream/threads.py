"""Plain threads. NumPy, Arrow and the kernels all let go of the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from rocstream.kernels.jit import Array
from rocstream.options import whole_number

T = TypeVar("T")


_LIMIT = ContextVar[int | None]("threads", default=None)


@contextmanager
def at_most(threads: int | None) -> Iterator[None]:
    """Hold all work that this thread starts to a number of threads. None changes nothing."""
    token = _LIMIT.set(_LIMIT.get() if threads is None else whole_number("threads", threads))
    try:
        yield
    finally:
        _LIMIT.reset(token)


def thread_count() -> int:
    return _LIMIT.get() or _cores()


@cache
def _cores() -> int:
    """Those that the process may use, by its affinity and its container's CPU quota."""
    from joblib import cpu_count

    return int(cpu_count())


def map_threads(
    function: Callable[[Any], T], items: Sequence[Any], *, worth_it: bool = True
) -> list[T]:
    if len(items) < 2 or not worth_it or thread_count() == 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(thread_count(), initializer=_LIMIT.set, initargs=(1,)) as pool:
        return list(pool.map(function, items))


def runs_of(starts: Array, size: int) -> list[slice]:
    """Runs of neighbouring items, each of about `size` in all, given where each item starts."""
    cuts = np.unique(starts[:-1].searchsorted(np.arange(size, starts[-1], size))).tolist()
    ends = [0, *(cut for cut in cuts if cut < len(starts) - 1), len(starts) - 1]
    return [slice(start, stop) for start, stop in pairwise(ends)]
