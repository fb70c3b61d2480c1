"""Runs the table of cases."""

import platform
import re
from contextlib import ExitStack
from functools import partial

import pytest
from cases import RACES
from harness import PEAK, fresh_process, peak_memory
from oracle import check

# The peers' own warnings are not ours to fix.
pytestmark = pytest.mark.filterwarnings("ignore")


def name(race, entry):
    """Words that `-k` can match."""
    parts = (race.section, race.case, entry.name)
    return "-".join(re.sub(r"\W+", "_", part.replace(",", "")) for part in parts)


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
        if race.environment:
            work = partial(stack.enter_context(fresh_process(**race.environment)), work)
        answer = measure(
            work,
            section=race.section,
            case=race.case,
            contender=entry.name,
            rows=data.rows,
            targets=entry.targets,
            rounds=race.rounds,
            scale=entry.scale,
        )
    check(answer, data.truth, entry.tolerance)
    if race.memory:
        with fresh_process() as call:
            check(call(work), data.truth, entry.tolerance)
            measure.note({PEAK: call(peak_memory)})
