"""Filters written as text, such as "country == DE". The column's type gives the value its own."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa

from rocstream.columns.buffers import compute, is_bytes, is_text
from rocstream.errors import InputError, printable, quote
from rocstream.sources.names import find_path

_OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_CONDITION = re.compile(rf"\s*([^=!<>]+?)\s*({'|'.join(_OPERATORS)})\s*([^\s=<>].*?)\s*", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[ T])")
_TIME = pa.timestamp("us")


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
        value = match[3] if match else ""
        quoted = re.fullmatch(r"'[^']*'|\"[^\"]*\"", value) is not None
        if not match or (not quoted and re.search(r"[=<>]", value)):
            raise InputError(
                f"Cannot read the filter {quote(text)}. Write one comparison, as in "
                '"country == DE" or "age >= 18", and give a filter for each further one.'
            )
        return cls(match[1].strip("'\"`"), match[2], value[1:-1] if quoted else value, quoted)

    def __str__(self) -> str:
        return f"{self.column} {self.comparison} {self.value}"

    def expression(self, schema: pa.Schema, origin: str, untyped: Sequence[str] = ()) -> Any:
        """`untyped` names the columns that are text only because their source has no types."""
        path = find_path(self.column, schema, origin, "the filter")
        kind = reduce(lambda fields, name: fields.field(name).type, path, schema)
        kind = (
            kind.value_type if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType) else kind
        )
        field, compare = compute().field(*path), _OPERATORS[self.comparison]
        equality = compare in (operator.eq, operator.ne)
        if equality and not self.quoted and self.value.lower() == "null":
            return field.is_null() if compare is operator.eq else field.is_valid()
        if pa.types.is_null(kind):
            return field.cast(pa.bool_())
        if not (is_text(kind) or is_bytes(kind)):
            return compare(field, self._scalar(kind, origin))
        if self.quoted:
            return compare(field, self.value)
        if equality and path[0] in untyped and (spellings := self._spellings()):
            equal = compute().match_substring_regex(field, spellings, ignore_case=True)
            return equal if compare is operator.eq else ~equal
        if not equality and _DATE.match(self.value):
            return compare(field.cast(_TIME), self._scalar(_TIME, origin))
        numeric = not equality and _NUMBER.fullmatch(self.value)
        return compare(field, float(self.value) if numeric else self.value)

    def _spellings(self) -> str | None:
        """A pattern for the ways in which a text file may spell the value. 007 is not 7."""
        if self.value.lower() in ("true", "false"):
            return f"^{self.value}$"
        if not (number := re.fullmatch(r"(-?(?:0|[1-9]\d*))(?:\.(\d*?)0*)?", self.value)):
            return None
        return f"^{number[1]}[.,]{number[2]}0*$" if number[2] else f"^{number[1]}([.,]0*)?$"

    def _scalar(self, kind: pa.DataType, origin: str) -> pa.Scalar:
        # The column's own type may not hold the value: 2.5 for integers, a time without a zone.
        routes = [[kind]]
        if pa.types.is_timestamp(kind):
            routes += [[pa.timestamp(kind.unit, zone), kind] for zone in (None, "UTC")]
        elif pa.types.is_float16(kind):
            routes = [[kind, pa.float32()]]
        elif pa.types.is_integer(kind) or pa.types.is_decimal(kind):
            routes += [[pa.int64()], [pa.float64()]]
        for route in routes:
            try:
                return reduce(pa.Scalar.cast, route, pa.scalar(self.value))
            except pa.ArrowException:
                continue
        raise InputError(
            f"{printable(origin)}, column {quote(self.column)}: the filter's value "
            f"{quote(self.value)} is not of the column's type, {kind}. Correct the filter."
        )
