"""The main job: evaluate a source of any size in one call."""

import os
from contextlib import closing
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from rocstream.accumulate.accumulator import made_exact
from rocstream.accumulate.exact import ScoreStore
from rocstream.errors import InputError, changed_between_passes
from rocstream.evaluation import Evaluation
from rocstream.kernels.layout import KEY, MASS
from rocstream.metrics import ranking
from rocstream.metrics.view import View
from rocstream.options import Keywords, Options, real_number
from rocstream.run.fold import fold_source
from rocstream.sources.frames import library
from rocstream.sources.request import Request
from rocstream.sources.source import Source, open_source
from rocstream.state.state import State
from rocstream.threads import thread_count

TOLERANCE = 1e-4


def evaluate_stream(
    source: Any,
    *,
    filter: Any = None,
    filesystem: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
    tolerance: float | None = TOLERANCE,
    spill_dir: str | os.PathLike[str] | None = None,
    executor: Any = None,
    **options: Unpack[Keywords],
) -> Evaluation:
    """Evaluate files, a table or a stream of batches, in flat memory and on all cores.

    docs/inputs.md lists the sources, and docs/options.md the options. If the bins leave AUC or
    average precision less certain than `tolerance`, a source that allows it is read once more,
    exactly. docs/scale.md describes `executor`, and Spark DataFrames.

    >>> import pyarrow as pa, rocstream as rs
    >>> table = pa.table({"y": [0, 1, 0, 1], "p": [0.1, 0.4, 0.5, 0.8]})
    >>> rs.evaluate_stream(table, label="y", score="p").roc_auc()
    0.75
    """
    checked = Options.parse(options)
    request = Request.of(checked, filter)
    job = Job(threads, progress, tolerance, spill_dir)
    if library(source) == "pyspark":
        from rocstream.run.spark import fold_frame

        _refuse(
            "Spark reads and shares out a DataFrame itself, once, and sends only binned states",
            exact=checked.exact,
            tolerance=tolerance not in (None, TOLERANCE),
            executor=executor is not None,
            filesystem=filesystem is not None,
            threads=threads is not None,
            progress=bool(progress),
            spill_dir=spill_dir is not None,
        )
        return Evaluation(fold_frame(source, request, checked))
    opened = open_source(source, request, filesystem)
    if executor is None:
        return Evaluation(job.evaluate(opened, request, checked))
    from rocstream.run.executor import fold_on

    _refuse("An executor's workers send only binned states", exact=checked.exact)
    state = fold_on(executor, opened, request, checked, threads or 1, progress)
    return Evaluation(job.within_tolerance(View(state), opened, request, checked))


def _refuse(reason: str, **given: bool) -> None:
    if names := [name for name, is_given in given.items() if is_given]:
        raise InputError(
            f"{reason}, so {' and '.join(names)} cannot be honoured. Leave that out, or evaluate "
            "the rows from files on one machine."
        )


class Job:
    """How to run a pass, as opposed to what to compute."""

    def __init__(
        self,
        threads: int | None = None,
        progress: bool | None = None,
        tolerance: float | None = TOLERANCE,
        spill_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.threads, self.progress, self.spill_dir = thread_count(threads), progress, spill_dir
        self.tolerance = None if tolerance is None else real_number("tolerance", tolerance, 0)
        if spill_dir is not None and not os.path.isdir(spill_dir):
            raise InputError(
                f"spill_dir {os.fspath(spill_dir)!r} is not a folder. Create it first."
            )

    def evaluate(self, source: Source, request: Request, options: Options) -> View:
        if options.exact:
            return View(self.fold_exactly(source, request, options))
        view = View(fold_source(source, request, options, self.threads, self.progress))
        return self.within_tolerance(view, source, request, options)

    def within_tolerance(
        self, view: View, source: Source, request: Request, options: Options
    ) -> View:
        """The view of a first pass, with an exact second one here if it needs and allows that."""
        if source.repeatable and self.is_too_coarse(view):
            return sharpened(view, self.fold_exactly(source, request, replace(options, by=())))
        return view

    def is_too_coarse(self, view: View) -> bool:
        if self.tolerance is None or not view.options.default_bins:
            return False
        areas = (ranking.roc_auc(view), ranking.average_precision(view))
        return any(a.error_bounds[1] - a.error_bounds[0] > 2 * self.tolerance for a in areas)

    def fold_exactly(self, source: Source, request: Request, options: Options) -> State:
        with closing(ScoreStore(options, self.spill_dir, self.threads)) as store:
            state = fold_source(source, request, options, self.threads, self.progress, store=store)
            return made_exact(state, store)


def sharpened(view: View, again: State) -> View:
    """A binned state with the exact AUC and AP that a second pass over the same rows found."""
    first, second = view.state.overall, again.overall
    before, after = first.histograms[0], second.histograms.coarsened(view.options.max_bins)[0]
    same_keys = np.array_equal(before.view(np.int64)[:, KEY], after.view(np.int64)[:, KEY])
    if not (same_keys and np.allclose(before[:, MASS:], after[:, MASS:], rtol=1e-9, atol=0)):
        raise changed_between_passes()
    return View(replace(view.state, exact_areas=again.exact_areas))
