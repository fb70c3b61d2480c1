"""Runs the table of cases."""

import platform
from contextlib import ExitStack
from functools import partial

import pytest
from cases import RACES, keyword
from harness import OURS, PEAK, fresh_process, peak_memory
from oracle import check

# The peers' own warnings are not ours to fix.
pytestmark = pytest.mark.filterwarnings("ignore")


def name(race, entry):
    return "-".join(map(keyword, (race.section, race.case, entry.name)))


@pytest.mark.parametrize(
    ("race", "entry"),
    [pytest.param(race, entry, id=name(race, entry)) for race in RACES for entry in race.entries],
)
def test_race(race, entry, store, measure, require):
    require(entry)
    if race.environment and platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("AVX2 is for x86 processors")
    data = store(entry.input or race.input)
    with ExitStack() as stack:
        work = partial(entry.run, race.load(data))
        if race.memory and entry.name.startswith(OURS):
            with fresh_process() as call:
                call(work)  # fills Numba's cache, so that the peak leaves out compiling
        if race.memory or race.environment:
            call = stack.enter_context(fresh_process(**race.environment))
            work = partial(call, work)
        if race.memory:
            work()  # also the warm-up
            measure.note({PEAK: call(peak_memory)})
        answer = measure(
            work,
            section=race.section,
            case=race.case,
            contender=entry.name,
            rows=data.rows,
            targets=entry.targets,
            rounds=race.rounds,
            warm_up=not race.memory,
            scale=entry.scale,
        )
    check(answer, data.truth, entry.tolerance)
