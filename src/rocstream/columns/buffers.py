"""Between Arrow and NumPy without a copy. pyarrow's own conversions would import pandas."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.errors import CellError, quote
from rocstream.kernels.jit import Array

_NAMES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_ARROW_TYPES = {
    np.dtype(name): getattr(pa, name)() for name in (*_NAMES, "float16", "float32", "float64")
}
_DTYPES = {arrow.id: dtype for dtype, arrow in _ARROW_TYPES.items()}
_BOOLEAN = pa.bool_().id


def numbers(column: pa.Array) -> Array | None:
    """A numeric or boolean column's values, with anything at its nulls; None for other types."""
    kind, length = column.type.id, len(column)
    if kind == _BOOLEAN:
        return _bits(column, 1)
    if (dtype := _DTYPES.get(kind)) is None:
        return None
    if not length:
        return np.empty(0, dtype)
    return np.frombuffer(column.buffers()[1], dtype, length, column.offset * dtype.itemsize)


def without_nulls(column: pa.Array) -> Array | None:
    """A numeric or boolean column's values, if it has no nulls."""
    return None if column.null_count else numbers(column)


def values(column: pa.Array) -> Array:
    """The values of a column that is known to be numeric or boolean."""
    found = numbers(column)
    assert found is not None
    return found


def validity(column: pa.Array) -> Array | None:
    """A 1 for each value and a 0 for each null, or None where there are no nulls."""
    return _bits(column, 0) if column.null_count else None


def nan_for_null(floats: Array, valid: Array | None) -> Array:
    return floats if valid is None else np.where(valid.view(bool), floats, np.nan)


def wrap(array: Array, valid: Array | None = None) -> pa.Array | None:
    """A flat numeric or boolean array as an Arrow column; None for other types."""
    if array.dtype.kind == "b":
        kind, data = pa.bool_(), np.packbits(array, bitorder="little")
    elif (kind := _ARROW_TYPES.get(array.dtype)) is not None:
        data = np.ascontiguousarray(array)
    else:
        return None
    mask = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(array), [mask, pa.py_buffer(data)])


def one_chunk(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def compute() -> Any:
    """pyarrow.compute, which takes longer to import than a small plain file does to evaluate."""
    import pyarrow.compute

    return pyarrow.compute


def is_text(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def is_bytes(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind))


def plain(column: pa.Array) -> pa.Array:
    """The column without the encodings that many of Arrow's functions cannot take."""
    if isinstance(column, pa.ExtensionArray):
        return plain(column.storage)
    if isinstance(column, pa.RunEndEncodedArray):
        return plain(compute().run_end_decode(column))
    if isinstance(column, pa.DictionaryArray):
        return plain(column.dictionary).take(column.indices)
    return column.cast(_without_views(column.type)) if "_view" in str(column.type) else column


def filterable(column: pa.Array) -> pa.Array:
    return column if isinstance(column, pa.DictionaryArray) else plain(column)


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.large_list(_without_views(kind.value_type))
    views = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
    return views.get(kind.id, kind)


def encoded(column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The column as codes, which may be null, and the values that they stand for."""
    try:
        if not isinstance(column, pa.DictionaryArray):
            column = plain(column)
            if pa.types.is_float16(column.type):
                column = column.cast(pa.float32())
            column = column.dictionary_encode()
        column.validate(full=True)  # kernels index with the codes, and Python decodes the text
    except pa.ArrowNotImplementedError:
        raise CellError(f"its type, {column.type}, is not supported. Cast it to text.") from None
    except (pa.ArrowInvalid, pa.ArrowIndexError):
        with suppress(pa.ArrowException):
            as_text(plain(column))
        raise CellError("its dictionary is damaged. Write the data again.") from None
    return column.indices, column.dictionary


def as_text(column: pa.Array) -> pa.Array:
    """Text or bytes as text that is known to be UTF-8."""
    raw = column.cast(pa.large_binary())
    try:
        return raw.cast(pa.large_string())
    except pa.ArrowInvalid:
        row = failing_row(len(raw), lambda n: raw[:n].cast(pa.large_string()))
        raise CellError(
            f"{quote(raw[row].as_py())} is not UTF-8 text. Correct the cell or, for a text file, "
            'name its encoding, as in encoding="cp1252".',
            row,
            encoding="cp1252",
        ) from None


def failing_row(n_rows: int, attempt: Callable[[int], object]) -> int:
    """The first row that Arrow refuses, which it does not tell. `attempt` tries the first n."""

    def fails(row: int) -> bool:
        try:
            attempt(row + 1)
        except pa.ArrowException:
            return True
        return False

    return bisect_left(range(n_rows - 1), True, key=fails)


def dense_codes(codes: pa.Array, null: int) -> Array:
    """Codes as int32, with `null` for each null."""
    dense = values(codes).astype(np.int32, copy=False)
    valid = validity(codes)
    return dense if valid is None else np.where(valid.view(bool), dense, np.int32(null))


def _bits(column: pa.Array, buffer: int) -> Array:
    """A bitmap as one byte for each row."""
    if not len(column):
        return np.empty(0, np.uint8)
    start, skip = divmod(column.offset, 8)
    packed = np.frombuffer(column.buffers()[buffer], np.uint8, offset=start)
    return np.unpackbits(packed, count=skip + len(column), bitorder="little")[skip:]
