"""Evaluates pyarrow expressions on batches whose text columns may stand for other types."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from rocstream.columns.batch import RowLocation
from rocstream.columns.buffers import as_text, failing_row, is_text, plain, wrap
from rocstream.columns.numbers import parse_numbers
from rocstream.errors import CellError, InputError, printable, quote
from rocstream.sources.expression_text import mentioned, ordered_pairs, picks_by_position

# What text may stand for. The expression decides, by what it can be applied to.
_ORDERED = (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
_AS_TEXT = None
_MOST_TRIALS = 4096

Columns: TypeAlias = dict[str, pa.Array]
TextTypes: TypeAlias = dict[str, pa.DataType]


class Formula:
    """One expression over batches of one schema.

    `untyped` names the columns that are text only because their source has no types.
    """

    def __init__(self, expression: Any, schema: pa.Schema, untyped: Sequence[str]) -> None:
        if picks_by_position(expression):
            raise InputError(
                f"{quote(str(expression))} picks a column by its position. Use the column's name."
            )
        self._expression = expression
        self._names = mentioned(expression, schema.names)
        self._untyped = untyped
        self._types: TextTypes | None = None  # those that worked last

    def __call__(
        self, batch: pa.RecordBatch, location: RowLocation, decimal: str | None
    ) -> pa.Array:
        columns = {name: _computable(batch.column(name)) for name in self._names}
        columns = columns or {"": pa.nulls(len(batch))}
        if self._types is not None:
            with suppress(InputError):
                return self._compute(_typed(columns, self._types, location, decimal), location)
        failures = []
        for types in self._workable_types(columns, location):
            try:
                result = self._compute(_typed(columns, types, location, decimal), location)
            except InputError as error:
                failures.append(error)
            else:
                self._types = types
                return result
        raise failures[0]

    def _choices(self, name: str) -> tuple[pa.DataType | None, ...]:
        if name not in self._untyped:
            return (_AS_TEXT, *_ORDERED)
        # Two columns could also be ordered as text, so one bad cell would put 10 before 9.
        pairs = ordered_pairs(self._expression)
        if any(name in pair and set(pair) <= set(self._untyped) for pair in pairs):
            return _ORDERED
        return (*_ORDERED, _AS_TEXT, pa.bool_())

    def _workable_types(self, columns: Columns, location: RowLocation) -> Iterator[TextTypes]:
        """The types for the text columns that the expression takes: one at least, or an error."""
        text = [name for name, column in columns.items() if is_text(column.type)]
        choices = [self._choices(name) for name in text]
        failures, worked = [], False
        for kinds in islice(product(*choices), _MOST_TRIALS):
            types = {n: kind for n, kind in zip(text, kinds, strict=True) if kind is not None}
            try:
                self._run({n: pa.nulls(0, types.get(n, c.type)) for n, c in columns.items()})
            except pa.ArrowException as error:
                failures.append(error)
            else:
                worked = True
                yield types
        if not worked:
            remedy = "Check it against the columns' exact names and types."
            raise self._error(location(None), failures[0], remedy)

    def _compute(self, columns: Columns, location: RowLocation) -> pa.Array:
        try:
            return self._run(columns)
        except pa.ArrowException as error:
            table = pa.table(columns)
            row = failing_row(len(table), lambda n: self._run(table[:n]))
            raise self._error(location(row), error, "Correct the row or the expression.") from None

    def _run(self, columns: Columns | pa.Table) -> pa.Array:
        from pyarrow import acero

        steps = [
            acero.Declaration("table_source", acero.TableSourceNodeOptions(pa.table(columns))),
            acero.Declaration("project", acero.ProjectNodeOptions([self._expression])),
        ]
        table = acero.Declaration.from_sequence(steps).to_table(use_threads=False)
        return table.column(0).combine_chunks()

    def _error(self, where: str, error: Exception, remedy: str) -> InputError:
        reason = printable(str(error).partition("\n")[0].split(" in ")[0])
        return InputError(
            f"{where}: cannot compute {quote(str(self._expression))}: {reason}. {remedy}"
        )


def _computable(column: pa.Array) -> pa.Array:
    column = plain(column)
    return column.cast(pa.float32()) if pa.types.is_float16(column.type) else column


def _typed(
    columns: Columns, types: TextTypes, location: RowLocation, decimal: str | None
) -> Columns:
    typed = dict(columns)
    for name, kind in types.items():
        try:
            typed[name] = _read_as(as_text(columns[name]), kind, decimal)
        except CellError as error:
            raise location.error(name, error) from None
    return typed


def _read_as(text: pa.Array, kind: pa.DataType, decimal: str | None) -> pa.Array:
    if kind == pa.float64():
        parsed = parse_numbers(text, decimal)
        return wrap(parsed, ~np.isnan(parsed))
    try:
        return text.cast(kind)
    except pa.ArrowInvalid:
        row = failing_row(len(text), lambda n: text[:n].cast(kind))
        wanted = "true or false" if kind == pa.bool_() else "a time such as 2024-01-31 09:30:00"
        problem = f"{quote(text[row].as_py())} is not {wanted}. Correct the cell."
        raise CellError(problem, row) from None
