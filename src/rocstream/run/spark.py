"""Folds each partition of a Spark DataFrame on its executor, and merges the states there too."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import pyarrow as pa
from pyspark import TaskContext

from rocstream.columns.batch import BATCH_ROWS, Piece, RowLocation
from rocstream.errors import CellError, InputError
from rocstream.options import Options
from rocstream.run.fold import fold_source
from rocstream.sources.frames import Table
from rocstream.sources.request import Request
from rocstream.sources.source import Source
from rocstream.state.file import from_bytes, to_bytes
from rocstream.state.labels import Labels
from rocstream.state.state import State, merge_states

Batches: TypeAlias = Iterable[pa.RecordBatch]
# What a task sends on. Bad data is a result, so that Spark neither retries it nor logs a crash.
_OUTCOME = "origin string, state binary, error string"
_OUTCOME_SCHEMA = pa.schema({"origin": pa.string(), "state": pa.binary(), "error": pa.string()})


def fold_frame(frame: Any, request: Request, options: Options) -> State:
    """The binned state of a DataFrame. The driver receives one row, whatever the partitions."""
    if not hasattr(type(frame), "mapInArrow") or frame.isStreaming:
        raise InputError(
            "Of Spark's objects, only a DataFrame that is not streaming can be evaluated. Call "
            "to_spark() on a pandas-on-Spark frame, and evaluate a stream in foreachBatch."
        )
    names = list(request.select(frame.columns, "the Spark DataFrame"))
    outcomes = (
        frame.select(*(f"`{name.replace('`', '``')}`" for name in names))
        .toDF(*(f"c{i}" for i in range(len(names))))  # mapInArrow trips on a dot in a name
        .mapInArrow(partial(_outcome, partial(_fold, names, request, options)), _OUTCOME)
        .repartition(1)  # unlike coalesce, it leaves the folding parallel
        .mapInArrow(partial(_outcome, partial(_merge, options)), _OUTCOME)
        .collect()
    )
    return _state_of(outcomes[0].asDict()) if outcomes else State.empty(options)


def _outcome(work: Callable[[Batches], State], batches: Batches) -> Batches:
    outcome: dict[str, Any] = {"origin": _origin()}
    try:
        outcome["state"] = to_bytes(work(batches))
    except InputError as error:
        outcome["error"] = str(error)
    yield pa.RecordBatch.from_pylist([outcome], _OUTCOME_SCHEMA)


def _state_of(outcome: dict[str, Any]) -> State:
    if outcome["error"] is not None:
        raise InputError(outcome["error"])
    return from_bytes(bytes(outcome["state"]))


def _origin() -> str:
    return f"the Spark DataFrame, partition {TaskContext.get().partitionId()}"


def _fold(names: list[str], request: Request, options: Options, batches: Batches) -> State:
    def pieces(threads: int) -> Iterator[Piece]:
        row = 0
        for batch in _joined(batches):
            yield from Table(batch.rename_columns(names), request, _origin()).pieces(row)
            row += len(batch)

    return fold_source(Source(pieces, repeatable=False), request, options, threads=1)


def _joined(batches: Batches) -> Batches:
    """Spark's batches are small, and their size is the user's setting."""
    held, rows = [], 0
    for batch in batches:
        held.append(batch)
        rows += len(batch)
        if rows >= BATCH_ROWS // 2:
            yield pa.concat_batches(held)
            held, rows = [], 0
    if held:
        yield pa.concat_batches(held)


def _merge(options: Options, batches: Batches) -> State:
    def states() -> Iterator[State]:
        labels = Labels()
        for outcome in chain.from_iterable(batch.to_pylist() for batch in batches):
            state = _state_of(outcome)
            try:
                for label in (state.labels.positive, state.labels.negative):
                    labels, _ = labels.admit(label, options)
            except InputError as error:
                raise RowLocation(outcome["origin"]).error(
                    options.label, CellError(str(error))
                ) from None
            yield state

    return merge_states(chain([State.empty(options)], states()))
