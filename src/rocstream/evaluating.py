"""The one-call jobs: evaluate arrays, evaluate a source of any size, and compare models."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, Unpack

from rocstream.accumulate.accumulator import fold_held
from rocstream.columns.check import Checker
from rocstream.columns.classes import LabelReader
from rocstream.comparison import Comparison
from rocstream.errors import InputError, quote
from rocstream.evaluation import Evaluation
from rocstream.inference.paired import Paired
from rocstream.options import TOLERANCE, Keywords, Options, is_expression, one_or_many, real_number
from rocstream.run import job
from rocstream.run.runner import Runner
from rocstream.sources.arrays import ArrayReader
from rocstream.sources.frames import library
from rocstream.sources.request import Request
from rocstream.sources.source import Source, open_source
from rocstream.sources.spool import Spool
from rocstream.threads import at_most


def evaluate(
    y_true: Any, y_score: Any, sample_weight: Any = None, **options: Unpack[Keywords]
) -> Evaluation:
    """Evaluate arrays in memory. The result is exact unless `bins` is given.

    >>> import rocstream as rs
    >>> rs.evaluate(["no", "yes", "no", "yes"], [0.1, 0.4, 0.5, 0.8]).roc_auc()
    0.75
    """
    checked = Options.parse({"exact": options.get("bins") is None, **options})
    if checked.by or checked.count or checked.weight:
        raise InputError("Arrays have no columns for by, count or weight. Use evaluate_stream().")
    batch, request = ArrayReader(checked).batch(y_true, y_score, sample_weight), Request.of(checked)
    if not checked.exact:
        runner = Runner(Source(lambda _: batch.pieces(), repeatable=True), checked)
        return Evaluation(job.first_pass(runner, request, [checked])[0])
    labels = LabelReader(checked)
    state = fold_held([Checker(checked, request.columns, labels).rows(batch)], checked)
    return Evaluation(replace(state, labels=labels.seen))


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
    average precision less certain than `tolerance`, or hide many rows, a source that allows it is
    read again to sharpen them. docs/scale.md describes `executor`, and Spark DataFrames.

    >>> import pyarrow as pa, rocstream as rs
    >>> table = pa.table({"y": [0, 1, 0, 1], "p": [0.1, 0.4, 0.5, 0.8]})
    >>> rs.evaluate_stream(table, label="y", score="p").roc_auc()
    0.75
    """
    checked = Options.parse(options)
    request, tolerance = Request.of(checked, filter), _checked_tolerance(tolerance)
    runner = _runner(source, request, checked, filesystem, threads, progress, spill_dir, executor)
    with at_most(threads):
        views = job.first_pass(runner, request, [checked], tolerance, spill_dir)
        return Evaluation(job.second_pass(runner, request, views, tolerance)[0])


def compare(
    source: Any,
    *,
    scores: Sequence[Any] | Mapping[str, Any],
    filter: Any = None,
    filesystem: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
    tolerance: float | None = TOLERANCE,
    spill_dir: str | os.PathLike[str] | None = None,
    executor: Any = None,
    **options: Unpack[Keywords],
) -> Comparison:
    """Evaluate several scores on the same rows, with paired differences between them.

    `scores` lists columns or expressions, or maps the models' names to them. It takes the sources
    and options of `evaluate_stream`, and reads at least twice. A source that can be read only once
    is spooled to `spill_dir`. A row that lacks one score is left out for all.

    >>> import rocstream as rs
    >>> rows = {"label": [0, 1, 0, 1], "old": [0.1, 0.4, 0.5, 0.8], "new": [0.1, 0.6, 0.5, 0.8]}
    >>> rs.compare(rows, scores=["old", "new"]).difference("new", "old", "roc_auc").value
    0.25
    """
    if "score" in options:
        raise InputError("compare takes scores, with two or more columns, and not score.")
    named, checked = _models(scores), Options.parse(options)
    request, tolerance = Request.of(checked, filter), _checked_tolerance(tolerance)
    del request.columns["score"]
    request.columns |= {f"score:{i}": score for i, score in enumerate(named.values())}
    runner = _runner(source, request, checked, filesystem, threads, progress, spill_dir, executor)
    with at_most(threads), ExitStack() as stack:
        again = runner.source
        if not again.repeatable:
            spool = stack.enter_context(closing(Spool(again, spill_dir)))
            runner.source, again = spool.source, spool.replay
        models = [replace(checked, score=name) for name in named]
        views = job.first_pass(runner, request, models, tolerance, spill_dir)
        runner.source = again
        views = job.second_pass(runner, request, views, tolerance)
        spreads = job.pair_up(runner, request, views)
    return Comparison(Paired(dict(zip(named, views, strict=True)), spreads))


def _models(scores: Any) -> dict[str, Any]:
    """Each model's column or expression, by the model's name."""
    pairs = scores.items() if isinstance(scores, Mapping) else [(s, s) for s in one_or_many(scores)]
    named = {str(name): score for name, score in pairs}
    if len(pairs) < 2 or not all(isinstance(s, str) or is_expression(s) for s in named.values()):
        raise InputError(f"scores must give two or more columns or expressions: {quote(scores)}.")
    if len(named) < len(pairs):
        raise InputError(f"scores names a column twice: {quote(scores)}. Give each once.")
    return named


def _checked_tolerance(tolerance: Any) -> float | None:
    return None if tolerance is None else real_number("tolerance", tolerance, 0)


def _runner(
    source: Any,
    request: Request,
    options: Options,
    filesystem: Any,
    threads: int | None,
    progress: bool | None,
    spill_dir: str | os.PathLike[str] | None,
    executor: Any,
) -> Runner:
    if spill_dir is not None and not os.path.isdir(spill_dir):
        raise InputError(f"spill_dir {os.fspath(spill_dir)!r} is not a folder. Create it first.")
    if library(source) == "pyspark":
        from rocstream.run.spark import SparkRunner

        _refuse(
            "Spark reads and shares out a DataFrame itself, and sends only binned states",
            exact=options.exact,
            executor=executor is not None,
            filesystem=filesystem is not None,
            threads=threads is not None,
            progress=bool(progress),
            spill_dir=spill_dir is not None,
        )
        return SparkRunner(source, request, options)
    local = Runner(open_source(source, request, filesystem), options, progress)
    if executor is None:
        return local
    from rocstream.run.executor import ExecutorRunner

    _refuse("An executor's workers send only binned states", exact=options.exact)
    return ExecutorRunner(local, request, executor, threads)


def _refuse(reason: str, **given: bool) -> None:
    if names := [name for name, is_given in given.items() if is_given]:
        raise InputError(
            f"{reason}, so {' and '.join(names)} cannot be honoured. Leave that out, or evaluate "
            "the rows from files on one machine."
        )
