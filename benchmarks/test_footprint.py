"""Peak memory, runs far past memory, and start-up: each in a process of its own."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from timeit import repeat

import contenders
import inputs
import pytest
from cases import LOG_SHARE
from harness import FULL_ROWS, PEAK, at_least, at_most, fresh_process, hold_to, peak_memory
from inputs import Input
from oracle import check

CAP = 10**9
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc and RLIMIT_DATA")


@pytest.fixture
def footprint(store, measure):
    """Notes the peak of a process's first run, and the time of later ones."""

    def run(work, recipe, *, tolerance=1e-4, cap=None, **row):
        data = store(recipe)
        work(store(replace(recipe, copies=1)))  # compiles here, so that the child need not
        with fresh_process() as call:
            if cap:
                call(hold_to, cap)
            check(call(work, data), data.truth, tolerance)
            peak = call(peak_memory)
            rounds = 3 if recipe.copies == 1 else 1
            answer = measure(
                lambda: call(work, data), rows=data.rows, rounds=rounds, warm_up=False, **row
            )
        check(answer, data.truth, tolerance)
        measure.note({PEAK: peak})
        return peak

    return run


@linux_only
@pytest.mark.parametrize(
    ("case", "recipe"),
    [
        ("float32", Input()),
        ("float64", Input(bits=64)),
        ("float64 with a second pass", Input(shape="sliver", bits=64)),
    ],
    ids=["32", "64", "second_pass"],
)
def test_memory_is_flat(case, recipe, footprint, store, measure):
    growth = "MB over a tenth of the rows"
    targets = [at_most(PEAK, 350), at_most(growth, 30)]
    peak = footprint(contenders.stream, recipe, section="Memory", case=case, targets=targets)
    tenth = store(replace(recipe, share=0.1))
    with fresh_process() as call:
        check(call(contenders.stream, tenth), tenth.truth, 1e-4)
        measure.note({growth: peak - call(peak_memory)})


@linux_only
def test_memory_of_one_row_group(footprint):
    recipe, case = Input(bits=64, write=inputs.one_row_group), "float64 in one row group"
    footprint(contenders.stream, recipe, section="Memory", case=case, targets=[at_most(PEAK, 400)])


@linux_only
@pytest.mark.parametrize("copies", [1, 4])
def test_memory_of_exact(copies, footprint, rows):
    megabytes = max(128 * rows // FULL_ROWS, 1)
    footprint(
        partial(contenders.exact, memory_limit=f"{megabytes}MB"),
        Input(bits=64, copies=copies),
        tolerance=1e-11,
        section="Memory",
        case=f"exact, {8 * rows * copies / 1e6:,.0f} MB of scores, limit {megabytes} MB",
        targets=[at_most(PEAK, 480)],
    )


@linux_only
@pytest.mark.parametrize(("share", "copies"), [(0.02, 1), (0.2, 1), (1, 1), (1, 10), (1, 40)])
def test_scale(share, copies, footprint):
    footprint(
        contenders.stream,
        Input(share=share, copies=copies),
        cap=CAP,
        section="Scale, with the process held to 1 GB",
        case=f"{copies} links to one file" if copies > 1 else "one file",
        targets=[at_least("Rows", 2 * 10**9), at_most(PEAK, CAP / 1e6)] if copies == 40 else [],
    )


@linux_only
@pytest.mark.parametrize(
    ("case", "work", "recipe"),
    [
        ("group AUC", contenders.groups, Input(LOG_SHARE, vary=inputs.users)),
        (
            "a shuffled join",
            contenders.join,
            Input(LOG_SHARE, vary=inputs.ids, write=inputs.shuffled),
        ),
    ],
    ids=["groups", "join"],
)
def test_logs_at_ten_times_the_rows(case, work, recipe, footprint, store, measure, benchmark, rows):
    megabytes, growth = max(256 * rows // FULL_ROWS, 1), "Time over a tenth of the rows"
    work, tenth = partial(work, memory_limit=f"{megabytes}MB"), store(recipe)
    row = {"section": "Logs past memory", "case": f"{case}, limit {megabytes} MB"}
    footprint(
        work, replace(recipe, copies=10), targets=[at_most(PEAK, 700), at_most(growth, 15)], **row
    )
    measure.note(
        {growth: benchmark.stats["min"] / min(repeat(partial(work, tenth), number=1, repeat=3))}
    )


def test_start_with_a_cold_cache(store, measure, tmp_path):
    data, compiling = store(Input(share=0.02)), "Seconds compiling"
    seconds = []

    def first_call():
        start = time.perf_counter()
        with fresh_process(NUMBA_CACHE_DIR=str(tmp_path)) as call:
            check(call(contenders.stream, data), data.truth, 1e-4)
        seconds.append(time.perf_counter() - start)

    row = {"section": "Start-up", "case": "first run ever", "targets": [at_most(compiling, 6)]}
    measure(first_call, rounds=1, warm_up=False, **row)
    assert any(tmp_path.rglob("*.nbc"))
    first_call()
    measure.note({compiling: seconds[0] - seconds[1]})


def test_start_of_help(measure):
    def show_help(**environment):
        command = [sys.executable, "-m", "rocstream", "--help"]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)

    loaded = "Numba modules imported"
    row = {"section": "Start-up", "case": "`rocstream --help`", "targets": [at_most(loaded, 0)]}
    assert "evaluate" in measure(show_help, rounds=5, **row).stdout
    imports = show_help(PYTHONPROFILEIMPORTTIME="1").stderr
    assert "rocstream.cli" in imports
    measure.note({loaded: imports.count(" numba")})
