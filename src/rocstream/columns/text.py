"""What text stands for: numbers, times and booleans, as people, sheets and warehouses write them.

A column's use decides which of them it is read as, and never its cells.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from rocstream.columns.buffers import compute, failing_row, nan_for_null, validity, values
from rocstream.errors import CellError, quote
from rocstream.kernels.jit import Array

LARGEST_EXACT_INTEGER = 2**53
_MISSING = r"^(|na|n/a|#n/a|<na>|nan|-nan|null|none|\\n)$"
_NUMBER = r"^-?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_SPACES = r"[ '\x{a0}\x{202f}\x{2019}]"
# A comma that cannot be a thousands separator.
_DECIMAL_COMMA = r"^\W*(0?,\d|\d+,(\d{1,2}|\d{4,})(\D|$)|\d{4,},\d|[\d.]+\.\d{3},\d)"
_DECIMAL_POINT = r"^\W*(0?\.\d|\d+\.(\d{1,2}|\d{4,})([^\d.]|$)|\d{4,}\.\d|[\d,]+,\d{3}\.\d)"
_PROOFS = ((",", _DECIMAL_COMMA), (".", _DECIMAL_POINT))
_EITHER_MARK = r"^-?[1-9]\d{0,2}\.\d{3}$"
_TIME = r"^\d{4}-\d\d-\d\d([ T]\d\d(:\d\d){0,2}(\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)?)?$"
TIME = pa.timestamp("us", "UTC")
# In place of a decimal mark: the file may have either, and has not shown which.
UNPROVEN = "?"


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that one of a few cells proves, a comma before a point."""
    short = [cell for cell in cells if len(cell) < 100]
    return next((m for m, proof in _PROOFS if any(map(re.compile(proof).match, short))), None)


def _proven_mark(cells: pa.Array) -> str | None:
    matching = partial(compute().match_substring_regex, cells)
    return next((mark for mark, proof in _PROOFS if matching(proof).true_count), None)


def parse_numbers(text: pa.Array, decimal: str | None, *, rounding: bool = False) -> Array:
    """NaN for what is missing. Without `rounding`, an integer that no float holds is an error."""
    pc, cleaned = compute(), text
    if decimal == UNPROVEN and (decimal := _proven_mark(text)) is None:
        _refuse(pc.match_substring_regex(text, _EITHER_MARK), text, partial(_either_mark, "point"))
    if decimal == "," and not pc.match_substring(text, ".").true_count:
        cleaned = pc.replace_substring(text, ",", ".")
    elif decimal == ",":
        cleaned = _cleaned(text, decimal)
    try:
        parsed = cleaned.cast(pa.float64())
    except pa.ArrowInvalid:
        cleaned = _cleaned(text, decimal)
        parsed = cleaned.cast(pa.float64())
    floats = nan_for_null(values(parsed), validity(parsed))
    for row in [] if rounding else np.flatnonzero(np.abs(floats) >= LARGEST_EXACT_INTEGER).tolist():
        cell = cleaned[row].as_py()
        digits = cell.lstrip("+-0")
        if digits.isdigit() and digits != str(LARGEST_EXACT_INTEGER):
            raise too_large(cell, row)
    return floats


def _cleaned(text: pa.Array, decimal: str | None) -> pa.Array:
    """The cells in the one spelling that Arrow parses, or an error at the first that has none."""
    pc = compute()
    cells = pc.utf8_lower(pc.utf8_ltrim(pc.utf8_trim(text, ' \t\r\n\xa0"'), "+"))
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    if pc.ends_with(cells, "%").true_count:
        # Moving the exponent gives the nearest float, which dividing by 100 does not.
        cells = pc.replace_substring_regex(cells, rf"{_SPACES}*%$", "e-2")
    mark = decimal or _proven_mark(cells)
    thousands = {",": ".", ".": ",", None: None}[mark]
    mark = mark or "."
    if mark == "," and pc.match_substring_regex(cells, _DECIMAL_POINT).true_count:
        _refuse(pc.match_substring_regex(cells, _EITHER_MARK), text, _both_marks)
    for separator in (thousands and rf"\{thousands}", _SPACES):
        grouped = rf"^-?[1-9]\d{{0,2}}({separator}\d{{3}})+(\{mark}\d*)?(e-2)?$"
        if separator and (fits := pc.match_substring_regex(cells, grouped)).true_count:
            cells = pc.if_else(fits, pc.replace_substring_regex(cells, separator, ""), cells)
    if mark == ",":
        cells = pc.replace_substring(cells, ",", ".", max_replacements=1)
    odd = pc.invert(pc.match_substring_regex(cells, _NUMBER))
    if not odd.true_count:
        return cells
    missing = is_missing(cells)
    _refuse(pc.and_not(odd, missing), text, partial(_no_number, thousands))
    return pc.if_else(missing, pa.nulls(len(cells), cells.type), cells)


def _refuse(bad: pa.Array, text: pa.Array, problem: Callable[[str, int], CellError]) -> None:
    if bad.true_count:
        row = compute().indices_nonzero(bad)[0].as_py()
        raise problem(text[row].as_py(), row)


def _either_mark(name: str, cell: str, row: int) -> CellError:
    return CellError(
        f"the {name} in {quote(cell)} may be a decimal mark or a thousands separator. "
        'Name the decimal mark with decimal="," or decimal=".".',
        row,
        decimal="," if name == "comma" else ".",
    )


def _both_marks(cell: str, row: int) -> CellError:
    return CellError(
        f"the point in {quote(cell)} may be a decimal mark or a thousands separator, since other "
        "cells have decimal commas and decimal points. Write them all with one mark.",
        row,
    )


def _no_number(thousands: str | None, cell: str, row: int) -> CellError:
    if "," in cell and thousands is None and cell.strip(' "%-').replace(",", "").isdigit():
        return _either_mark("comma", cell, row)
    remedy = "Correct the cell, or empty it to mark it as missing."
    if cell.startswith("["):
        remedy = "A text file holds no lists: save one class's score, or use Parquet or JSON Lines."
    return CellError(f"{quote(cell)} is not a number. {remedy}", row)


def too_large(value: object, row: int) -> CellError:
    return CellError(
        f"the integer {str(value)[:40]} is past 2^53, where floats would tie distinct values. "
        "Subtract an offset, or cast the column to floats.",
        row,
    )


def parse_times(text: pa.Array) -> pa.Array:
    """Dates and times as `TIME`. One without a zone is in UTC."""
    pc = compute()
    for kind in (pa.timestamp("us"), TIME):  # Arrow takes no mix of times with and without zones
        with suppress(pa.ArrowInvalid):
            text[:1].cast(kind)  # a cast that fails is slow
            return text.cast(kind).view(TIME)
    cells = _without_missing(pc.utf8_trim_whitespace(text))
    for odd, usual in (
        (r"(\.\d{6})\d+", r"\1"),
        (r" ?(UTC|GMT|Z)$", "Z"),
        (r" ([+-][\d:]+)$", r"\1"),
        (r"^([\d-]{10})$", r"\1T00"),
        (r"^(.{11}[\d:.]+)$", r"\1Z"),
    ):
        cells = pc.replace_substring_regex(cells, odd, usual)
    return _cast(cells, text, TIME, "a time such as 2024-01-31 09:30:00")


def parse_integers(text: pa.Array) -> pa.Array:
    """For ids, and whatever else floats cannot serve."""
    whole = compute().replace_substring_regex(_without_missing(text), r"\.0*$", "")
    return _cast(whole, text, pa.int64(), "a whole number")


def parse_booleans(text: pa.Array) -> pa.Array:
    return _cast(_without_missing(text), text, pa.bool_(), "true or false")


def is_time(text: pa.Array) -> pa.Array:
    return compute().match_substring_regex(text, _TIME)


def is_missing(text: pa.Array) -> pa.Array:
    """Among numbers, times or booleans, which cells are words for no value."""
    return compute().match_substring_regex(text, _MISSING, ignore_case=True)


def _without_missing(text: pa.Array) -> pa.Array:
    return compute().if_else(is_missing(text), pa.nulls(len(text), text.type), text)


def _cast(cells: pa.Array, text: pa.Array, kind: pa.DataType, wanted: str) -> pa.Array:
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        row = failing_row(len(cells), lambda n: cells[:n].cast(kind))
        problem = f"{quote(text[row].as_py())} is not {wanted}. Correct the cell."
        raise CellError(problem, row) from None
