"""Any column that stands for numbers, as floats with NaN where one is missing."""

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.text import LARGEST_EXACT_INTEGER, parse_numbers, too_large
from rocstream.errors import CellError
from rocstream.kernels.jit import Array


def to_floats(column: pa.Array, decimal: str | None = None) -> tuple[Array, str]:
    """The column as float32 or float64, and the float type that its values came in."""
    raw = buffers.numbers(column)
    if raw is None:
        return _decode(buffers.plain(column), decimal)
    valid = buffers.validity(column)
    if raw.dtype.kind == "f":
        float_type = ("float16", "float32", "float64")[raw.itemsize // 4]
        floats = raw.astype(np.float32) if raw.itemsize == 2 else raw
    else:
        if raw.itemsize == 8:
            _refuse_large(raw if valid is None else raw * valid)
        float_type, floats = "float64", raw.astype(np.float64)
    return buffers.nan_for_null(floats, valid), float_type


def may_be_rounded(floats: Array) -> bool:
    """Whether a value is so large that it may have been an integer with other last digits."""
    largest = max(np.fmax.reduce(floats, None, initial=0), -np.fmin.reduce(floats, None, initial=0))
    return bool(largest >= LARGEST_EXACT_INTEGER)


def _refuse_large(integers: Array) -> None:
    limit = LARGEST_EXACT_INTEGER
    if integers.max(initial=0) > limit or int(integers.min(initial=0)) < -limit:
        row = int(np.argmax((integers > limit) | (integers < -limit)))
        raise too_large(int(integers[row]), row)


def _decode(column: pa.Array, decimal: str | None) -> tuple[Array, str]:
    kind, types = column.type, pa.types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return to_floats(column, decimal)
    if types.is_null(kind):
        return np.full(len(column), np.nan), "float64"
    if types.is_decimal(kind):  # a direct cast often misses the nearest float
        return parse_numbers(column.cast(pa.string()), "."), "float64"
    if buffers.is_text(kind) or buffers.is_bytes(kind):
        return parse_numbers(buffers.as_text(column), decimal), "float64"
    fields = ' Name one of its fields, as in "column.field".' if types.is_struct(kind) else ""
    raise CellError(f"its type, {kind}, holds no numbers.{fields or ' Choose another column.'}")
