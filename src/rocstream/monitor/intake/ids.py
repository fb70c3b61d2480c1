"""A column of ids, of any type, as values that SQLite compares. 7 and "7" are one id."""

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.text import LARGEST_EXACT_INTEGER
from rocstream.errors import CellError
from rocstream.monitor.store.kept import Id

_WHOLE = r"^(0|-?[1-9]\d{0,18})$"


def id_column(column: pa.Array) -> pa.Array:
    """The ids as int64 or as text."""
    if column.type == pa.uuid():
        column = pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    column = buffers.plain(column)
    kind = column.type
    if column.null_count:
        row = int(buffers.values(column.is_null()).argmax())
        raise CellError("the id is missing, so no label could find the row. Fill it in.", row)
    if pa.types.is_floating(kind):
        floats = buffers.values(column)
        largest = min(LARGEST_EXACT_INTEGER, 2 ** (np.finfo(floats.dtype).nmant + 1))
        if (wrong := ~(np.abs(floats) < largest) | (floats != np.floor(floats))).any():
            problem = "the id is a float that may have been rounded. Store ids as integers or text."
            raise CellError(problem, int(wrong.argmax()))
        return column.cast(pa.int64())
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return column.cast(pa.int64())
    if buffers.is_bytes(kind) or pa.types.is_fixed_size_binary(kind):
        return pa.array([raw.decode("latin-1") for raw in column.to_pylist()], pa.large_string())
    if pa.types.is_nested(kind):
        raise CellError(f"its type, {kind}, holds no ids. Choose another column.")
    return column.cast(pa.large_string())


def id_values(column: pa.Array) -> list[Id]:
    """What `id_column` gave, as Python values."""
    if column.type == pa.int64():
        values: list[Id] = buffers.values(column).tolist()
        return values
    values = column.to_pylist()
    whole = buffers.values(buffers.compute().match_substring_regex(column, _WHOLE))
    for row in np.flatnonzero(whole).tolist():
        if -(2**63) <= (number := int(values[row])) < 2**63:
            values[row] = number
    return values
