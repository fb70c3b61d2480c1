"""A column of ids, of any type, in one spelling. 7, "7" and "7.0" are one id."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.text import LARGEST_EXACT_INTEGER
from rocstream.errors import CellError
from rocstream.kernels.hashes import find_floats_and_times, hash_integers, hash_texts
from rocstream.kernels.jit import Array
from rocstream.spelling import identity

Id: TypeAlias = int | str

_WHOLE = r"^(0|-?[1-9]\d{0,18})$"
# Whole numbers as pandas and warehouses write them, and as R and Spark do.
_WITH_ZEROS = r"^(0|-?[1-9]\d*)(?:\.0+|,00?)$"
_WITH_EXPONENT = r"^-?[1-9](?:(?:\.\d+)?[eE]\+|\.\d+E)\d\d?$"
_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T](?:[\d:]+\.\d{6}(\d+))?", re.ASCII)
_ROUNDED = "the id is a float that may have been rounded. Store ids as integers or text."


def id_column(column: pa.Array) -> pa.Array:
    """The ids as int64 or as text."""
    column = _decoded(column)
    kind = column.type
    may_lack = column.null_count or pa.types.is_floating(kind)
    if may_lack and (missing := buffers.values(column.is_null(nan_is_null=True))).any():
        problem = "the id is missing, so no label could find the row. Fill it in, or filter it out."
        raise CellError(problem, int(missing.argmax()))
    if pa.types.is_floating(kind):
        floats = buffers.values(column)
        largest = min(LARGEST_EXACT_INTEGER, 2 ** (np.finfo(floats.dtype).nmant + 1))
        if (wrong := ~(np.abs(floats) < largest) | (floats != np.floor(floats))).any():
            raise CellError(_ROUNDED, int(wrong.argmax()))
        return column.cast(pa.int64())
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    if buffers.is_bytes(kind) or pa.types.is_fixed_size_binary(kind):
        column = pa.array([raw.decode("latin-1") for raw in column.to_pylist()], pa.large_string())
    if pa.types.is_nested(kind):
        raise CellError(f"its type, {kind}, holds no ids. Choose another column.")
    column, rounded = respelt(column.cast(pa.large_string()))
    if rounded:
        raise CellError(_ROUNDED, rounded[0])
    return column


def respelt(column: pa.Array) -> tuple[pa.Array, list[int]]:
    """Ids with whole numbers and times spelt plainly, and the rows of any that lost digits."""
    pc, rounded = buffers.compute(), list[int]()
    if column.type == pa.int64() or not any(
        found := find_floats_and_times(*_offsets_and_bytes(column))
    ):
        return column, rounded
    if found[1]:
        codes, texts = buffers.encoded(column)
        column = pa.array(map(_plain_time, texts.to_pylist()), pa.large_string()).take(codes)
    column = pc.replace_substring_regex(column, _WITH_ZEROS, r"\1")
    if not (scientific := pc.match_substring_regex(column, _WITH_EXPONENT)).true_count:
        return column, rounded
    texts = column.to_pylist()
    for row in np.flatnonzero(buffers.values(scientific)).tolist():
        number = Decimal(texts[row])
        by_a_spreadsheet = "E+" in texts[row] and abs(number) >= 1e11  # which keeps six digits
        if by_a_spreadsheet or abs(number) >= LARGEST_EXACT_INTEGER:
            rounded.append(row)
        elif number == int(number):
            texts[row] = str(int(number))
    return pa.array(texts, pa.large_string()), rounded


def id_hashes(column: pa.Array) -> Array:
    """A hash of each id that `id_column` gave."""
    if column.type == pa.int64():
        return hash_integers(buffers.values(column))
    return hash_texts(*_offsets_and_bytes(column))


def hashes_and_gaps(column: pa.Array) -> tuple[Array, Array | None]:
    """A hash of each id in a column of any type, and which rows have none, if any."""
    if isinstance(column, pa.DictionaryArray) and 0 < len(column.dictionary) < len(column):
        with suppress(CellError):  # the value may be unused, and else needs its row
            codes, dictionary = buffers.encoded(column)
            hashes, gaps = hashes_and_gaps(dictionary)
            if gaps is None and not codes.null_count:
                return hashes.take(buffers.values(codes)), None
    column = _decoded(column)
    gaps = None
    if column.null_count or pa.types.is_floating(column.type):
        gaps = buffers.values(column.is_null(nan_is_null=True)).view(bool)
    if buffers.is_text(column.type):
        column = column.cast(pa.large_string())
        empty = np.diff(_offsets_and_bytes(column)[0]) == 0  # which a CSV file reads as null
        gaps = empty if gaps is None else gaps | empty
    if gaps is None or not gaps.any():
        return id_hashes(id_column(column)), None
    if gaps.all():
        return np.zeros(len(column), np.uint64), gaps
    filled = np.where(gaps, gaps.argmin(), np.arange(len(column)))
    return id_hashes(id_column(column.take(buffers.wrap(filled)))), gaps


def of_one_type(columns: Sequence[pa.Array]) -> Sequence[pa.Array]:
    """What `id_column` gave, as text unless all are integers."""
    alike = len({column.type for column in columns}) < 2
    return columns if alike else [column.cast(pa.large_string()) for column in columns]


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


def _plain_time(text: str) -> str:
    if not (time := _TIME.match(text)):
        return text
    nanoseconds = (time[1] or "").rstrip("0")  # which Python drops
    return f"{identity(text)} and 0.{nanoseconds} us" if nanoseconds else str(identity(text))


def _decoded(column: pa.Array) -> pa.Array:
    if column.type == pa.uuid():
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    return buffers.plain(column)


def _offsets_and_bytes(texts: pa.LargeStringArray) -> tuple[Array, Array]:
    _, offsets, data = texts.buffers()
    offsets = np.frombuffer(offsets or bytes(8), np.int64, len(texts) + 1, 8 * texts.offset)
    return offsets, np.frombuffer(data or b"", np.uint8)
