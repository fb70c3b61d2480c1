"""The `by` columns of a batch, as one code for each row and the key that each code stands for."""

import math
from collections.abc import Sequence
from datetime import date
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.errors import CellError
from rocstream.kernels.jit import Array
from rocstream.state.slices import SliceKey

# Up to this many possible keys, listing them all beats finding those that occur.
_MOST_LISTED = 1 << 17
_FEW = 1024


class KeyReader:
    """Gives the same list of keys for as long as batches allow, so that work on it is reused."""

    def __init__(self) -> None:
        self._values: dict[int, tuple[Any, list[Any]]] = {}
        self._listed: tuple[list[list[Any]], list[SliceKey]] = ([], [])

    def column(self, index: int, column: pa.Array) -> tuple[Array, list[Any]]:
        """Codes into a list of the column's values, of which the last is null."""
        if pa.types.is_nested(column.type):
            raise CellError(f"its type, {column.type}, cannot name slices. Choose another column.")
        known, listed = self._values.get(index, (None, []))
        if pa.types.is_integer(column.type) and len(column) and not column.null_count:
            integers = buffers.values(column)
            low, high = int(integers.min()), int(integers.max())
            if high - low < min(_MOST_LISTED, 4 * len(column)):
                fits = isinstance(known, range) and low in known and high in known
                if not fits or len(listed) > _FEW + 4 * len(column):
                    known = range(low, high + 1)
                    self._values[index] = known, (listed := [*known, None])
                # Both sides wrap alike, so the small difference is right for any integer type.
                start = np.int64(known.start % 2**32).astype(np.int32)
                return np.subtract(integers, start, dtype=np.int32, casting="unsafe"), listed
        if isinstance(column, pa.DictionaryArray) and len(column.dictionary) > _FEW + 4 * len(
            column
        ):
            column = column.dictionary.take(column.indices)  # so the cost goes by the rows
        codes, dictionary = buffers.encoded(column)
        if not (isinstance(known, pa.Array) and known.equals(dictionary)):
            self._values[index] = dictionary, (listed := [*_python_values(dictionary), None])
        return buffers.dense_codes(codes, len(dictionary)), listed

    def combine(self, columns: Sequence[tuple[Array, list[Any]]]) -> tuple[Array, list[SliceKey]]:
        lists = [listed for _, listed in columns]
        if math.prod(map(len, lists)) <= min(_MOST_LISTED, max(len(columns[0][0]), _FEW)):
            known, keys = self._listed
            if len(known) != len(lists) or any(
                a is not b for a, b in zip(known, lists, strict=True)
            ):
                self._listed = lists, (keys := list(product(*lists)))
            codes = columns[0][0]
            for more, listed in columns[1:]:
                codes = codes * np.int32(len(listed)) + more
            return codes, keys
        codes, keys = np.zeros(len(columns[0][0]), np.int32), [()]
        for more, listed in columns:
            pairs = buffers.wrap(codes.astype(np.int64) * len(listed) + more)
            indices, used = buffers.encoded(pairs)
            earlier, latest = np.divmod(buffers.values(used), len(listed))
            codes = buffers.values(indices)
            keys = [
                (*keys[i], listed[j])
                for i, j in zip(earlier.tolist(), latest.tolist(), strict=True)
            ]
        return codes, keys


def _python_values(dictionary: pa.Array) -> list[Any]:
    kind = dictionary.type
    if pa.types.is_timestamp(kind):
        dictionary = dictionary.cast(pa.timestamp("us", kind.tz), safe=False)
    elif pa.types.is_float32(kind):  # through text, so that 0.1 gains no digits
        dictionary = dictionary.cast(pa.string()).cast(pa.float64())
    try:
        found: list[Any] = dictionary.to_pylist()
    except (OverflowError, ValueError):  # such as a date past the year 9999
        raise CellError(f"Python cannot hold its values of {kind}. Cast them to text.") from None
    return found if buffers.is_text(kind) else [_plain_value(value) for value in found]


def _plain_value(value: Any) -> Any:
    """A value of a type that can be ordered and saved."""
    if isinstance(value, float):
        return None if math.isnan(value) else value + 0.0
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, int | str | date) else str(value)
