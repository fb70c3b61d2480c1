"""Error on the score shapes that binned evaluators find hard."""

import cases
import contenders
import peers
import pytest
from data import CROWDED, SHAPES
from harness import at_most
from inputs import Input
from oracle import AREAS, LOSSES, area_error, check

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("shape", SHAPES)
def test_our_error(shape, store, measure):
    metrics = pytest.importorskip("sklearn.metrics")
    data = store(Input(share=0.08, shape=shape, bits=64))
    case = f"{shape}, with a second pass" if shape in CROWDED else shape
    is_probability = tuple(data.span) == (0, 1)
    names = AREAS + LOSSES if is_probability else AREAS
    targets = [at_most("Half-width", 1e-4), at_most("Error", 2e-5)]
    answer = measure(
        lambda: contenders.stream(data, names),
        section="Our error",
        case=case,
        rows=data.rows,
        targets=targets + [at_most("Loss error", 1e-11)] * is_probability,
        rounds=3,
    )
    check(answer, data.truth, 1e-2)
    widths = (high - low for low, high in (answer[name].error_bounds for name in AREAS))
    measure.note({"Half-width": max(widths) / 2, "Error": area_error(answer, data.truth)})
    if is_probability:
        y, p = peers.arrays(data)
        theirs = {"log_loss": metrics.log_loss(y, p), "brier": metrics.brier_score_loss(y, p)}
        measure.note({"Loss error": max(abs(answer[name] / theirs[name] - 1) for name in LOSSES)})


_RANKED = cases.ours(names=AREAS)
_ENTRIES = [_RANKED, *cases.STREAMING_PEERS, *cases.IN_MEMORY_PEERS, cases.SPARK]


@pytest.mark.parametrize("entry", _ENTRIES, ids=lambda entry: cases.keyword(entry.name))
def test_error_of_each_tool(entry, store, measure, require):
    require(entry)
    files = {shape: store(Input(share=0.01, shape=shape, bits=64)) for shape in SHAPES}
    answers = measure(
        lambda: {shape: entry.run(data) for shape, data in files.items()},
        section="Error of each tool",
        case=f"{files['balanced'].rows:,} rows",
        contender=entry.name,
        rounds=1,
        warm_up=False,
        show_time=False,
    )
    check(answers["balanced"], files["balanced"].truth, entry.tolerance)
    measure.note({shape: area_error(answers[shape], files[shape].truth) for shape in SHAPES})
