"""Folds each partition of a Spark DataFrame on its executor, and merges the results there too."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from itertools import chain
from operator import getitem
from typing import Any, TypeAlias

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.functions import coalesce

from rocstream.columns.batch import BATCH_ROWS, Piece, RowLocation, gathered
from rocstream.columns.classes import LabelReader
from rocstream.errors import CellError, InputError
from rocstream.options import Options
from rocstream.run.remote import outcome_of, packed, received, unpacked
from rocstream.run.runner import Runner, Work
from rocstream.sources.frames import Table
from rocstream.sources.names import find
from rocstream.sources.request import Request
from rocstream.sources.source import Source
from rocstream.state.labels import Labels
from rocstream.state.state import M, merge_all
from rocstream.threads import at_most

Batches: TypeAlias = Iterable[pa.RecordBatch]
_OUTCOME = "origin string, outcome binary"


class SparkRunner(Runner):
    """The driver receives one row a pass, whatever the partitions."""

    shares_memory = False

    def __init__(self, frame: Any, request: Request, options: Options) -> None:
        super().__init__(Source(lambda _: (), repeatable=True), options)  # no row comes here
        self._request, (self._frame, self._names) = request, _selected(frame, request)

    def run(self, work: Work[M], *, whole_groups: bool = False) -> M:
        fold = partial(_fold, work, self._names, self._request, self.options)
        rows = (
            (self._by_group() if whole_groups else self._frame)
            .mapInArrow(partial(_outcome, fold), _OUTCOME)
            .repartition(1)  # unlike coalesce, it leaves the folding parallel
            .mapInArrow(partial(_outcome, partial(_merge, self.options)), _OUTCOME)
            .collect()
        )
        result, self.labels = received(bytes(rows[0].outcome)) if rows else (None, Labels())
        return work(LabelReader(self.options)).result() if result is None else result

    def _by_group(self) -> Any:
        if not isinstance(group := self._request.columns["group"], str):
            raise InputError("Spark shuffles by group, so add it as a column and pass its name.")
        name, rest = find(group, self._names, "the Spark DataFrame", "group")
        ids = self._frame[f"c{self._names.index(name)}"]
        ids = reduce(getitem, rest.split(".") if rest else (), ids).cast("string")
        # Texts such as "7" and "7.0" are one id.
        return self._frame.repartition(coalesce(ids.try_cast("double").cast("string"), ids))


def through_the_driver(frame: Any, request: Request) -> Iterator[pa.RecordBatch]:
    """The wanted columns as a stream, a partition at a time, for joining them here."""
    frame, names = _selected(frame, request)
    for row in frame.mapInArrow(_as_bytes, "rows binary").toLocalIterator():
        yield unpacked(bytes(row.rows)).rename_columns(names)


def _as_bytes(batches: Batches) -> Batches:
    return (pa.record_batch({"rows": [packed(batch)]}) for batch in batches)


def _selected(frame: Any, request: Request) -> tuple[Any, list[str]]:
    """The wanted columns under plain names, since mapInArrow trips on a dot, and their own."""
    if not hasattr(type(frame), "mapInArrow") or frame.isStreaming:
        raise InputError(
            "Of Spark's objects, only a DataFrame that is not streaming can be evaluated. Call "
            "to_spark() on a pandas-on-Spark frame, and evaluate a stream in foreachBatch."
        )
    names = list(request.select(frame.columns, "the Spark DataFrame"))
    wanted = frame.select(*(f"`{name.replace('`', '``')}`" for name in names))
    return wanted.toDF(*(f"c{i}" for i in range(len(names)))), names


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
