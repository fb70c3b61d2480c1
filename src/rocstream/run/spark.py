"""Folds each partition of a Spark DataFrame on its executor, and merges the results there too."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import pyarrow as pa
from pyspark import TaskContext

from rocstream.columns.batch import BATCH_ROWS, Piece, RowLocation, gathered
from rocstream.columns.classes import LabelReader
from rocstream.errors import CellError, InputError
from rocstream.options import Options
from rocstream.run.remote import outcome_of, received
from rocstream.run.runner import Runner, Work
from rocstream.sources.frames import Table
from rocstream.sources.request import Request
from rocstream.sources.source import Source
from rocstream.state.labels import Labels
from rocstream.state.state import M, merge_all
from rocstream.threads import at_most

Batches: TypeAlias = Iterable[pa.RecordBatch]
_OUTCOME = "origin string, outcome binary"


class SparkRunner(Runner):
    """The driver receives one row a pass, whatever the partitions."""

    def __init__(self, frame: Any, request: Request, options: Options) -> None:
        if not hasattr(type(frame), "mapInArrow") or frame.isStreaming:
            raise InputError(
                "Of Spark's objects, only a DataFrame that is not streaming can be evaluated. Call "
                "to_spark() on a pandas-on-Spark frame, and evaluate a stream in foreachBatch."
            )
        super().__init__(Source(lambda _: (), repeatable=True), options)  # no row comes here
        self._request = request
        self._names = list(request.select(frame.columns, "the Spark DataFrame"))
        self._frame = frame.select(*(f"`{name.replace('`', '``')}`" for name in self._names)).toDF(
            *(f"c{i}" for i in range(len(self._names)))  # mapInArrow trips on a dot in a name
        )

    def run(self, work: Work[M]) -> M:
        fold = partial(_fold, work, self._names, self._request, self.options)
        rows = (
            self._frame.mapInArrow(partial(_outcome, fold), _OUTCOME)
            .repartition(1)  # unlike coalesce, it leaves the folding parallel
            .mapInArrow(partial(_outcome, partial(_merge, self.options)), _OUTCOME)
            .collect()
        )
        result, self.labels = received(bytes(rows[0].outcome)) if rows else (None, Labels())
        return work(LabelReader(self.options)).result() if result is None else result


def _outcome(task: Callable[[Batches], tuple[Any, Labels]], batches: Batches) -> Batches:
    with at_most(1):  # Spark gives a task one core
        outcome = outcome_of(partial(task, batches))
    yield pa.record_batch({"origin": [_origin()], "outcome": [outcome]})


def _origin() -> str:
    return f"the Spark DataFrame, partition {TaskContext.get().partitionId()}"


def _fold(
    work: Work[M], names: list[str], request: Request, options: Options, batches: Batches
) -> tuple[M, Labels]:
    def pieces(threads: int) -> Iterator[Piece]:
        row = 0
        # Spark's batches are small, and their size is the user's setting.
        for batch in map(pa.concat_batches, gathered(batches, type, BATCH_ROWS)):
            yield from Table(batch.rename_columns(names), request, _origin()).pieces(row)
            row += len(batch)

    runner = Runner(Source(pieces, repeatable=False), options)
    return runner.run(work), runner.labels


def _merge(options: Options, batches: Batches) -> tuple[Any, Labels]:
    seen = Labels()

    def results() -> Iterator[Any]:
        nonlocal seen
        for row in (row for batch in batches for row in batch.to_pylist()):
            result, labels = received(row["outcome"])
            try:
                for label in (labels.positive, labels.negative):
                    seen, _ = seen.admit(label, options)
            except InputError as error:
                cell = CellError(str(error), **error.suggested)
                raise RowLocation(row["origin"]).error(options.label, cell) from None
            yield result

    first = next(rest := results(), None)
    return (None if first is None else merge_all(chain([first], rest))), seen
