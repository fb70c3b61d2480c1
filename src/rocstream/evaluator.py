"""Evaluating a batch at a time, evaluating arrays, and merging results."""

from collections.abc import Iterable
from dataclasses import replace
from threading import Lock
from typing import Any, Unpack

import pyarrow as pa

from rocstream.accumulate.accumulator import fold_held
from rocstream.accumulate.pending import Ledger
from rocstream.accumulate.tray import Tray
from rocstream.columns.batch import Batch, RowLocation
from rocstream.columns.buffers import without_nulls
from rocstream.columns.check import Checker
from rocstream.columns.classes import LabelReader
from rocstream.errors import InputError
from rocstream.evaluation import Evaluation
from rocstream.options import Keywords, Options
from rocstream.run.fold import fold_source
from rocstream.sources.arrays import array_batch
from rocstream.sources.request import Request
from rocstream.sources.source import Source, open_source
from rocstream.state.file import from_bytes, to_bytes
from rocstream.state.state import State, merge_states
from rocstream.threads import thread_count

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

    _ledger: Ledger
    _tray: Tray

    def __init__(self, **options: Unpack[Keywords]) -> None:
        self._start(Options.parse(options))

    def update(self, source: Any) -> None:
        """Add any local source that `evaluate_stream` takes."""
        if self._is_plain and type(source) is pa.RecordBatch:
            columns = self._request.pick(source, _TABLE).columns
            if self._stage(without_nulls(columns["label"]), without_nulls(columns["score"])):
                return
        opened = open_source(source, self._request)
        if opened.n_rows is not None and opened.n_rows < _LARGE_UPDATE:
            self._add_batches(batch for piece in opened.pieces(1) for batch in piece)
        else:
            self._add_source(opened)

    def update_arrays(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> None:
        """Add labels and scores of one shape: lists, arrays, Series or tensors."""
        if self._is_plain and sample_weight is None and self._stage(y_true, y_score):
            return
        options = self._options
        if options.by or options.count:
            raise InputError("Arrays have no columns for by or count. Pass a table to update().")
        if options.weight and sample_weight is None:
            raise InputError("This evaluator is weighted. Pass sample_weight.")
        batch = array_batch(y_true, y_score, sample_weight)
        if batch.n_rows < _LARGE_UPDATE or options.exact:
            self._add_batches([batch])
        else:
            self._add_source(Source(lambda _: batch.pieces(), repeatable=True))

    def merge(self, other: "Evaluator | Evaluation") -> None:
        """Add all that another evaluator or evaluation has seen."""
        state = _state_of(other)
        with self._lock:
            self._commit(self._all().merged(state))

    def reset(self) -> None:
        """Forget all rows, and keep the options."""
        with self._lock:
            self._commit(Ledger(State.empty(self._options)))

    def result(self) -> Evaluation:
        """The evaluation so far. Later updates do not change it."""
        with self._lock:
            self._commit(self._all().settled())
            return Evaluation(self._ledger.state)

    def __repr__(self) -> str:
        return f"<Evaluator of {self._options.score!r} after {self.result().n_rows:,} rows>"

    def __getstate__(self) -> tuple[Options, bytes]:
        return self._options, to_bytes(self.result()._state)

    def __setstate__(self, saved: tuple[Options, bytes]) -> None:
        self._start(saved[0])
        self._commit(Ledger(from_bytes(saved[1])))

    def _start(self, options: Options) -> None:
        self._options, self._request = options, Request.of(options)
        self._checker = Checker(options, self._request, LabelReader(options))
        self._lock = Lock()
        converted = options.lower_is_positive or options.expressions
        self._is_plain = len(self._request.columns) == 2 and not (converted or options.exact)
        self._commit(Ledger(State.empty(options)))

    def _all(self) -> Ledger:
        """The ledger with the tray's rows."""
        staged = self._tray.rows()
        return self._ledger.added(staged, self._ledger.labels) if staged else self._ledger

    def _commit(self, ledger: Ledger) -> None:
        self._ledger, self._tray = ledger, Tray(LabelReader(self._options, ledger.labels))

    def _stage(self, labels: object, scores: object) -> bool:
        with self._lock:
            return self._tray.take(labels, scores)

    def _add_batches(self, batches: Iterable[Batch]) -> None:
        with self._lock:
            labels = self._checker.labels
            labels.seen = self._ledger.labels
            rows = [self._checker.rows(batch).copy() for batch in batches]
            self._commit(self._all().added(rows, labels.seen))

    def _add_source(self, source: Source) -> None:
        state = fold_source(
            source, self._request, self._options, thread_count(None), labels=self._ledger.labels
        )
        self.merge(Evaluation(state))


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
    batch, request = array_batch(y_true, y_score, sample_weight), Request.of(checked)
    if not checked.exact:
        source = Source(lambda _: batch.pieces(), repeatable=True)
        return Evaluation(fold_source(source, request, checked, thread_count(None)))
    labels = LabelReader(checked)
    state = fold_held([Checker(checked, request, labels).rows(batch)], checked, thread_count(None))
    return Evaluation(replace(state, labels=labels.seen))


def merge(evaluations: Iterable[Evaluation | Evaluator]) -> Evaluation:
    """One evaluation of all the rows that several have seen.

    >>> import rocstream as rs
    >>> rs.merge([rs.evaluate([0, 1], [0.1, 0.2]), rs.evaluate([0, 1], [0.8, 0.9])]).roc_auc()
    0.75
    """
    if not isinstance(evaluations, Iterable):
        raise InputError("merge takes a list of evaluations, as in merge([first, second]).")
    return Evaluation(merge_states(map(_state_of, evaluations)))


def _state_of(source: object) -> State:
    if isinstance(source, Evaluator):
        source = source.result()
    if not isinstance(source, Evaluation):
        raise InputError(
            f"Cannot merge a {type(source).__name__}. Pass an Evaluation or an Evaluator; "
            "for a saved one, call load() first."
        )
    return source._state
