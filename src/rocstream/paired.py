"""Compares models that scored the same rows."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any, Unpack

from rocstream.accumulate.accumulator import Accumulator, made_exact
from rocstream.accumulate.exact import ScoreStore
from rocstream.columns.rows import Rows
from rocstream.comparison import Comparison
from rocstream.errors import InputError, changed_between_passes, quote
from rocstream.evaluating import TOLERANCE, Job, sharpened
from rocstream.evaluation import Evaluation
from rocstream.inference.paired import Lookups, PairAccumulator
from rocstream.metrics.view import View
from rocstream.options import Keywords, Options, one_or_many
from rocstream.run.passes import Passes
from rocstream.sources.request import Request
from rocstream.sources.source import open_source
from rocstream.state.state import State, merge_states


def compare(
    source: Any,
    *,
    scores: Sequence[str],
    filter: Any = None,
    filesystem: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
    tolerance: float | None = TOLERANCE,
    spill_dir: str | os.PathLike[str] | None = None,
    **options: Unpack[Keywords],
) -> Comparison:
    """Evaluate several score columns on the same rows, with paired differences between them.

    It takes the sources and options of `evaluate_stream`, and reads twice. A source that allows
    only one reading is spooled to `spill_dir`. A row that lacks one score is left out for all.

    >>> import rocstream as rs
    >>> rows = {"label": [0, 1, 0, 1], "old": [0.1, 0.4, 0.5, 0.8], "new": [0.1, 0.6, 0.5, 0.8]}
    >>> rs.compare(rows, scores=["old", "new"]).difference("new", "old", "roc_auc").value
    0.25
    """
    names = list(one_or_many(scores))
    if "score" in options or len(names) < 2 or any(type(name) is not str for name in names):
        raise InputError(f"scores must name two or more columns, and score none: {quote(scores)}.")
    if len(set(names)) < len(names):
        raise InputError(f"scores names a column twice: {quote(scores)}. Give each once.")
    checked = Options.parse(options)
    request = Request.of(checked, filter)
    del request.columns["score"]
    request.columns |= {f"score:{i}": name for i, name in enumerate(names)}
    job, opened = (
        Job(threads, progress, tolerance, spill_dir),
        open_source(source, request, filesystem),
    )

    with closing(Passes(opened, request, checked, spill_dir)) as passes:
        views = finest = _evaluate(passes, job, checked, names)
        if not checked.exact and any(map(job.is_too_coarse, views)):
            finest = _evaluate(passes, job, replace(checked, exact=True), names)
            views = [
                sharpened(view, exact.state) for view, exact in zip(views, finest, strict=True)
            ]
        lookups = Lookups(finest)
        spreads = reduce(
            add, passes.run(lambda: PairAccumulator(lookups), job.threads, job.progress)
        )
    if spreads.n_rows != views[0].sums[:2].sum():
        raise changed_between_passes()
    states = (replace(view.state, n_files=len(opened.files)) for view in views)
    return Comparison(dict(zip(names, map(Evaluation, states), strict=True)), spreads)


class _Folders:
    def __init__(self, options: Options, stores: Sequence[ScoreStore | None]) -> None:
        self._folders = [Accumulator(options, store) for store in stores]

    def add(self, models: Sequence[Rows]) -> None:
        for folder, rows in zip(self._folders, models, strict=True):
            folder.add(rows)

    def result(self) -> list[State]:
        return [folder.result() for folder in self._folders]


def _evaluate(passes: Passes, job: Job, options: Options, names: list[str]) -> list[View]:
    share = replace(options, memory_limit=options.memory_limit // len(names))
    with ExitStack() as stack:
        stores = [
            stack.enter_context(closing(ScoreStore(share, job.spill_dir, job.threads)))
            if options.exact
            else None
            for _ in names
        ]
        by_thread = passes.run(lambda: _Folders(share, stores), job.threads, job.progress)
        views = []
        for name, store, states in zip(names, stores, zip(*by_thread, strict=True), strict=True):
            state = merge_states(states)
            state = state if store is None else made_exact(state, store)
            own = replace(options, score=name)
            views.append(View(replace(state, options=own, labels=passes.labels.seen)))
    return views
