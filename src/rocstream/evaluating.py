"""The one-call jobs: evaluate arrays, evaluate a source of any size, and compare models."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, TypeAlias, Unpack

from rocstream.accumulate.accumulator import fold_held
from rocstream.columns.check import Checker
from rocstream.columns.classes import LabelReader
from rocstream.comparison import Comparison
from rocstream.errors import InputError, quote
from rocstream.evaluation import Evaluation
from rocstream.inference.paired import Paired
from rocstream.options import TOLERANCE, Keywords, Options, is_expression, one_or_many, real_number
from rocstream.run import job
from rocstream.run.joins import Join
from rocstream.run.runner import Runner
from rocstream.run.venue import Venue
from rocstream.sources.arrays import ArrayReader
from rocstream.sources.request import Request
from rocstream.sources.source import Source
from rocstream.sources.spool import Spool

Ids: TypeAlias = str | Sequence[str] | Mapping[str, str]
_COLUMN_OPTIONS = ("by", "weight", "count", "total", "cluster", "group")


def evaluate(
    y_true: Any, y_score: Any, sample_weight: Any = None, **options: Unpack[Keywords]
) -> Evaluation:
    """Evaluate arrays in memory. The result is exact unless `bins` is given.

    >>> import rocstream as rs
    >>> rs.evaluate(["no", "yes", "no", "yes"], [0.1, 0.4, 0.5, 0.8]).roc_auc()
    0.75
    """
    checked = Options.parse({"exact": options.get("bins") is None, **options})
    if named := [name for name in _COLUMN_OPTIONS if getattr(checked, name)]:
        raise InputError(
            f"Arrays have no columns for {' or '.join(named)}. Use evaluate_stream(), which also "
            "takes a dict of arrays."
        )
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
    labels: Any = None,
    id: Ids | None = None,
    unmatched: str | Sequence[str] = "error",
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
    read again to sharpen them. docs/scale.md describes `executor`, and Spark DataFrames. `labels`
    is a second source, joined by `id`: see docs/logs.md.

    >>> import pyarrow as pa, rocstream as rs
    >>> table = pa.table({"y": [0, 1, 0, 1], "p": [0.1, 0.4, 0.5, 0.8]})
    >>> rs.evaluate_stream(table, label="y", score="p").roc_auc()
    0.75
    """
    checked = Options.parse(options)
    request, tolerance = Request.of(checked, filter), _checked_tolerance(tolerance)

    def evaluated(runner: Runner, memory_limit: int) -> Evaluation:
        views = job.first_pass(runner, request, [checked], tolerance, spill_dir, memory_limit)
        return Evaluation(job.second_pass(runner, request, views, tolerance)[0])

    source = _joined({"the scores": (source, ["score"])}, labels, id, unmatched, checked)
    return Venue(filesystem, threads, progress, spill_dir, executor).run(
        evaluated, source, request, checked
    )


def compare(
    source: Any,
    *,
    scores: Sequence[Any] | Mapping[str, Any] | None = None,
    labels: Any = None,
    id: Ids | None = None,
    unmatched: str | Sequence[str] = "error",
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

    `scores` lists columns or expressions, or maps the models' names to them. `source` may
    instead map the names to a source each, which are joined by `id`. It takes the sources and
    options of `evaluate_stream`, and reads at least twice. A source that can be read only once is
    spooled to `spill_dir`. A row that lacks one score is left out for all.

    >>> import rocstream as rs
    >>> rows = {"label": [0, 1, 0, 1], "old": [0.1, 0.4, 0.5, 0.8], "new": [0.1, 0.6, 0.5, 0.8]}
    >>> rs.compare(rows, scores=["old", "new"]).difference("new", "old", "roc_auc").value
    0.25
    """
    if "score" in options and scores is not None:
        raise InputError("compare takes scores, with two or more columns, and not score.")
    checked = Options.parse(options)
    request, tolerance = Request.of(checked, filter), _checked_tolerance(tolerance)
    score = request.columns.pop("score")
    named = _models(scores) if scores is not None else dict.fromkeys(_names_of(source, id), score)
    roles = [f"score:{i}" for i in range(len(named))]
    request.columns |= zip(roles, named.values(), strict=True)
    scored = {"the scores": (source, roles)}
    if id is not None and isinstance(source, Mapping) and set(map(str, source)) == set(named):
        own = {str(name): each for name, each in source.items()}
        scored = {
            f"the scores of {quote(n)}": (own[n], [role])
            for n, role in zip(named, roles, strict=True)
        }

    def compared(runner: Runner, memory_limit: int) -> Comparison:
        with ExitStack() as stack:
            again = runner.source
            if not again.repeatable:
                spool = stack.enter_context(closing(Spool(again, spill_dir)))
                runner.source, again = spool.source, spool.replay
            models = [replace(checked, score=name) for name in named]
            views = job.first_pass(runner, request, models, tolerance, spill_dir, memory_limit)
            runner.source = again
            views = job.second_pass(runner, request, views, tolerance)
            pairings = job.pair_up(runner, request, views)
        return Comparison(Paired(dict(zip(named, views, strict=True)), pairings))

    return Venue(filesystem, threads, progress, spill_dir, executor).run(
        compared, _joined(scored, labels, id, unmatched, checked), request, checked
    )


def _models(scores: Any) -> dict[str, Any]:
    """Each model's column or expression, by the model's name."""
    pairs = scores.items() if isinstance(scores, Mapping) else [(s, s) for s in one_or_many(scores)]
    named = {str(name): score for name, score in pairs}
    if len(pairs) < 2 or not all(isinstance(s, str) or is_expression(s) for s in named.values()):
        raise InputError(f"scores must give two or more columns or expressions: {quote(scores)}.")
    if len(named) < len(pairs):
        raise InputError(f"scores names a column twice: {quote(scores)}. Give each once.")
    return named


def _names_of(sources: Any, id: Ids | None) -> list[str]:
    if id is None or not isinstance(sources, Mapping) or len(set(map(str, sources))) < 2:
        raise InputError(
            'compare needs two or more models: columns, as in scores=["old", "new"], or a source '
            'for each, as in compare({"old": "a.csv", "new": "b.csv"}, id="txn").'
        )
    return list(map(str, sources))


def _joined(
    scored: Mapping[str, tuple[Any, list[str]]],
    labels: Any,
    id: Ids | None,
    unmatched: Any,
    options: Options,
) -> Any:
    """The one source, or the join of several."""
    if labels is not None or len(scored) > 1:
        return Join.parse(scored, labels, id, unmatched, options)
    if id is not None or list(one_or_many(unmatched)) not in ([], ["error"]):
        raise InputError("id and unmatched are for joining a second source. Pass it as labels.")
    return next(iter(scored.values()))[0]


def _checked_tolerance(tolerance: Any) -> float | None:
    return None if tolerance is None else real_number("tolerance", tolerance, 0)
