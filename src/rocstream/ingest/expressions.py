"""Evaluates pyarrow expressions on batches whose text columns may stand for other types."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.errors import CellError, InputError, printable, quote
from rocstream.ingest.batch import Place
from rocstream.ingest.buffers import compute, is_text, plain, wrap
from rocstream.ingest.names import mentioned
from rocstream.ingest.numbers import parse_numbers

# What text may stand for. The expression decides, by what it can be applied to.
_READINGS = (pa.float64(), None, pa.bool_(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
_MOST_TRIALS = 4096


class Formula:
    """One expression over batches of one schema.

    `untyped` names the columns that are text only because their source has no types.
    """

    def __init__(self, expression: Any, schema: pa.Schema, untyped: Sequence[str]) -> None:
        self._expression = expression
        self._names = mentioned(expression, schema.names)
        self._untyped = untyped
        self._readings: dict[str, pa.DataType] | None = None

    def __call__(self, batch: pa.RecordBatch, place: Place, decimal: str | None) -> pa.Array:
        columns = {name: _computable(batch.column(name)) for name in self._names}
        if self._readings is not None:
            typed = _typed(columns, self._readings, place, decimal)
            return self._evaluate(typed, len(batch), place)
        failure = None
        for readings in self._workable_readings(columns, place):
            try:
                typed = _typed(columns, readings, place, decimal)
            except InputError as error:
                failure = failure or error
                continue
            self._readings = readings
            return self._evaluate(typed, len(batch), place)
        assert failure is not None
        raise failure

    def _workable_readings(
        self, columns: dict[str, pa.Array], place: Place
    ) -> Iterator[dict[str, pa.DataType]]:
        text = [name for name, column in columns.items() if is_text(column.type)]
        choices = [_READINGS if name in self._untyped else (None, pa.float64()) for name in text]
        failure, worked = None, False
        for _, kinds in zip(range(_MOST_TRIALS), product(*choices), strict=False):
            readings = {n: kind for n, kind in zip(text, kinds, strict=True) if kind is not None}
            empty = {n: pa.nulls(0, readings.get(n, c.type)) for n, c in columns.items()}
            try:
                self._evaluate(empty, 0, place)
            except InputError as error:
                failure = failure or error
                continue
            worked = True
            yield readings
        if failure and not worked:
            raise failure

    def _evaluate(self, columns: dict[str, pa.Array], n_rows: int, place: Place) -> pa.Array:
        from pyarrow import acero

        table = pa.table(columns or {"": pa.nulls(n_rows)})
        steps = [
            acero.Declaration("table_source", acero.TableSourceNodeOptions(table)),
            acero.Declaration("project", acero.ProjectNodeOptions([self._expression])),
        ]
        try:
            result = acero.Declaration.from_sequence(steps).to_table(use_threads=False)
        except pa.ArrowException as error:
            reason = printable(str(error).splitlines()[0].split(" in ")[0])
            raise InputError(
                f"{place(None)}: cannot compute {quote(str(self._expression))}: {reason}. "
                "Check the expression against the columns' exact names and types."
            ) from error
        return result.column(0).combine_chunks()


def _computable(column: pa.Array) -> pa.Array:
    column = plain(column)
    return column.cast(pa.float32()) if pa.types.is_float16(column.type) else column


def _typed(
    columns: dict[str, pa.Array],
    readings: dict[str, pa.DataType],
    place: Place,
    decimal: str | None,
) -> dict[str, pa.Array]:
    typed = dict(columns)
    for name, kind in readings.items():
        try:
            if kind == pa.float64():
                parsed = parse_numbers(columns[name], decimal)
                typed[name] = wrap(parsed, ~np.isnan(parsed))
            else:
                typed[name] = compute().cast(columns[name], kind)
        except CellError as error:
            raise place.error(name, error) from None
        except pa.ArrowInvalid as error:
            raise place.error(name, CellError(f"{printable(error)}. Correct the cell.")) from None
    return typed
