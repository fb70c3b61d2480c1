"""The passes that evaluate a source's score columns, wherever they run."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from rocstream.accumulate.accumulator import Accumulator
from rocstream.accumulate.exact import ExactScores, spill_for
from rocstream.errors import changed_between_passes
from rocstream.inference.pairing import Lookups, PairAccumulator, Spreads
from rocstream.metrics.view import View
from rocstream.options import Options
from rocstream.run.fold import Feed, Fold, Results
from rocstream.run.runner import Runner
from rocstream.run.sharpen import misses, sharpened
from rocstream.sources.request import Request
from rocstream.state.histograms import Histograms


def first_pass(
    runner: Runner,
    request: Request,
    models: Sequence[Options],
    tolerance: float | None = None,
    spill_dir: str | os.PathLike[str] | None = None,
) -> list[View]:
    """A view of each score column, with its options."""
    shares = [replace(o, memory_limit=o.memory_limit // len(models)) for o in models]
    aim = tolerance if runner.options.default_bins else None
    with ExitStack() as stack:
        exact = [
            ExactScores(stack.enter_context(closing(spill_for(o, spill_dir)))) if o.exact else None
            for o in shares
        ]
        feeds = [
            Feed(partial(Accumulator, o, exact[i], None if o.exact else aim), [i])
            for i, o in enumerate(shares)
        ]
        views, n_files = [], len(runner.source.files)
        states = _fold(runner, request, feeds)
        for state, scores, options in zip(states, exact, models, strict=True):
            state = state if scores is None else scores.completed(state)
            view = View(replace(state, options=options, labels=runner.labels, n_files=n_files))
            if aim is not None and scores is not None:
                view = _from_spill(view, scores, aim)
            elif aim is not None:
                view = _narrowed(view, aim, runner.source.repeatable)
            views.append(view)
    return views


def second_pass(
    runner: Runner, request: Request, views: list[View], tolerance: float | None
) -> list[View]:
    """The views with sharper bins, where they need them and the source can be read again."""
    if tolerance is None or not (runner.options.default_bins and runner.source.repeatable):
        return views
    return sharpened(views, tolerance, partial(_fold, runner, request))


def pair_up(runner: Runner, request: Request, views: Sequence[View]) -> Spreads:
    feed = Feed(partial(PairAccumulator, Lookups(views)), range(len(views)))
    spreads: Spreads = _fold(runner, request, [feed])[0]
    if spreads.n_rows != views[0].sums[:2].sum():
        raise changed_between_passes()
    return spreads


def _fold(runner: Runner, request: Request, feeds: Sequence[Feed]) -> Results:
    results = runner.run(partial(Fold, runner.options, request.columns, feeds))
    runner.source.confirm()
    return results


def _narrowed(view: View, tolerance: float, repeatable: bool) -> View:
    """With the ordinary bins and, beside them, the fewest that meet the tolerance if signed."""
    state, wide = view.state, view.histogram
    if len(wide.bins) <= view.options.max_bins:
        return view
    ordinary = state.overall.coarsened(view.options.max_bins)

    def beside(sharper: Histograms | None) -> View:
        return View(replace(state, overall=replace(ordinary, sharper=sharper)))

    def meets(candidate: View) -> bool:
        return not misses(candidate.whole, tolerance)[0]

    narrow, best = beside(None), beside(wide)
    if view.extent[0] >= 0 or meets(narrow) or (repeatable and not meets(best)):
        return narrow
    # How wide the tables grew depends on the order of the rows, and the result should not.
    while meets(coarser := beside(best.histogram.coarsened(len(best.histogram.bins) - 1))):
        best = coarser
    return best


def _from_spill(view: View, scores: ExactScores, tolerance: float) -> View:
    """Scores that were too many to keep are still at hand, and need no second reading."""

    def replayed(feeds: Sequence[Feed]) -> list[Any]:
        accumulator = feeds[0].accumulator()
        for rows in scores.rows():
            accumulator.add(rows)
        return [accumulator.result()]

    if not view.histogram.grains.any():
        return view
    return sharpened([view], tolerance, replayed, slices=False)[0]
