"""How a benchmark is measured, and what it leaves for the tables."""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

FULL_ROWS = 50_000_000
ROUNDS = 10
OURS = "rocstream"
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()

# The figures that the tables work out from times. A benchmark may note any others.
SECONDS, RATE, SPEED, TIME = "Seconds", "M rows/s", "Our speed over it", "Our time over it"
PEAK = "Peak MB"


class Target(NamedTuple):
    """A goal for one figure. The tables say whether it was met; no benchmark asserts it."""

    figure: str
    relation: str
    bound: float

    def is_met(self, value):
        return value <= self.bound if self.relation == "≤" else value >= self.bound


def at_most(figure, bound):
    return Target(figure, "≤", bound)


def at_least(figure, bound):
    return Target(figure, "≥", bound)


class Meter:
    """Times one contender, which is one row in the table of its `section`.

    A contender other than OURS is compared with OURS in the same section and case.
    """

    def __init__(self, benchmark, most_rounds):
        self._benchmark, self._most_rounds = benchmark, most_rounds

    def __call__(
        self,
        work,
        *,
        section,
        case,
        contender=OURS,
        rows=None,
        targets=(),
        rounds=ROUNDS,
        warm_up=True,
        setup=None,
        scale=1,
        show_time=True,
    ):
        """The last answer of `work()`, or of `work(setup())` with only `work` timed.

        `scale` multiplies the time of a contender that does only part of the work.
        """
        self._benchmark.group = f"{section}: {case}"
        self._benchmark.extra_info.update(
            section=section,
            case=case,
            contender=contender,
            rows=rows,
            targets=list(targets),
            scale=scale,
            show_time=show_time,
        )
        return self._benchmark.pedantic(
            work,
            setup=setup and (lambda: ((setup(),), {})),
            rounds=min(rounds, self._most_rounds or rounds),
            warmup_rounds=int(warm_up and self._most_rounds != 1),
        )

    def note(self, figures):
        """Add figures to the row, by column heading."""
        self._benchmark.extra_info.setdefault("figures", {}).update(figures)


@contextmanager
def fresh_process(**environment):
    """Gives `call(function, *arguments)`, which runs in a new interpreter."""
    with ProcessPoolExecutor(1, get_context("spawn"), _set_environment, (environment,)) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def _set_environment(variables):
    os.environ.update(variables)


def peak_memory():
    """The most resident memory of this process, plus that of each living descendant, in MB.

    ru_maxrss would not do: a new process inherits its parent's.
    """
    import psutil

    if sys.platform != "linux":
        return float("nan")
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    lines = (line for p in family for line in Path(f"/proc/{p.pid}/status").read_text().split("\n"))
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) * 1024 / 1e6


def hold_to(size):
    """Have the kernel refuse this process more memory, and see that it does."""
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (size, size))
    try:
        bytearray(size)
    except MemoryError:
        return
    raise AssertionError("this system does not enforce RLIMIT_DATA")
