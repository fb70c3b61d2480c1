"""Evaluates pyarrow expressions on batches whose text columns may stand for other types."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from rocstream.columns.batch import RowLocation
from rocstream.columns.buffers import as_text, compute, failing_row, is_text, plain, wrap
from rocstream.columns.text import TIME, parse_booleans, parse_integers, parse_numbers, parse_times
from rocstream.errors import CellError, InputError, printable, quote
from rocstream.sources.expression_text import (
    equal_pairs,
    mentioned,
    ordered_pairs,
    picks_by_position,
    wants_other_than_text,
)

# What text may stand for. The expression decides, by what it can be applied to.
_ORDERED = (pa.float64(), pa.int64(), pa.timestamp("us"), TIME)
_AS_TEXT = pa.large_string()
_WHOLE_TEXT = pa.string()  # with 7.0 as 7, for two columns that may hold words or numbers
_MOST_TRIALS = 4096

Columns: TypeAlias = dict[str, pa.Array]
TextTypes: TypeAlias = dict[str, pa.DataType]


class Formula:
    """One expression over batches of one schema.

    `untyped` names the columns that are text only because their source has no types.
    """

    def __init__(
        self, expression: Any, schema: pa.Schema, untyped: Sequence[str], *, is_filter: bool = False
    ) -> None:
        if picks_by_position(expression):
            raise InputError(
                f"{quote(str(expression))} picks a column by its position. Use the column's name."
            )
        self._expression = expression
        self._names = mentioned(expression, schema.names)
        self._untyped = untyped
        self._is_flag = is_filter and str(expression) in self._names  # a column alone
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

    def _choices(self, name: str, kind: pa.DataType) -> tuple[pa.DataType, ...]:
        """What to try, in order. Cells never decide between text and another type."""
        if self._is_flag and is_text(kind):
            return (pa.bool_(),)
        if pa.types.is_integer(kind):  # a partition's key
            return (_AS_TEXT, kind) if self._fits_text(name) else (kind,)
        if not self._fits_text(name):
            return (*_ORDERED, pa.bool_())
        paired = any(name in pair for pair in equal_pairs(self._expression))
        return (
            _WHOLE_TEXT if paired and name in self._untyped else _AS_TEXT,
            *_ORDERED,
            pa.bool_(),
        )

    def _fits_text(self, name: str) -> bool:
        # Two columns could also be ordered as text, which would put 10 before 9.
        pairs = [pair for pair in ordered_pairs(self._expression) if name in pair]
        ordered = any(set(pair) <= set(self._untyped) for pair in pairs)
        return name not in self._untyped or not (
            ordered or wants_other_than_text(self._expression, name)
        )

    def _workable_types(self, columns: Columns, location: RowLocation) -> Iterator[TextTypes]:
        """The types for the text columns that the expression takes: one at least, or an error."""
        text = [
            name
            for name, column in columns.items()
            if is_text(column.type) or (name in self._untyped and pa.types.is_integer(column.type))
        ]
        choices = [self._choices(name, columns[name].type) for name in text]
        failures, worked, first = [], False, set[str]()
        for kinds in islice(product(*choices), _MOST_TRIALS):
            types = dict(zip(text, kinds, strict=True))
            try:
                self._run({n: pa.nulls(0, types.get(n, c.type)) for n, c in columns.items()})
            except pa.ArrowException as error:
                failures.append(error)
            else:
                # Whatever fails on a cell, no column may fall back from text to numbers or back.
                words = {name for name, kind in types.items() if is_text(kind)}
                if worked and words != first:
                    continue
                worked, first = True, words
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
            typed[name] = _read_as(columns[name], kind, decimal)
        except CellError as error:
            raise location.error(name, error) from None
    return typed


def _read_as(column: pa.Array, kind: pa.DataType, decimal: str | None) -> pa.Array:
    if kind == _AS_TEXT or not is_text(column.type):
        return column.cast(kind)
    text = as_text(column)
    if kind == _WHOLE_TEXT:
        return compute().replace_substring_regex(text, r"^(-?\d+)\.0*$", r"\1").cast(kind)
    if kind == pa.int64():
        return parse_integers(text)
    if kind == pa.float64():
        parsed = parse_numbers(text, decimal)
        return wrap(parsed, ~np.isnan(parsed))
    return parse_booleans(text) if kind == pa.bool_() else parse_times(text).view(kind)
