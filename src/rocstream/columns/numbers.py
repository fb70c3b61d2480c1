"""Any column that stands for numbers, as floats with NaN where one is missing."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from rocstream.columns import buffers
from rocstream.columns.buffers import compute, wrap
from rocstream.errors import CellError, quote
from rocstream.kernels.jit import Array

LARGEST_EXACT_INTEGER = 2**53
_MISSING = r"^(|na|n/a|#n/a|<na>|nan|-nan|null|none|\\n)$"
_NUMBER = r"^-?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_SPACES = r"[ '\x{a0}\x{202f}\x{2019}]"
# A comma that cannot be a thousands separator.
_DECIMAL_COMMA = r"^\W*(0?,\d|\d+,(\d{1,2}|\d{4,})(\D|$)|\d{4,},\d|[\d.]+\.\d{3},\d)"
_DECIMAL_POINT = r"^\W*(0?\.\d|\d+\.(\d{1,2}|\d{4,})(\D|$)|\d{4,}\.\d|[\d,]+,\d{3}\.\d)"
SPARK_VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def to_floats(column: pa.Array, decimal: str | None, *, logits: bool = False) -> tuple[Array, str]:
    """The column as float32 or float64, and the float type that its values came in."""
    raw = buffers.numbers(column)
    if raw is None:
        return _decode(buffers.plain(column), decimal, logits)
    valid = buffers.validity(column)
    if raw.dtype.kind == "f":
        float_type = ("float16", "float32", "float64")[raw.itemsize // 4]
        floats = raw.astype(np.float32) if raw.itemsize == 2 else raw
    else:
        if raw.itemsize == 8:
            _refuse_large(raw if valid is None else raw * valid)
        float_type, floats = "float64", raw.astype(np.float64)
    return (floats if valid is None else np.where(valid.view(bool), floats, np.nan)), float_type


def may_be_rounded(floats: Array) -> bool:
    """Whether a value is so large that it may have been an integer with other last digits."""
    largest = max(np.fmax.reduce(floats, None, initial=0), -np.fmin.reduce(floats, None, initial=0))
    return bool(largest >= LARGEST_EXACT_INTEGER)


def decimal_mark(*columns: pa.Array) -> str | None:
    """The decimal mark that some cell proves, a comma before a point."""
    for mark, proof in ((",", _DECIMAL_COMMA), (".", _DECIMAL_POINT)):
        if any(compute().match_substring_regex(text, proof).true_count for text in columns):
            return mark
    return None


def parse_numbers(text: pa.Array, decimal: str | None) -> Array:
    """Numbers in text, as people and spreadsheets write them."""
    pc, cleaned = compute(), text
    if decimal == "," and not pc.match_substring(text, ".").true_count:
        cleaned = pc.replace_substring(text, ",", ".")
    elif decimal == ",":
        cleaned = _cleaned(text, decimal)
    try:
        parsed = cleaned.cast(pa.float64())
    except pa.ArrowInvalid:
        cleaned = _cleaned(text, decimal)
        parsed = cleaned.cast(pa.float64())
    floats, _ = to_floats(parsed, None)
    for row in np.flatnonzero(np.abs(floats) >= LARGEST_EXACT_INTEGER).tolist():
        cell = cleaned[row].as_py()
        if cell.lstrip("+-").isdigit() and abs(int(cell)) > LARGEST_EXACT_INTEGER:
            raise _too_large(cell, row)
    return floats


def _cleaned(text: pa.Array, decimal: str | None) -> pa.Array:
    """The cells in the one spelling that Arrow parses, or an error at the first that has none."""
    pc = compute()
    cells = pc.utf8_lower(pc.utf8_ltrim(pc.utf8_trim(text, ' \t\r\n\xa0"'), "+"))
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    if pc.ends_with(cells, "%").true_count:
        # Moving the exponent gives the nearest float, which dividing by 100 does not.
        cells = pc.replace_substring_regex(cells, rf"{_SPACES}*%$", "e-2")
    mark = decimal or decimal_mark(cells)
    thousands = {",": ".", ".": ",", None: None}[mark]
    mark = mark or "."
    if mark == "," and pc.match_substring_regex(cells, _DECIMAL_POINT).true_count:
        _refuse(pc.match_substring_regex(cells, r"^-?[1-9]\d{0,2}\.\d{3}$"), text, _either_mark)
    for separator in (thousands and rf"\{thousands}", _SPACES):
        grouped = rf"^-?[1-9]\d{{0,2}}({separator}\d{{3}})+(\{mark}\d*)?(e-2)?$"
        if separator and (fits := pc.match_substring_regex(cells, grouped)).true_count:
            cells = pc.if_else(fits, pc.replace_substring_regex(cells, separator, ""), cells)
    if mark == ",":
        cells = pc.replace_substring(cells, ",", ".", max_replacements=1)
    odd = pc.invert(pc.match_substring_regex(cells, _NUMBER))
    if not odd.true_count:
        return cells
    missing = pc.match_substring_regex(cells, _MISSING)
    _refuse(pc.and_not(odd, missing), text, partial(_no_number, thousands))
    return pc.if_else(missing, pa.nulls(len(cells), cells.type), cells)


def _refuse(bad: pa.Array, text: pa.Array, problem: Callable[[str, int], CellError]) -> None:
    if bad.true_count:
        row = compute().indices_nonzero(bad)[0].as_py()
        raise problem(text[row].as_py(), row)


def _either_mark(cell: str, row: int) -> CellError:
    return CellError(
        f"the point in {quote(cell)} may be a decimal mark or a thousands separator, since other "
        "cells have decimal commas and decimal points. Write them all with one mark.",
        row,
    )


def _no_number(thousands: str | None, cell: str, row: int) -> CellError:
    if "," in cell and thousands is None and cell.strip(' "%-').replace(",", "").isdigit():
        return CellError(
            f"the comma in {quote(cell)} may be a decimal mark or a thousands separator. "
            'Name the decimal mark with decimal="," or decimal=".".',
            row,
            decimal=",",
        )
    remedy = "Correct the cell, or empty it to mark it as missing."
    return CellError(f"{quote(cell)} is not a number. {remedy}", row)


def _refuse_large(integers: Array) -> None:
    limit = LARGEST_EXACT_INTEGER
    if integers.max(initial=0) > limit or int(integers.min(initial=0)) < -limit:
        row = int(np.argmax((integers > limit) | (integers < -limit)))
        raise _too_large(int(integers[row]), row)


def _too_large(value: object, row: int) -> CellError:
    return CellError(
        f"the integer {value} is past 2^53, where floats would tie distinct values. "
        "Subtract an offset, or cast the column to floats.",
        row,
    )


def _decode(column: pa.Array, decimal: str | None, logits: bool) -> tuple[Array, str]:
    kind, types = column.type, pa.types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return to_floats(column, decimal)
    if types.is_null(kind):
        return np.full(len(column), np.nan), "float64"
    if types.is_decimal(kind):  # a direct cast often misses the nearest float
        return parse_numbers(column.cast(pa.string()), "."), "float64"
    if buffers.is_text(kind) or buffers.is_bytes(kind):
        return parse_numbers(buffers.as_text(column), decimal), "float64"
    if types.is_struct(kind) and _outline(kind) == _outline(SPARK_VECTOR):
        first, second = _spark_pair(column)
    elif types.is_nested(kind) and hasattr(kind, "value_type"):
        first, second = _list_pair(column)
    else:
        fields = ' Name one of its fields, as in "column.field".' if types.is_struct(kind) else ""
        raise CellError(f"its type, {kind}, holds no numbers.{fields or ' Choose another column.'}")
    floats, float_type = to_floats(second, decimal)
    if logits:
        _check_logit_pair(to_floats(first, decimal)[0], floats)
    return floats, float_type


def _outline(struct: pa.StructType) -> list[tuple[str, bool]]:
    return [(field.name, pa.types.is_integer(field.type)) for field in struct]


def _check_logit_pair(first: Array, second: Array) -> None:
    """The second of two logits is the log-odds only if the first is its mirror image."""
    if (odd := (first != -second) & ~np.isnan(first) & ~np.isnan(second)).any():
        raise CellError(
            "it holds a logit for each class, and neither is the log-odds. "
            "Pass the second minus the first.",
            int(odd.argmax()),
        )


def _lengths(lists: pa.Array) -> Array:
    return buffers.dense_codes(compute().list_value_length(lists), 0)


def _items(lists: pa.Array, from_end: int, present: Array) -> pa.Array:
    places = np.where(present, _lengths(lists).cumsum() - from_end, 0)
    return compute().list_flatten(lists).take(wrap(places, present))


def _refuse_sizes(sizes: Array, odd: Array) -> None:
    if odd.any():
        row = int(odd.argmax())
        raise CellError(
            f"it holds {sizes[row]} values where one probability for each of two classes is "
            "expected. Pick the positive class's with pyarrow.compute.list_element.",
            row,
        )


def _list_pair(lists: pa.Array) -> tuple[pa.Array, pa.Array]:
    if pa.types.is_fixed_size_list(lists.type) and lists.type.list_size == 2:
        items = lists.flatten()
        raw = buffers.numbers(items)
        if raw is not None and not (lists.null_count or items.null_count):
            return wrap(raw[::2]), wrap(raw[1::2])
    sizes = _lengths(lists)
    _refuse_sizes(sizes, (sizes > 2) | ((sizes == 1) & (sizes.max(initial=0) == 2)))
    return _items(lists, 2, sizes == 2), _items(lists, 1, sizes > 0)


def _spark_pair(vectors: pa.Array) -> tuple[pa.Array, pa.Array]:
    kind, size, indices, items = vectors.flatten()
    kinds, stored = buffers.dense_codes(kind, -1), _lengths(items)
    sparse, present = kinds == 0, kinds >= 0
    sizes = np.where(sparse, buffers.dense_codes(size, 0), stored)
    _refuse_sizes(sizes, present & (sizes != 2))
    # A sparse vector leaves out its zeros, so a lone value may be either class's.
    lone = sparse & (stored == 1)
    lone_is_first = buffers.dense_codes(_items(indices, 1, lone), -1) == 0
    last = to_floats(_items(items, 1, stored > 0), None)[0]
    before = to_floats(_items(items, 2, stored == 2), None)[0]
    first = np.where(stored == 2, before, np.where(lone_is_first, last, 0))
    second = np.where((stored > 0) & ~lone_is_first, last, 0)
    return wrap(first, present), wrap(second, present)
