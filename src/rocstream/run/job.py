"""The passes that evaluate a source's score columns, wherever they run."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import numpy as np

from rocstream.accumulate.accumulator import Accumulator
from rocstream.accumulate.exact import ExactScores, spill_for
from rocstream.errors import changed_between_passes
from rocstream.inference.pairing import Lookups, PairAccumulator, Spreads
from rocstream.kernels.layout import KEY, MASS
from rocstream.metrics import ranking
from rocstream.metrics.view import View
from rocstream.options import Options
from rocstream.run.fold import Feed, Fold, Results
from rocstream.run.runner import Runner
from rocstream.sources.request import Request
from rocstream.state.state import State


def first_pass(
    runner: Runner,
    request: Request,
    models: Sequence[Options],
    spill_dir: str | os.PathLike[str] | None = None,
) -> list[State]:
    """A state for each score column, with its options."""
    shares = [replace(o, memory_limit=o.memory_limit // len(models)) for o in models]
    with ExitStack() as stack:
        exact = [
            ExactScores(stack.enter_context(closing(spill_for(o, spill_dir)))) if o.exact else None
            for o in shares
        ]
        feeds = [Feed(partial(Accumulator, o, exact[i]), [i]) for i, o in enumerate(shares)]
        states = [
            state if scores is None else scores.completed(state)
            for state, scores in zip(_fold(runner, request, feeds), exact, strict=True)
        ]
    return [
        replace(state, options=options, labels=runner.labels, n_files=len(runner.source.files))
        for state, options in zip(states, models, strict=True)
    ]


def refined(
    runner: Runner,
    request: Request,
    views: list[View],
    tolerance: float | None,
    spill_dir: str | os.PathLike[str] | None,
) -> tuple[list[View], list[View]]:
    """The views with exact areas where their bins miss the tolerance, and the finest views."""
    areas = [f(view) for view in views for f in (ranking.roc_auc, ranking.average_precision)]
    options = runner.options
    if (
        tolerance is None
        or options.exact
        or not (options.default_bins and runner.source.repeatable)
    ):
        return views, views
    if not any(a.error_bounds[1] - a.error_bounds[0] > 2 * tolerance for a in areas):
        return views, views
    local = Runner(runner.source, replace(options, exact=True))
    again = first_pass(local, request, [replace(v.options, exact=True) for v in views], spill_dir)
    better = []
    for view, state in zip(views, again, strict=True):
        before = view.state.overall.histograms[0]
        after = state.overall.histograms.coarsened(options.max_bins)[0]
        same_keys = np.array_equal(before.view(np.int64)[:, KEY], after.view(np.int64)[:, KEY])
        if not (same_keys and np.allclose(before[:, MASS:], after[:, MASS:], rtol=1e-9, atol=0)):
            raise changed_between_passes()
        overall = replace(view.state.overall, exact_areas=state.overall.exact_areas)
        better.append(View(replace(view.state, overall=overall)))
    return better, list(map(View, again))


def pair_up(runner: Runner, request: Request, views: Sequence[View]) -> Spreads:
    feed = Feed(partial(PairAccumulator, Lookups(views)), range(len(views)))
    spreads: Spreads = _fold(runner, request, [feed])[0]
    if spreads.n_rows != views[0].sums[:2].sum():
        raise changed_between_passes()
    return spreads


def _fold(runner: Runner, request: Request, feeds: Sequence[Feed]) -> Results:
    return runner.run(partial(Fold, runner.options, request.columns, feeds))
