"""Filters written as text, such as "country == DE".

A column that has a type gives the value its own. A column of text takes the type of the value.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.columns.batch import RowLocation
from rocstream.columns.buffers import as_text, compute, encoded, is_bytes, is_text, plain, wrap
from rocstream.columns.text import is_missing, is_time, parse_numbers, parse_times
from rocstream.errors import CellError, InputError, quote
from rocstream.sources.expressions import Formula
from rocstream.sources.names import find_path
from rocstream.spelling import NUMBER

# Each comparison, and its function in pyarrow.compute.
_FUNCTIONS = {
    "==": "equal",
    "!=": "not_equal",
    "<=": "less_equal",
    ">=": "greater_equal",
    "<": "less",
    ">": "greater",
    "=": "equal",
}
_CONDITION = re.compile(rf"([^=!<>]+)({'|'.join(_FUNCTIONS)})(.*)", re.DOTALL)
_NUMBER = re.compile(NUMBER, re.ASCII)
# What may equal a number. With a leading zero it is a code: 007 is not 7.
_PLAIN_NUMBER = r"^[+-]?((0|[1-9]\d*)([.,]\d*)*|\.\d+)([eE][+-]?\d+)?$"
_TRUTH = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Condition:
    """A column compared with a value."""

    column: str
    comparison: str
    value: str
    quoted: bool

    @classmethod
    def parse(cls, text: str) -> "Condition":
        match = _CONDITION.fullmatch(text)
        column, value = (match[1].strip(), match[3].strip()) if match else ("", "")
        quoted = re.fullmatch(r"'[^']*'|\"[^\"]*\"", value) is not None
        if not (match and column and value) or (not quoted and re.search(r"[=<>]", value)):
            raise InputError(
                f"Cannot read the filter {quote(text)}. Write one comparison, as in "
                '"country == DE" or "age >= 18", and give a filter for each further one.'
            )
        if re.search("[\ud800-\udfff]", text):
            raise InputError(f"The filter {quote(text)} is not UTF-8 text. Type it again.")
        return cls(column.strip("'\"`"), match[2], value[1:-1] if quoted else value, quoted)

    def __str__(self) -> str:
        return f"{self.column} {self.comparison} {self.value}"

    def bound(self, schema: pa.Schema, origin: str) -> "Formula | TextCondition":
        """What gives the mask of a batch."""
        path, kind = self._column(schema, origin)
        if is_text(kind) or is_bytes(kind):
            return TextCondition(self, path)
        return Formula(self._typed(compute().field(*path), kind, origin), schema, ())

    def for_statistics(self, schema: pa.Schema) -> Any:
        """An expression by which row groups may be skipped, or None."""
        path, kind = self._column(schema, "")
        field = compute().field(*path)
        if self.asks_for_null:
            return None
        if not (is_text(kind) or is_bytes(kind)):
            return self._typed(field, kind, "")
        return None if self.reading else self.compare(field, self.value)

    def compare(self, column: Any, value: Any) -> Any:
        """For an array or an expression."""
        return getattr(compute(), _FUNCTIONS[self.comparison])(column, value)

    @property
    def is_equality(self) -> bool:
        return self.comparison in ("=", "==", "!=")

    @property
    def asks_for_null(self) -> bool:
        return self.is_equality and not self.quoted and self.value.lower() == "null"

    @property
    def number(self) -> str:
        return _TRUTH.get(self.value.lower(), self.value)

    @property
    def reading(self) -> str | None:
        """What a column of text is read as to meet the value: "time", "number", or just text."""
        if self.quoted:
            return None
        if is_time(pa.array([self.value]))[0].as_py():
            return "time"
        is_code = self.is_equality and re.match(r"[+-]?0\d", self.value)
        return "number" if _NUMBER.fullmatch(self.number) and not is_code else None

    def _column(self, schema: pa.Schema, origin: str) -> tuple[tuple[str, ...], pa.DataType]:
        path = find_path(self.column, schema, origin, "the filter")
        kind = reduce(lambda fields, name: fields.field(name).type, path, schema)
        coded = isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType)
        return path, kind.value_type if coded else kind

    def _typed(self, field: Any, kind: pa.DataType, origin: str) -> Any:
        missing = field.is_null(nan_is_null=True)
        if self.asks_for_null:
            return ~missing if self.comparison == "!=" else missing
        if pa.types.is_null(kind):
            return field.cast(pa.bool_())
        value = self._scalar(kind, origin)
        if pa.types.is_temporal(kind) and value.type != kind:
            field = field.cast(value.type, safe=False)
        passes = self.compare(field, value)
        return passes & ~missing if pa.types.is_floating(kind) else passes

    def _scalar(self, kind: pa.DataType, origin: str) -> pa.Scalar:
        # The column's own type may not hold the value: 2.5 for integers, a time for dates.
        value, routes = pa.scalar(self.value), [[kind]]
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            with suppress(CellError):
                value = parse_times(pa.array([self.value]))[0]
            naive = pa.timestamp("us", getattr(kind, "tz", None))
            routes = [[naive, kind], [naive]] if pa.types.is_timestamp(kind) else [[naive]]
        elif pa.types.is_float16(kind):
            value, routes = pa.scalar(self.number), [[kind, pa.float32()]]
        elif pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_floating(kind):
            value, routes = pa.scalar(self.number), [[kind], [pa.int64()], [pa.float64()]]
        for route in routes:
            with suppress(pa.ArrowException):
                return reduce(pa.Scalar.cast, route, value)
        raise InputError(
            f"{origin}, column {quote(self.column)}: the filter's value "
            f"{quote(self.value)} is not of the column's type, {kind}. Correct the filter."
        )


class TextCondition:
    """A condition on a column of text, whatever format it came from."""

    def __init__(self, condition: Condition, path: tuple[str, ...]) -> None:
        self._condition, self._path, self._reading = condition, path, condition.reading
        if self._reading == "time":
            try:
                self._time = parse_times(pa.array([condition.value]))[0]
            except CellError:
                raise InputError(
                    f"The filter {quote(str(condition))} names no real time."
                ) from None

    def __call__(
        self, batch: pa.RecordBatch, location: RowLocation, decimal: str | None
    ) -> pa.Array:
        column = batch.column(self._path[0])
        column = compute().struct_field(column, list(self._path[1:])) if self._path[1:] else column
        # Reading only the distinct cells is quicker, but cannot tell an error's row.
        if self._reading or isinstance(column, pa.DictionaryArray):
            with suppress(CellError):
                codes, distinct = encoded(column)
                if not codes.null_count:
                    return self._mask(plain(distinct), decimal).take(codes)
        try:
            return self._mask(plain(column), decimal)
        except CellError as error:
            raise location.error(self._condition.column, error) from None

    def _mask(self, text: pa.Array, decimal: str | None) -> pa.Array:
        pc, condition = compute(), self._condition
        if condition.asks_for_null:
            missing = pc.or_(text.is_null(), pc.is_in(text, pa.array(["NaN", "nan"], text.type)))
            return pc.invert(missing) if condition.comparison == "!=" else missing
        if self._reading is None:
            return self._condition.compare(text, pa.scalar(condition.value, text.type))
        text = as_text(text)
        if not condition.is_equality:
            return self._compared(text, decimal)
        # A cell of another kind is no error here: it just differs.
        if self._reading == "time":
            alike = is_time(text)
        else:
            for word, digit in _TRUTH.items():
                is_word = pc.equal(pc.ascii_lower(text), word)
                text = pc.if_else(is_word, digit, text) if is_word.true_count else text
            alike = pc.match_substring_regex(text, _PLAIN_NUMBER)
        no_value = pa.nulls(len(text), text.type)
        found = self._compared(pc.if_else(alike, text, no_value), decimal)
        others = pc.if_else(
            is_missing(text), no_value.cast(pa.bool_()), condition.comparison == "!="
        )
        return pc.coalesce(found, others)

    def _compared(self, text: pa.Array, decimal: str | None) -> pa.Array:
        if self._reading == "time":
            return self._condition.compare(parse_times(text), self._time)
        number = self._condition.number
        if len(number) > 15 and number.lstrip("-").isdigit():  # an id, which floats would round
            whole = pa.decimal256(76, 0)
            with suppress(pa.ArrowInvalid):
                return self._condition.compare(text.cast(whole), pa.scalar(number).cast(whole))
        parsed = parse_numbers(text, decimal, rounding=True)
        return self._condition.compare(wrap(parsed, ~np.isnan(parsed)), float(number))
