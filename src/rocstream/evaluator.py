"""Evaluating a batch at a time, and merging results."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

import pyarrow as pa

from rocstream.accumulate.pending import PendingRows
from rocstream.columns.batch import Batch, RowLocation
from rocstream.columns.buffers import without_nulls
from rocstream.columns.check import Checker
from rocstream.columns.classes import LabelReader
from rocstream.errors import InputError
from rocstream.evaluation import Evaluation, view_of
from rocstream.forks import ForkSafeLock
from rocstream.options import Keywords, Options
from rocstream.run.job import first_pass
from rocstream.run.runner import Runner
from rocstream.sources.arrays import ArrayReader
from rocstream.sources.request import Request
from rocstream.sources.source import Source, open_source
from rocstream.state.saved import from_bytes, to_bytes
from rocstream.state.state import State, merge_all

# An update with fewer rows waits for company. A larger one is worth folding on all cores at once.
_LARGE_UPDATE = 1 << 21
_TABLE = RowLocation("the table")


class Evaluator:
    """Evaluates data as it comes. It takes the options in docs/options.md.

    An update or a merge that raises leaves it as it was. Threads may share one.

    >>> import rocstream as rs
    >>> evaluator = rs.Evaluator(label="y", score="p")
    >>> evaluator.update({"y": [0, 1], "p": [0.1, 0.4]})
    >>> evaluator.update_arrays([0, 1], [0.5, 0.8])
    >>> evaluator.result().roc_auc()
    0.75
    """

    _rows: PendingRows

    def __init__(self, *, filter: Any = None, **options: Unpack[Keywords]) -> None:
        self._start(Options.parse(options), filter)

    def update(self, source: Any) -> None:
        """Add any local source that `evaluate_stream` takes."""
        if self._is_plain and type(source) is pa.RecordBatch:
            columns = self._request.pick(source, _TABLE).columns
            if self._stage(without_nulls(columns["label"]), without_nulls(columns["score"])):
                return
        opened = open_source(source, self._request)
        if opened.n_rows is not None and opened.n_rows < _LARGE_UPDATE:
            self._add_batches(opened.batches())
        else:
            self._add_source(opened)

    def update_arrays(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> None:
        """Add labels and scores of one shape: lists, arrays, Series or tensors."""
        if self._is_plain and sample_weight is None and self._stage(y_true, y_score):
            return
        options = self._options
        if options.by or options.has_counts or options.cluster or self._request.filters:
            raise InputError(
                "Arrays have no columns for by, count, total, cluster or filter. Call update()."
            )
        if options.weight and sample_weight is None:
            raise InputError("This evaluator is weighted. Pass sample_weight.")
        batch = self._arrays.batch(y_true, y_score, sample_weight)
        if len(batch) < _LARGE_UPDATE:
            self._add_batches([batch])
        else:
            self._add_source(Source(lambda _: batch.pieces(), repeatable=True))

    def merge(self, other: "Evaluator | Evaluation") -> None:
        """Add all that another evaluator or evaluation has seen."""
        state = _state_of(other)
        with self._lock:
            self._rows = self._rows.merged(state)

    def reset(self) -> None:
        """Forget all rows, and keep the options."""
        with self._lock:
            self._rows = PendingRows(State.empty(self._options))
            self._arrays = ArrayReader(self._options)

    def result(self) -> Evaluation:
        """The evaluation so far. Later updates do not change it."""
        with self._lock:
            self._rows = self._rows.settled()
            return Evaluation(self._rows.state)

    def __repr__(self) -> str:
        return f"<Evaluator of {self._options.score!r} after {self.result().n_rows:,} rows>"

    def __getstate__(self) -> tuple[Any, ...]:
        return self._options, to_bytes(_state_of(self)), self._filter

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        options, state, *filter = saved
        self._start(options, *filter)
        self._rows = PendingRows(from_bytes(state))

    def _start(self, options: Options, filter: Any = None) -> None:
        if options.group:
            raise InputError(
                "An Evaluator cannot know when it has all of a group's rows, so it takes no group. "
                "Pass the batches to evaluate_stream(), or use cluster for the intervals alone."
            )
        self._options, self._filter, self._request = options, filter, Request.of(options, filter)
        self._checker = Checker(options, self._request.columns, LabelReader(options))
        self._lock, self._rows = ForkSafeLock(), PendingRows(State.empty(options))
        self._arrays = ArrayReader(options)
        converted = options.lower_is_positive or options.expressions or self._request.filters
        self._is_plain = len(self._request.columns) == 2 and not (converted or options.exact)

    def _stage(self, labels: object, scores: object) -> bool:
        with self._lock:
            return self._rows.stage(labels, scores)

    def _add_batches(self, batches: Iterable[Batch]) -> None:
        with self._lock:
            labels = self._checker.labels
            labels.seen = self._rows.labels
            rows = [self._checker.rows(batch).copy() for batch in batches]
            self._rows = self._rows.added(rows, labels.seen)

    def _add_source(self, source: Source) -> None:
        options, seen = self._options, self._rows.labels
        if not options.exact:
            runner = Runner(source, options, labels=seen)
            self.merge(Evaluation(first_pass(runner, self._request, [options])[0]))
            return
        # A batch at a time, so that the memory limit holds, and apart, so that a failure is undone.
        apart = PendingRows(State.empty(options))
        checker = Checker(options, self._request.columns, LabelReader(options, seen))
        for batch in source.batches():
            apart = apart.added([checker.rows(batch).copy()], checker.labels.seen)
        source.confirm()
        self.merge(Evaluation(replace(apart.settled().state, n_files=len(source.files))))


def merge(evaluations: Iterable[Evaluation | Evaluator]) -> Evaluation:
    """One evaluation of all the rows that several have seen.

    >>> import rocstream as rs
    >>> rs.merge([rs.evaluate([0, 1], [0.1, 0.2]), rs.evaluate([0, 1], [0.8, 0.9])]).roc_auc()
    0.75
    """
    if not isinstance(evaluations, Iterable):
        raise InputError("merge takes a list of evaluations, as in merge([first, second]).")
    return Evaluation(merge_all(map(_state_of, evaluations)))


def _state_of(source: object) -> State:
    if isinstance(source, Evaluator):
        source = source.result()
    if not isinstance(source, Evaluation):
        raise InputError(
            f"Cannot merge a {type(source).__name__}. Pass an Evaluation or an Evaluator; "
            "for a saved one, call load() first."
        )
    return view_of(source).state
