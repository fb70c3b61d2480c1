"""The passes that evaluate a source's score columns, wherever they run."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from rocstream.accumulate.accumulator import Accumulator
from rocstream.accumulate.exact import ExactScores, spill_for
from rocstream.accumulate.queries import QueryAccumulator
from rocstream.errors import changed_between_passes
from rocstream.inference.pairing import Grouping, Lookups, PairAccumulator, Pairing, Pairings
from rocstream.metrics.view import View
from rocstream.options import Options
from rocstream.run.fold import Feed, Fold, Results, Shared
from rocstream.run.runner import Runner
from rocstream.run.sharpen import misses, sharpened
from rocstream.sources.request import Request
from rocstream.state.histograms import Histograms
from rocstream.state.spill_file import Folder
from rocstream.state.state import State


def first_pass(
    runner: Runner,
    request: Request,
    models: Sequence[Options],
    tolerance: float | None = None,
    spill_dir: Folder = None,
    memory_limit: int | None = None,
) -> list[View]:
    """A view of each score column, with its options. They share `memory_limit`, or their own."""
    options = runner.options
    n_keeping = len(models) * max(options.exact + bool(options.group), 1)
    shares = [
        replace(o, memory_limit=(memory_limit or o.memory_limit) // n_keeping) for o in models
    ]
    aim = tolerance if options.default_bins else None
    with ExitStack() as stack:
        exact = [
            ExactScores(stack.enter_context(closing(spill_for(o, spill_dir)))) if o.exact else None
            for o in shares
        ]
        feeds = [
            Feed(partial(Accumulator, o, exact[i], None if o.exact else aim), [i])
            for i, o in enumerate(shares)
        ]
        if options.group:
            states = _with_queries(runner, request, feeds, shares[0], spill_dir)
        else:
            states = list(_fold(runner, request, feeds))
        views, source = [], runner.source
        labels, n_files, matches = runner.labels, len(source.files), runner.matches
        for state, scores, own in zip(states, exact, models, strict=True):
            state = state if scores is None else scores.completed(state)
            view = View(
                replace(state, options=own, labels=labels, n_files=n_files, matches=matches)
            )
            if aim is not None and scores is not None:
                view = _from_spill(view, scores, aim)
            elif aim is not None:
                view = _narrowed(view, aim, source.repeatable)
            views.append(view)
    return views


def second_pass(
    runner: Runner, request: Request, views: list[View], tolerance: float | None
) -> list[View]:
    """The views with sharper bins, where they need them and the source can be read again."""
    if tolerance is None or not (runner.options.default_bins and runner.source.repeatable):
        return views
    return sharpened(views, tolerance, partial(_fold, runner, request))


def pair_up(runner: Runner, request: Request, views: Sequence[View]) -> dict[Grouping, Pairing]:
    feed = Feed(partial(PairAccumulator, Lookups(views)), range(len(views)))
    pairings: Pairings = _fold(runner, request, [feed])[0]
    if pairings.n_rows != views[0].sums[:2].sum():
        raise changed_between_passes()
    return pairings.by_grouping


def _fold(
    runner: Runner, request: Request, feeds: Sequence[Feed], *, whole_groups: bool = False
) -> Results:
    work = partial(Fold, runner.options, request.columns, feeds)
    results = runner.run(work, whole_groups=whole_groups)
    runner.matches = runner.source.confirm()
    return results


def _with_queries(
    runner: Runner, request: Request, feeds: Sequence[Feed], options: Options, spill_dir: Folder
) -> list[State]:
    """Each feed's state, with the measures within its groups."""
    start = partial(QueryAccumulator, options, spill_dir)
    with ExitStack() as stack:
        shared = [stack.enter_context(closing(start())) for _ in feeds if runner.shares_memory]
        more = [
            Feed(partial(Shared, shared[i].add) if shared else start, feed.models)
            for i, feed in enumerate(feeds)
        ]
        results = _fold(runner, request, [*feeds, *more], whole_groups=True)
        sums = [accumulator.result() for accumulator in shared] or results[len(feeds) :]
    return [own.added_to(state) for own, state in zip(sums, results, strict=False)]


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
